# FixMatch on 1% of ImageNet, with LARS, alignment, guesses from the EMA and mixed precision.
num_classes = 2
mean, std = (0.5, 0.48, 0.45), (0.25, 0.24, 0.26)
weak = [dict(type="RandomHorizontalFlip", p=0.5), dict(type="RandomResizedCrop", size=24, scale=(0.2, 1.0))]
finish = [dict(type="ToTensor"), dict(type="Normalize", mean=mean, std=std)]

train = dict(
    eval_step=2,
    total_steps=2**20,
    trainer=dict(
        type="FixMatch",
        threshold=0.7,
        T=1.0,
        lambda_u=10.0,
        DA=dict(use=True, da_len=32),
        loss_x=dict(type="cross_entropy", reduction="mean"),
        loss_u=dict(type="cross_entropy", reduction="none"),
    ),
)
model = dict(type="resnet50", num_class=num_classes, width=0.125, in_channel=3, pretrained=False)
data = dict(
    type="ImagenetSSL",
    root="./data",
    percent=1,
    anno_file="./data/splits/1.json",
    num_workers=0,
    batch_size=2,
    mu=2,
    lpipelines=[weak + finish],
    upipelinse=[weak + finish, [*weak, dict(type="RandAugmentMC", n=2, m=10), *finish]],
    vpipeline=[dict(type="Resize", size=28), dict(type="CenterCrop", size=24), *finish],
)
optimizer = dict(type="SGD", lr=0.03, momentum=0.9, weight_decay=0.001, nesterov=True, lars=True)
scheduler = dict(type="cosine_schedule_with_warmup", num_warmup_steps=0, num_training_steps=train["total_steps"])
log = dict(interval=50)
ckpt = dict(interval=1000)
ema = dict(use=True, pseudo_with_ema=True, decay=0.999)
amp = dict(use=True, opt_level="O1")
