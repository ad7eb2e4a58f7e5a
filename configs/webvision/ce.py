# Plain cross-entropy on mini-WebVision with an Inception-ResNet v2 from scratch, on DivideMix's schedule. It has not
# been run. The data is the resized Google images of WebVision 1.0, with its validation images and its info archive.
data = dict(type="WebVision", root="data/webvision", classes=50, image_size=299, global_batch_size=32, num_workers=8)
model = dict(type="timm", name="inception_resnet_v2")
optimizer = dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=5e-4)
scheduler = dict(type="multistep", milestones=[0.5])
ema = dict(use=False)
amp = dict(dtype="auto")
train = dict(total_steps=100 * 2060, eval_step=2060, trainer=dict(type="Classifier"))
