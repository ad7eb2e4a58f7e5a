# CoMatch on STL-10, with the keys that SemiCLS overwrites and no ema.pseudo_with_ema.
num_classes = 10
mean, std = (0.5, 0.48, 0.45), (0.25, 0.24, 0.26)
weak = [
    dict(type="RandomHorizontalFlip", p=0.5),
    dict(type="RandomCrop", size=96, padding=int(96 * 0.125), padding_mode="reflect"),
]
finish = [dict(type="ToTensor"), dict(type="Normalize", mean=mean, std=std)]
recoloured = [
    dict(type="RandomResizedCrop", size=96, scale=(0.2, 1.0)),
    dict(type="RandomHorizontalFlip"),
    dict(
        type="RandomApply",
        transforms=[dict(type="ColorJitter", brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1)],
        p=0.8,
    ),
    dict(type="RandomGrayscale", p=0.2),
]

train = dict(
    eval_step=2,
    total_steps=2**20,
    trainer=dict(
        type="CoMatch",
        lambda_c=5.0,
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
model = dict(type="resnet18", num_class=num_classes, width=0.125, in_channel=3, pretrained=False, proj=True, low_dim=8)
data = dict(
    type="STL10SSL",
    root="./data",
    folds=1,
    num_classes=num_classes,
    eval_step=1024,
    num_workers=0,
    batch_size=2,
    mu=2,
    lpipelines=[weak + finish],
    upipelinse=[weak + finish, [*weak, dict(type="RandAugmentMC", n=2, m=10), *finish], recoloured + finish],
    vpipeline=finish,
)
optimizer = dict(type="SGD", lr=0.03, momentum=0.9, weight_decay=0.001, nesterov=True)
scheduler = dict(type="cosine_schedule_with_warmup", num_warmup_steps=0, num_training_steps=train["total_steps"])
log = dict(interval=50)
ckpt = dict(interval=1000)
ema = dict(use=True, decay=0.999)
resume = "True"
