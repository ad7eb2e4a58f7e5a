# FixMatch with CCSSL on Semi-iNat, with SemiCLS's settings: only pseudo-labels from 0.9 upwards pair different images.
_base_ = "fixmatch.py"

contrast = dict(lambda_contrast=2.0, contrast_with_softlabel=True, contrast_with_thresh=0.9, contrast_left_out=True)

model = dict(proj=True, low_dim=64)
train = dict(trainer=dict(type="FixMatchCCSSL", threshold=0.6, **contrast))
