# USB's STL-10 task with 40 labels, from the masked autoencoder's ViT-B. It has never been run to length.
_base_ = "../_base_/usb.py"

normalize = dict(type="Normalize", mean=[0.4408, 0.4278, 0.3867], std=[0.2682, 0.2612, 0.2686])
weak = [
    dict(type="RandomCrop", size=96, padding=12, padding_mode="reflect"),
    dict(type="RandomHorizontalFlip"),
]
data = dict(
    type="STL10",
    num_labeled=40,
    labeled_pipelines=[[*weak, normalize]],
    unlabeled_pipelines=[[*weak, normalize], [*weak, dict(type="RandAugmentUSB"), normalize]],
    eval_pipeline=[normalize],
)
model = dict(
    type="timm", name="vit_base_patch16_224.mae", pretrained=True, options=dict(img_size=96, drop_path_rate=0.2)
)
optimizer = dict(lr=1e-4, layer_decay=0.65)
