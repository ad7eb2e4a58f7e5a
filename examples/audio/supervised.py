# The baseline: the same labels, model and steps, without the unlabelled samples.
_base_ = "config.py"

train = dict(trainer=dict(_delete_=True, type="Classifier"))
