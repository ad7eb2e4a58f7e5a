# Multi-label data: FixMatch on pairs of digits, 60 of them labelled.
_base_ = "../quickstart.py"

data = dict(type="DigitPairs", num_labeled=60)
