# ReMixMatch with the quickstart's labels, model and steps.
_base_ = "../quickstart.py"

data = dict(mu=1)
train = dict(trainer=dict(_delete_=True, type="ReMixMatch"))
