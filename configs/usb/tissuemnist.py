# USB's TissueMNIST task with 80 labels.
# It has never been run to length. Put the weights into data/usb, from
# https://github.com/microsoft/Semi-supervised-learning/releases/download/v.0.0.0/vit_tiny_patch2_32_mlp_im_1k_32.pth
_base_ = "../_base_/usb.py"

normalize = dict(type="Normalize", mean=[0.5] * 3, std=[0.5] * 3)
weak = [
    dict(type="Resize", size=32),
    dict(type="RandomHorizontalFlip"),
    dict(type="RandomVerticalFlip"),
    dict(type="RandomCrop", size=32, padding=1, padding_mode="reflect"),
]
data = dict(
    type="MedMNIST",
    file="data/tissuemnist.npz",
    rgb=True,
    num_labeled=80,
    labeled_pipelines=[[*weak, normalize]],
    unlabeled_pipelines=[[*weak, normalize], [*weak, dict(type="RandAugmentUSB", color=False), normalize]],
    eval_pipeline=[dict(type="Resize", size=32), normalize],
)
model = dict(type="timm", name="vit_tiny_patch16_224", options=dict(img_size=32, patch_size=2, drop_path_rate=0.1))
pretrained = "data/usb/vit_tiny_patch2_32_mlp_im_1k_32.pth"
optimizer = dict(lr=5e-5, layer_decay=0.95)
