# long_tail.py with CoSSL. It has not been run.
_base_ = "long_tail.py"

train = dict(trainer=dict(terms=["CoSSL"]))
