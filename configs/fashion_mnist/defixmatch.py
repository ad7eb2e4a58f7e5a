# DeFixMatch with the labels, model and steps of the FixMatch recipe.
_base_ = "fixmatch.py"

train = dict(trainer=dict(_delete_=True, type="DeFixMatch", threshold=0.9, separate_weak_pass=True))
