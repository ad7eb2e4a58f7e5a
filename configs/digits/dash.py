# Dash with the quickstart's labels, model and steps.
_base_ = "../quickstart.py"

train = dict(trainer=dict(_delete_=True, type="Dash", separate_weak_pass=True))
