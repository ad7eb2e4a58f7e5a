# noisy_ce.py with a weight decay tuned on clean validation images, which keeps the network from memorising.
_base_ = "noisy_ce.py"

optimizer = dict(weight_decay=1e-2)
