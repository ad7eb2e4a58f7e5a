"""Pretrained backbones, from timm and transformers."""

from ssl_toolbox.models.encoders import pretrained  # noqa: F401 (it registers itself)
