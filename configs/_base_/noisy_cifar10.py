# What the noisy-label papers share: all of CIFAR-10 with 40% of the labels wrong, 128 images a batch, and no EMA.
# Here symmetric noise always changes the class. Papers that redraw a label from all ten classes mean 45% by "50%".
data = dict(type="CIFAR10", root="data", noise=dict(type="symmetric", rate=0.4), global_batch_size=128)
model = dict(type="preact_resnet18")
optimizer = dict(type="SGD", lr=0.02, momentum=0.9, weight_decay=5e-4)
ema = dict(use=False)
amp = dict(dtype="auto")
train = dict(eval_step=390)  # an epoch
