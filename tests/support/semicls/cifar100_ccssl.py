# CCSSL on CIFAR-100. The third view is not normalised, and two keys do nothing.
num_classes = 100
mean, std = (0.5, 0.48, 0.45), (0.25, 0.24, 0.26)
weak = [
    dict(type="RandomHorizontalFlip", p=0.5),
    dict(type="RandomCrop", size=32, padding=int(32 * 0.125), padding_mode="reflect"),
]
finish = [dict(type="ToTensor"), dict(type="Normalize", mean=mean, std=std)]
recoloured = [
    dict(type="RandomResizedCrop", size=32, scale=(0.2, 1.0)),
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
        type="FixMatchCCSSL",
        threshold=0.95,
        T=1.0,
        lambda_u=1.0,
        temperature=0.07,
        lambda_contrast=1.0,
        contrast_with_softlabel=True,
        contrast_with_threshold=0.8,
        loss_x=dict(type="cross_entropy", reduction="mean"),
        loss_u=dict(type="cross_entropy", reduction="none"),
    ),
)
model = dict(type="wideresnet", depth=10, widen_factor=1, dropout=0, num_classes=num_classes, proj=True)
data = dict(
    type="CIFAR100SSL",
    root="./data",
    num_labeled="sup",
    num_classes=num_classes,
    expand_labels=True,
    num_workers=0,
    batch_size=2,
    mu=2,
    lpipelines=[weak + finish],
    upipelinse=[
        weak + finish,
        [*weak, dict(type="RandAugmentMC", n=2, m=10), *finish],
        [*recoloured, dict(type="ToTensor")],
    ],
    vpipeline=finish,
)
optimizer = dict(type="SGD", lr=0.03, momentum=0.9, weight_decay=0.001, nesterov=True)
scheduler = dict(type="cosine_schedule_with_warmup", num_warmup_steps=0, num_training_steps=train["total_steps"])
log = dict(interval=50)
ckpt = dict(interval=1000)
ema = dict(use=True, pseudo_with_ema=False, decay=0.999)
amp = dict(use=False, opt_level="O1")
contrast_with_labeled = False
