# long_tail.py with DebiasPL.
_base_ = "long_tail.py"

train = dict(trainer=dict(terms=["DebiasPL"]))
