# DivideMix on mini-WebVision. It has not been run.
_base_ = "ce.py"

train = dict(trainer=dict(type="DivideMix", warmup_steps=2060, alpha=0.5, lambda_u=0.0))
