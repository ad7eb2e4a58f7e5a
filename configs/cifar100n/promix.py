# ProMix on CIFAR-100N, with its paper's keys for 100 classes. It has not been run.
_base_ = "ce.py"

data = dict(global_batch_size=256)
optimizer = dict(lr=0.05)
scheduler = dict(_delete_=True, type="cosine", min_factor=1e-3)
train = dict(
    total_steps=600 * 195,
    eval_step=195,
    trainer=dict(type="ProMix", warmup_steps=30 * 195, ramp_steps=20 * 195, threshold=0.95, debias=0.5),
)
