# Dash on CIFAR-10, with USB's warm-up and decays. It has not been run.
_base_ = "fixmatch.py"

train = dict(trainer=dict(_delete_=True, type="Dash", warmup_steps=2048, interval=10240, separate_weak_pass=True))
