# Dash with the labels, model and steps of the FixMatch recipe.
_base_ = "fixmatch.py"

train = dict(trainer=dict(_delete_=True, type="Dash", separate_weak_pass=True))
