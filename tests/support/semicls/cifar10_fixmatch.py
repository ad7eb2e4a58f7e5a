# FixMatch on CIFAR-10, with keys of another data type left in.
num_classes = 10
mean, std = (0.5, 0.48, 0.45), (0.25, 0.24, 0.26)
weak = [
    dict(type="RandomHorizontalFlip", p=0.5),
    dict(type="RandomCrop", size=32, padding=int(32 * 0.125), padding_mode="reflect"),
]
finish = [dict(type="ToTensor"), dict(type="Normalize", mean=mean, std=std)]

train = dict(
    eval_step=2,
    total_steps=2**20,
    trainer=dict(
        type="FixMatch",
        threshold=0.95,
        T=1.0,
        lambda_u=1.0,
        loss_x=dict(type="cross_entropy", reduction="mean"),
        loss_u=dict(type="cross_entropy", reduction="none"),
    ),
)
model = dict(type="wideresnet", depth=10, widen_factor=1, dropout=0, num_classes=num_classes)
data = dict(
    type="CIFAR10SSL",
    root="./data",
    num_labeled=20,
    num_classes=num_classes,
    expand_labels=False,
    labeled_names_file=None,
    num_workers=0,
    batch_size=2,
    mu=2,
    lpipelines=[weak + finish],
    upipelinse=[weak + finish, [*weak, dict(type="RandAugmentMC", n=2, m=10), *finish]],
    vpipeline=finish,
)
optimizer = dict(type="SGD", lr=0.03, momentum=0.9, weight_decay=0.001, nesterov=True)
scheduler = dict(type="cosine_schedule_with_warmup", num_warmup_steps=0, num_training_steps=train["total_steps"])
log = dict(interval=50)
ckpt = dict(interval=1000)
ema = dict(use=True, pseudo_with_ema=False, decay=0.999)
amp = dict(use=False, opt_level="O1")
evaluation = dict(eval_both=True)
