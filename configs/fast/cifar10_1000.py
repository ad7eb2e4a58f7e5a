# CIFAR-10 with 1,000 labels, from scratch, in about 15 minutes on two cores in fp32.
_base_ = "cifar10.py"

labeled = [*_base_.strong, _base_.normalize]  # weak views of so few images are soon memorised
weak = [*_base_.weak, _base_.normalize]
strong = [*_base_.weak, dict(type="RandAugmentMC", n=2, m=10, cutout=12), _base_.normalize]

data = dict(num_labeled=1000, batch_size=16, mu=4, labeled_pipelines=[labeled], unlabeled_pipelines=[weak, strong])
model = dict(widths=[32, 64, 128, 256])
optimizer = dict(lr=0.03)
ema = dict(decay=0.998, pseudo_with_ema=True)
amp = dict(use=False)
train = dict(
    total_steps=18000,
    eval_step=18000,
    trainer=dict(_delete_=True, type="FreeMatch", lambda_u=3, skip_rejected=True, curriculum=0.3),
)
