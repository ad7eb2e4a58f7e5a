# long_tail.py with CoSSL.
_base_ = "long_tail.py"

train = dict(trainer=dict(terms=["CoSSL"]))
