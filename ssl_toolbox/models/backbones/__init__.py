"""The built-in trunks, and what they share."""

from ssl_toolbox.models.backbones import (  # noqa: F401 (they register themselves)
    iresnet,
    mobilefacenet,
    preact_resnet,
    probe,
    resnet,
    small,
    timm_model,
    wideresnet,
)
