"""Models that are cheap enough for a CPU."""

import math
from collections import OrderedDict
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import BelowOne, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models.backbones.base import TrunkNetwork


class _ConvUnit(nn.Module):
    """Convolution, BatchNorm, ReLU. With `min_size`, it halves a map whose sides stay at least that long."""

    def __init__(self, in_width: int, width: int, min_size: int | None) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_width, width, 3, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(width)
        self.min_size = min_size

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.conv(maps)
        if self.min_size and min(maps.shape[2:]) >= 2 * self.min_size:
            maps = F.max_pool2d(maps, 2)  # before BatchNorm and ReLU, which then touch a quarter of the values
        return self.bn(maps).relu_()


@MODELS.register_module(name="small_cnn")
class SmallCNN(TrunkNetwork):
    """A few convolutions and a global average, for images of any size on a CPU.

    Args:
        widths: the channels of each stage.
        convs: the 3×3 convolutions in a stage; one number, or one per stage.
        min_size: each stage but the last halves the map, unless a side would fall below this.
        dropout: on the averaged features.
    """

    def __init__(
        self,
        widths: tuple[PositiveInt, ...] = (32, 64, 128),
        convs: PositiveInt | tuple[PositiveInt, ...] = 1,
        min_size: PositiveInt = 4,
        dropout: BelowOne = 0.0,
        in_channel: PositiveInt = 3,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if not widths:
            raise ConfigError("needs at least one stage, such as [32, 64].", "widths")
        counts = (convs,) * len(widths) if isinstance(convs, int) else convs
        if len(counts) != len(widths):
            raise ConfigError(f"has {len(counts)} entries for {len(widths)} widths. Give one per stage.", "convs")
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for stage, (width, count) in enumerate(zip(widths, counts, strict=True), start=1):
            units = [
                _ConvUnit(width if unit else in_channel, width, min_size if halves else None)
                for unit, halves in enumerate([False] * (count - 1) + [stage < len(widths)])
            ]
            layers[f"stage{stage}"], in_channel = nn.Sequential(*units), width
        layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), dropout=nn.Dropout(dropout))
        self.assemble(nn.Sequential(layers), widths[-1])


@MODELS.register_module(name="mlp")
class MLP(TrunkNetwork):
    """Fully connected layers on the flattened input; with `hidden=[]`, a linear probe.

    Args:
        hidden: the width of each hidden layer.
        batch_norm: put BatchNorm before each ReLU.
        dropout: after each ReLU.
    """

    def __init__(
        self,
        input_shape: tuple[PositiveInt, ...],
        hidden: tuple[PositiveInt, ...] = (256,),
        batch_norm: bool = False,
        dropout: BelowOne = 0.0,
        **common: Any,
    ) -> None:
        super().__init__(input_shape=input_shape, **common)
        if not hidden and (batch_norm or dropout):
            key = "batch_norm" if batch_norm else "dropout"
            raise ConfigError("applies to hidden layers, and there are none. Remove it or set 'hidden'.", key)
        layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
        in_width = math.prod(input_shape)
        for number, width in enumerate(hidden, start=1):
            layers[f"linear{number}"], in_width = nn.Linear(in_width, width, bias=not batch_norm), width
            if batch_norm:
                layers[f"bn{number}"] = nn.BatchNorm1d(width)
            layers[f"relu{number}"], layers[f"dropout{number}"] = nn.ReLU(inplace=True), nn.Dropout(dropout)
        self.assemble(nn.Sequential(layers), in_width)
