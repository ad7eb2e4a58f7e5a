# long_tail.py with DARP. It has not been run.
_base_ = "long_tail.py"

train = dict(trainer=dict(terms=["DARP"]))
