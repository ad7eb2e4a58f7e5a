# USB's Semi-Aves task (Su and Maji, 2021), in USB's layout, with the unlabelled images of its own classes.
# It has never been run to length. Put the weights into data/usb, from
# https://github.com/microsoft/Semi-supervised-learning/releases/download/v.0.0.0/vit_small_patch16_224_mlp_im_1k_224.pth
_base_ = "../_base_/usb.py"

normalize = dict(type="Normalize", mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
square, flip = dict(type="Resize", size=[256, 256]), dict(type="RandomHorizontalFlip")
weak = [square, dict(type="RandomCrop", size=224), flip, normalize]
strong = [square, dict(type="RandomResizedCrop", size=224), flip, dict(type="RandAugmentUSB"), normalize]
data = dict(
    type="ImageList",
    root="data/semi_fgvc",
    train="data/semi_fgvc/semi_aves/l_train_val.txt",
    unlabeled="data/semi_fgvc/semi_aves/u_train_in.txt",
    test="data/semi_fgvc/semi_aves/test.txt",
    num_workers=4,
    labeled_pipelines=[weak],
    unlabeled_pipelines=[weak, strong],
    eval_pipeline=[dict(type="Resize", size=256), dict(type="CenterCrop", size=224), normalize],
)
model = dict(type="timm", name="vit_small_patch16_224", options=dict(drop_path_rate=0.2))
pretrained = "data/usb/vit_small_patch16_224_mlp_im_1k_224.pth"
optimizer = dict(lr=1e-3, layer_decay=0.65)
