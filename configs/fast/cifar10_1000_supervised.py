# The baseline of cifar10_1000.py: its labels alone for the same time, with a network and settings tuned for that.
_base_ = "cifar10.py"

weak = [dict(type="RandomHorizontalFlip"), dict(type="RandomCrop", size=32, padding=4, padding_mode="reflect")]
strong = [*weak, dict(type="RandAugmentMC", n=3, m=10, cutout=14), _base_.normalize]

data = dict(num_labeled=1000, batch_size=32, labeled_pipelines=[strong])
model = dict(widths=[48, 96, 192, 256])
optimizer = dict(lr=0.03, weight_decay=8e-3)
ema = dict(decay=0.998)
amp = dict(use=False)
train = dict(total_steps=18500, eval_step=18500, trainer=dict(_delete_=True, type="Classifier"))
