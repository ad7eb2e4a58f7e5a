# long_tail.py with DebiasPL. It has not been run.
_base_ = "long_tail.py"

train = dict(trainer=dict(terms=["DebiasPL"]))
