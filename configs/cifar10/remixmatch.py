# ReMixMatch on CIFAR-10, with its paper's eight strong views on FixMatch's network and schedule. It has not been run.
_base_ = "fixmatch.py"

data = dict(mu=1)
train = dict(trainer=dict(_delete_=True, type="ReMixMatch", strong_views=8))
