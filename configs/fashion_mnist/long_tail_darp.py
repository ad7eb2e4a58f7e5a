# long_tail.py with DARP.
_base_ = "long_tail.py"

train = dict(trainer=dict(terms=["DARP"]))
