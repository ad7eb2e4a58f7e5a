# sigmoid.py with the focal loss. These keys did better on a validation set than the paper's.
_base_ = "sigmoid.py"

train = dict(trainer=dict(loss_x=dict(type="binary_focal", gamma=1, alpha=0.5)))
