# sigmoid.py with GHM as its paper has it: 30 bins, whose fixed width lifts the limit on the weights.
_base_ = "sigmoid.py"

optimizer = dict(lr=0.002)
train = dict(trainer=dict(type="GHM", bins=30, bin_width=1 / 30))
