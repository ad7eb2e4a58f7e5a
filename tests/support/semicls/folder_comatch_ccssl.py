# CoMatch with CCSSL on two lists and a folder.
num_classes = 2
mean, std = (0.5, 0.48, 0.45), (0.25, 0.24, 0.26)
weak = [dict(type="RandomHorizontalFlip", p=0.5), dict(type="RandomResizedCrop", size=24, scale=(0.2, 1.0))]
finish = [dict(type="ToTensor"), dict(type="Normalize", mean=mean, std=std)]
recoloured = [
    dict(type="RandomResizedCrop", size=24, scale=(0.2, 1.0)),
    dict(type="RandomHorizontalFlip"),
    dict(
        type="RandomApply",
        transforms=[dict(type="ColorJitter", brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1)],
        p=0.8,
    ),
    dict(type="RandomGrayscale", p=0.2),
    dict(type="GaussianBlur", kernel_size=3),
]

train = dict(
    eval_step=2,
    total_steps=2**20,
    trainer=dict(
        type="CoMatchCCSSL",
        lambda_c=1.0,
        temperature=0.07,
        lambda_supcon=0.5,
        contrast_with_softlabel=True,
        contrast_left_out=True,
        contrast_with_thresh=0.9,
        threshold=0.95,
        queue_batch=5,
        contrast_threshold=0.8,
        da_len=32,
        T=0.2,
        alpha=0.9,
        lambda_u=1.0,
        loss_x=dict(type="cross_entropy", reduction="mean"),
    ),
)
model = dict(
    type="wideresnet",
    depth=10,
    widen_factor=1,
    dropout=0,
    num_classes=num_classes,
    proj=True,
    proj_after=True,
    low_dim=8,
)
data = dict(
    type="MyDataset",
    root="./data/train",
    labeled_names_file="./data/labeled.txt",
    test_names_file="./data/val.txt",
    num_classes=num_classes,
    num_workers=0,
    batch_size=2,
    mu=2,
    lpipelines=[weak + finish],
    upipelinse=[weak + finish, [*weak, dict(type="RandAugmentMC", n=2, m=10), *finish], recoloured + finish],
    vpipeline=[dict(type="Resize", size=28), dict(type="CenterCrop", size=24), *finish],
)
optimizer = dict(type="Adam", lr=1e-3, weight_decay=0.0)
scheduler = dict(type="cosine_schedule_with_warmup", num_warmup_steps=0, num_training_steps=train["total_steps"])
log = dict(interval=50)
ckpt = dict(interval=1000)
ema = dict(use=True, pseudo_with_ema=True, decay=0.999)
amp = dict(use=False, opt_level="O1")
