# DeFixMatch on CIFAR-10. Its paper halves FixMatch's unlabelled weight. It has not been run.
_base_ = "fixmatch.py"

train = dict(trainer=dict(type="DeFixMatch", lambda_u=0.5))
