# DeFixMatch with the quickstart's labels, model and steps.
_base_ = "../quickstart.py"

train = dict(trainer=dict(_delete_=True, type="DeFixMatch", threshold=0.9, separate_weak_pass=True))
