# FixMatch where labelled and unlabelled digits both fall by 20:1 over the classes. The test set is balanced.
_base_ = "../quickstart.py"

data = dict(num_labeled=None, long_tail=dict(labeled=20, unlabeled=100, ratio=20))
