# USB's EuroSAT task and views, shortened for a CPU: a pretrained ResNet-18 without its last stage, for a few minutes.
_base_ = "../_base_/usb.py"

weak = [
    dict(type="RandomCrop", size=64, padding=8, padding_mode="reflect"),
    dict(type="RandomHorizontalFlip"),
    dict(type="RandomVerticalFlip"),
]
normalize = dict(type="Normalize", mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
data = dict(
    type="ImageFolder",
    root="data/eurosat",
    test_size=0.2,
    num_labeled=40,
    preload=True,
    labeled_pipelines=[[*weak, normalize]],
    unlabeled_pipelines=[[*weak, normalize], [*weak, dict(type="RandAugmentUSB"), normalize]],
    eval_pipeline=[normalize],
)
model = dict(type="pretrained", backbone="resnet18.a1_in1k", image_size=64, depths=[4, 6, 8], blocks=6, finetune=4)
optimizer = dict(lr=5e-3, lr_multipliers={"encoder.": 0.02}, no_decay=["vectors"])
scheduler = dict(num_warmup_steps=50)
train = dict(total_steps=1000, eval_step=250, trainer=dict(separate_weak_pass=True))
