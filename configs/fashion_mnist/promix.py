# ProMix on Fashion-MNIST with 40% of the labels wrong. The other methods have no augmentation here, so its strong view
# is the weak one.
_base_ = "noisy_ce.py"

data = dict(labeled_pipelines=[[dict(type="Normalize", mean=[0.286], std=[0.353])]] * 2)
train = dict(trainer=dict(type="ProMix"))
