# The baseline of cifar10.py: its labels alone, strongly augmented, for the same time.
_base_ = "cifar10.py"

data = dict(labeled_pipelines=[[*_base_.strong, _base_.normalize]])
train = dict(total_steps=2400, eval_step=2400, trainer=dict(_delete_=True, type="Classifier"))
