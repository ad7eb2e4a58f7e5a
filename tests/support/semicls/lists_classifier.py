# The supervised baseline on three lists, with a projection head that it does not use and no EMA.
num_classes = 2
mean, std = (0.5, 0.48, 0.45), (0.25, 0.24, 0.26)
weak = [dict(type="RandomHorizontalFlip", p=0.5), dict(type="RandomResizedCrop", size=24, scale=(0.2, 1.0))]
finish = [dict(type="ToTensor"), dict(type="Normalize", mean=mean, std=std)]

train = dict(
    eval_step=2,
    total_steps=2**20,
    trainer=dict(
        type="Classifier",
        loss_x=dict(type="cross_entropy", reduction="mean"),
    ),
)
model = dict(
    type="resnet18",
    num_class=num_classes,
    width=0.125,
    in_channel=3,
    pretrained=False,
    proj=True,
    low_dim=8,
    frozen_stage=1,
)
data = dict(
    type="TxtDatasetSSL",
    l_anno_file="./data/labeled.txt",
    u_anno_file="./data/unlabeled.txt",
    v_anno_file="./data/val.txt",
    num_workers=0,
    batch_size=2,
    mu=2,
    lpipelines=[weak + finish],
    upipelinse=[weak + finish, [*weak, dict(type="RandAugmentMC", n=2, m=10), *finish]],
    vpipeline=[dict(type="Resize", size=28), dict(type="CenterCrop", size=24), *finish],
)
optimizer = dict(type="AdamW", lr=1e-3, weight_decay=0.01, betas=(0.9, 0.99), lars=False, no_decay=["bias"])
scheduler = dict(type="cosine_schedule_with_warmup", num_warmup_steps=0, num_training_steps=train["total_steps"])
log = dict(interval=50)
ckpt = dict(interval=1000)
seed = 1
