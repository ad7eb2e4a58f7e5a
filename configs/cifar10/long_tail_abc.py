# long_tail.py with ABC.
_base_ = "long_tail.py"

train = dict(trainer=dict(terms=["ABC"]))
