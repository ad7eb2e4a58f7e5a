"""The wide residual network of the FixMatch family, with SemiCLS's parameter names and wiring."""

from collections import OrderedDict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import BelowOne, PositiveInt, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models.backbones.base import Backbone

_SLOPE = 0.1


class _Unit(nn.Module):
    """A pre-activation residual unit.

    Unlike in the textbook network, a strided unit feeds its raw input to both branches and leaves `bn1` unused.
    SemiCLS's checkpoints were trained that way and would predict differently otherwise.
    """

    def __init__(self, in_width: int, width: int, stride: int, dropout: float, bn_momentum: float) -> None:
        super().__init__()
        self.takes_raw_input, self.dropout = stride > 1, dropout
        self.bn1 = nn.BatchNorm2d(in_width, momentum=bn_momentum).requires_grad_(not self.takes_raw_input)
        self.conv1 = nn.Conv2d(in_width, width, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width, momentum=bn_momentum)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.convShortcut = None if in_width == width else nn.Conv2d(in_width, width, 1, stride, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        if self.takes_raw_input and self.training:
            with torch.no_grad():
                self.bn1(maps)  # only its statistics are kept
        entry = maps if self.takes_raw_input else F.leaky_relu_(self.bn1(maps), _SLOPE)
        residual = F.leaky_relu_(self.bn2(self.conv1(entry)), _SLOPE)
        residual = self.conv2(F.dropout(residual, self.dropout, self.training))
        return residual.add_(maps if self.convShortcut is None else self.convShortcut(entry))


@MODELS.register_module(name="wideresnet")
class WideResNet(Backbone):
    """WRN-depth-widen_factor (Zagoruyko and Komodakis 2016), as in SemiCLS.

    Args:
        proj_after: the head reads the projection instead of the features.
        bn_momentum: the default needs thousands of steps to settle, so a run of under 5,000 takes 0.1.
    """

    head_name = "fc"
    negative_slope = _SLOPE

    def __init__(
        self,
        depth: PositiveInt = 28,
        widen_factor: PositiveInt = 2,
        dropout: BelowOne = 0.0,
        proj_after: bool = False,
        bn_momentum: Probability = 0.001,
        in_channel: PositiveInt = 3,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if depth < 10 or (depth - 4) % 6:
            raise ConfigError(f"got {depth}, but it should be 6n + 4, such as 10, 16, 22 or 28.", "depth")
        if proj_after and not self.proj:
            raise ConfigError("needs the projection head. Set proj=True too.", "proj_after")
        self.proj_after = proj_after

        def block(in_width: int, width: int, stride: int) -> nn.Module:
            shapes = [(in_width, width, stride)] + [(width, width, 1)] * ((depth - 4) // 6 - 1)
            units = nn.Sequential(*(_Unit(*shape, dropout, bn_momentum) for shape in shapes))
            return nn.Sequential(OrderedDict(layer=units))

        self.conv1 = nn.Conv2d(in_channel, 16, 3, padding=1, bias=False)
        self.block1 = block(16, 16 * widen_factor, 1)
        self.block2 = block(16 * widen_factor, 32 * widen_factor, 2)
        self.block3 = block(32 * widen_factor, 64 * widen_factor, 2)
        self.bn1 = nn.BatchNorm2d(64 * widen_factor, momentum=bn_momentum)
        self.add_heads(64 * widen_factor, head_width=self.low_dim if proj_after else None)
        self.apply(_initialise)

    def embed(self, inputs: Tensor) -> Tensor:
        maps = self.block3(self.block2(self.block1(self.conv1(inputs))))
        return F.adaptive_avg_pool2d(F.leaky_relu_(self.bn1(maps), _SLOPE), 1).flatten(1)

    def classify(self, features: Tensor, labels: Tensor | None = None) -> Tensor:
        projection = self.project(features) if self.proj_after else None
        return super().classify(features if projection is None else projection, labels)

    def _reset_head(self) -> None:
        super()._reset_head()
        self.get_submodule(self.head_name).apply(_initialise)


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d):
        nn.init.kaiming_normal_(module.weight, mode="fan_out")
    elif isinstance(module, nn.Linear):
        nn.init.xavier_normal_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
