# ProMix on the digits with 40% of the labels wrong. The base has no augmentation, so the strong view is the weak one.
_base_ = "noisy_ce.py"

data = dict(labeled_pipelines=[[dict(type="Normalize", mean=[0.305], std=[0.376])]] * 2)
train = dict(trainer=dict(type="ProMix", warmup_steps=100))
