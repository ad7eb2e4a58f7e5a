# Plain cross-entropy on Clothing1M from an ImageNet ResNet-50, on DivideMix's schedule: 80 rounds of 1,000
# class-balanced batches. It has not been run. The data is available on request from its authors.
data = dict(type="Clothing1M", root="data/clothing1m", global_batch_size=32, num_workers=8)
model = dict(type="resnet50", pretrained=True)
optimizer = dict(type="SGD", lr=0.002, momentum=0.9, weight_decay=1e-3)
scheduler = dict(type="multistep", milestones=[0.5])
ema = dict(use=False)
amp = dict(dtype="auto")
balanced = dict(type="rand.id", images_per_identity=4)
train = dict(total_steps=80_000, eval_step=1000, trainer=dict(type="Classifier", sampler=balanced))
