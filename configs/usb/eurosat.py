# USB's EuroSAT task with 40 labels. Its test set is the last fifth of each class, and ours a random fifth.
# It has never been run to length. Put the weights into data/usb, from
# https://github.com/microsoft/Semi-supervised-learning/releases/download/v.0.0.0/vit_small_patch2_32_mlp_im_1k_32.pth
_base_ = "../_base_/usb.py"

normalize = dict(type="Normalize", mean=[0.5] * 3, std=[0.5] * 3)
weak = [
    dict(type="Resize", size=32),
    dict(type="RandomCrop", size=32, padding=4, padding_mode="reflect"),
    dict(type="RandomHorizontalFlip"),
    dict(type="RandomVerticalFlip"),
]
data = dict(
    type="ImageFolder",
    root="data/eurosat",
    test_size=0.2,
    num_labeled=40,
    image_size=64,
    preload=True,
    labeled_pipelines=[[*weak, normalize]],
    unlabeled_pipelines=[[*weak, normalize], [*weak, dict(type="RandAugmentUSB"), normalize]],
    eval_pipeline=[dict(type="Resize", size=32), normalize],
)
model = dict(type="timm", name="vit_small_patch16_224", options=dict(img_size=32, patch_size=2, drop_path_rate=0.2))
pretrained = "data/usb/vit_small_patch2_32_mlp_im_1k_32.pth"
optimizer = dict(lr=5e-5)
