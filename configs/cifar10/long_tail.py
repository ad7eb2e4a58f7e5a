# FixMatch on CIFAR-10 at 100:1, with USB's sizes and length.
_base_ = "fixmatch.py"

data = dict(num_labeled=None, long_tail=dict(labeled=1500, unlabeled=3000, ratio=100), mu=2)
train = dict(total_steps=2**18)
