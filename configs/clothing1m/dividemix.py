# DivideMix on Clothing1M. It has not been run. Each division reads all the images, where the paper's reads 32,000, so
# there are fewer of them.
_base_ = "ce.py"

train = dict(
    trainer=dict(type="DivideMix", warmup_steps=1000, interval=8000, confidence_penalty=True, alpha=0.5, lambda_u=0.0)
)
