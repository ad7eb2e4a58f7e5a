# Plain cross-entropy on CIFAR-100N (Wei et al., 2022), where people labelled 40% of the images wrongly. It has not been
# run. CIFAR-100_human.pt is published at https://github.com/UCSC-REAL/cifar-10-100n.
_base_ = "../_base_/noisy_cifar10.py"

data = dict(type="CIFAR100", noise=dict(_delete_=True, type="file", path="data/CIFAR-100_human.pt", key="noisy_label"))
optimizer = dict(lr=0.1)
scheduler = dict(type="multistep", milestones=[0.5])
train = dict(total_steps=100 * 390, trainer=dict(type="Classifier"))
