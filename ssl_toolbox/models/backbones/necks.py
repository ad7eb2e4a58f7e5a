"""Necks turn a feature map into an embedding."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Literal

from torch import nn

NeckKind = Literal["pool", "flatten", "depthwise"]


def map_neck(kind: NeckKind, shape: Sequence[int], embedding_dim: int, dropout: float) -> nn.Sequential:
    """Reduces a map of `shape` (channels, height, width) to a vector, then applies `linear` and `bn`.

    "pool" averages the positions. In an aligned face each position means something, which "flatten" keeps
    (ArcFace, Deng et al. 2019), and so does "depthwise", with far fewer weights (MobileFaceNets, Chen et al. 2018).
    """
    channels, height, width = shape
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    if kind == "depthwise":
        layers["depthwise"] = nn.Conv2d(channels, channels, (height, width), groups=channels, bias=False)
    layers["map_bn"] = nn.BatchNorm2d(channels)
    if kind == "pool":
        layers["pool"] = nn.AdaptiveAvgPool2d(1)
    layers.update(
        dropout=nn.Dropout(dropout),
        flatten=nn.Flatten(),
        linear=nn.Linear(math.prod(shape) if kind == "flatten" else channels, embedding_dim, bias=False),
        bn=nn.BatchNorm1d(embedding_dim),
    )
    return nn.Sequential(layers)
