# sigmoid.py with more weight on the positives. Of 3 and 30, the first did better on a validation set.
_base_ = "sigmoid.py"

train = dict(trainer=dict(loss_x=dict(type="binary_cross_entropy", pos_weight=3)))
