# MixMatch with the labels, model and steps of fixmatch.py. As in its paper, both batches have one size.
# In so short a run the paper's weight of 75 fixes the early pseudo-labels before they are good.
_base_ = "fixmatch.py"

data = dict(mu=1)
train = dict(trainer=dict(_delete_=True, type="MixMatch", lambda_u=10.0))
