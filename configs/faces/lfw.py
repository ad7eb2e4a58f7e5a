# A small network on LFW's DevTrain people, in minutes on a CPU, scored on the pairs of the other, DevTest, people.
# docs/guides/faces.md says how to lay out data/lfw and data/lfw_devtrain.
square = [dict(type="Resize", size=56), dict(type="CenterCrop", size=56)]
augment = [
    "RandomHorizontalFlip",
    dict(type="RandomCrop", size=56, padding=3, padding_mode="edge"),
    dict(type="ColorJitter", brightness=0.3, contrast=0.3, saturation=0.3),
    dict(type="RandomGrayscale", p=0.2),
]
normalize = dict(type="Normalize", mean=[0.5] * 3, std=[0.5] * 3)

data = dict(
    type="RecordIO",
    root="data/lfw_devtrain",
    min_images=2,
    batch_size=64,
    labeled_pipelines=[[dict(type="Resize", size=[56, 56]), *augment, normalize]],
    eval_pipeline=[*square, normalize],
)
model = dict(
    type="small_cnn",
    widths=[16, 32, 64, 128, 256],
    min_size=3,
    embedding_dim=128,
    head=dict(type="ArcFace", s=16, m=0.2),
)
optimizer = dict(type="SGD", lr=0.1, momentum=0.9, nesterov=True, weight_decay=5e-4, no_decay="vectors")
scheduler = dict(type="cosine", num_warmup_steps=50)
amp = dict(dtype="auto")
train = dict(total_steps=1500, eval_step=1500)
pairs = ["data/lfw/matchpairsDevTest.csv", "data/lfw/mismatchpairsDevTest.csv"]
evaluation = dict(test=dict(devtest=dict(pairs=pairs, root="data/lfw/images", fars=[0.01])))
