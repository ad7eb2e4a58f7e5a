# Half of the ORL faces' 40 people train, in a minute on a CPU, and the others are verified.
# docs/guides/faces.md says how to lay out data/orl.
augment = [
    "RandomHorizontalFlip",
    dict(type="RandomAffine", degrees=10, translate=[0.06, 0.06], scale=[0.9, 1.1], interpolation="bilinear"),
    dict(type="ColorJitter", brightness=0.3, contrast=0.3),
]
normalize = dict(type="Normalize", mean=[0.5], std=[0.5])

data = dict(
    type="ImageFolder",
    root="data/orl/train",
    test="data/orl/test",
    unseen_test_classes=True,
    image_size=56,
    grayscale=True,
    preload=True,
    batch_size=32,
    labeled_pipelines=[[*augment, normalize]],
    eval_pipeline=[normalize],
)
model = dict(
    type="small_cnn", widths=[16, 32, 64, 128], min_size=3, embedding_dim=128, head=dict(type="ArcFace", s=16, m=0.2)
)
optimizer = dict(type="SGD", lr=0.05, momentum=0.9, nesterov=True, weight_decay=5e-4, no_decay="vectors")
scheduler = dict(type="cosine", num_warmup_steps=50)
amp = dict(dtype="auto")
train = dict(total_steps=500, eval_step=500)
evaluation = dict(evaluator=dict(type="Verification", flip=True, fars=[0.01]), at_start=True)
