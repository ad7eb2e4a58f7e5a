# sigmoid.py with GHM. On a validation set, the tightest limit on its weights did best.
_base_ = "sigmoid.py"

train = dict(trainer=dict(type="GHM", bins=10, max_ratio=3))
