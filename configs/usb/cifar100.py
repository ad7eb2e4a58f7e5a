# USB's CIFAR-100 task with 200 labels.
# It has never been run to length. Put the weights into data/usb, from
# https://github.com/microsoft/Semi-supervised-learning/releases/download/v.0.0.0/vit_small_patch2_32_mlp_im_1k_32.pth
_base_ = "../_base_/usb.py"

normalize = dict(type="Normalize", mean=[0.5071, 0.4867, 0.4408], std=[0.2675, 0.2565, 0.2761])
weak = [
    dict(type="RandomCrop", size=32, padding=4, padding_mode="reflect"),
    dict(type="RandomHorizontalFlip"),
]
data = dict(
    type="CIFAR100",
    num_labeled=200,
    labeled_pipelines=[[*weak, normalize]],
    unlabeled_pipelines=[[*weak, normalize], [*weak, dict(type="RandAugmentUSB"), normalize]],
    eval_pipeline=[normalize],
)
model = dict(type="timm", name="vit_small_patch16_224", options=dict(img_size=32, patch_size=2, drop_path_rate=0.2))
pretrained = "data/usb/vit_small_patch2_32_mlp_im_1k_32.pth"
optimizer = dict(lr=5e-4, layer_decay=0.5)
