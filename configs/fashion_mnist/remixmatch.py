# ReMixMatch with the labels, model and steps of the FixMatch recipe.
_base_ = "fixmatch.py"

data = dict(mu=1)
train = dict(trainer=dict(_delete_=True, type="ReMixMatch"))
