"""ArcFace's improved ResNets, with the parameter names of TreB1eN's InsightFace_Pytorch."""

import math
from typing import Any, Literal

from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import BelowOne
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models.backbones.face import FaceNetwork, SqueezeExcite

_WIDTHS = (64, 128, 256, 512)
_UNITS = {50: (3, 4, 14, 3), 100: (3, 13, 30, 3), 152: (3, 8, 36, 3)}


class _Unit(nn.Module):
    def __init__(self, shortcut: nn.Module, residual: nn.Module) -> None:
        super().__init__()
        self.shortcut_layer, self.res_layer = shortcut, residual

    def forward(self, maps: Tensor) -> Tensor:
        return self.res_layer(maps) + self.shortcut_layer(maps)


@MODELS.register_module(name="iresnet")
class IResNet(FaceNetwork):
    """IR and, with `se`, IR-SE: the residual networks of ArcFace (Deng et al. 2019, arXiv 1801.07698).

    Args:
        dropout: on the last map.
        inner_bn: BatchNorm after each unit's first convolution too.
        conv_shortcut: the first stage's shortcut is a convolution as the others' are, instead of subsampling.
        se_prelu: PReLU instead of ReLU inside squeeze-and-excitation.
        zero_init_residual: each unit starts as its shortcut alone.
    """

    trunk_name = "body"

    def __init__(
        self,
        depth: Literal[50, 100, 152] = 50,
        se: bool = False,
        dropout: BelowOne = 0.4,
        inner_bn: bool = False,
        conv_shortcut: bool = False,
        se_prelu: bool = False,
        zero_init_residual: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if se_prelu and not se:
            raise ConfigError("applies only with se=True. Set that, or remove this.", "se_prelu")

        def unit(in_width: int, width: int, stride: int) -> _Unit:
            shortcut: nn.Module = nn.MaxPool2d(1, stride) if stride > 1 else nn.Identity()
            if in_width != width or (conv_shortcut and stride > 1):
                shortcut = nn.Sequential(nn.Conv2d(in_width, width, 1, stride, bias=False), nn.BatchNorm2d(width))
            residual = nn.Sequential(
                nn.BatchNorm2d(in_width),
                _conv(in_width, width),
                *([nn.BatchNorm2d(width)] if inner_bn else []),
                nn.PReLU(width),
                _conv(width, width, stride),
                last_bn := nn.BatchNorm2d(width),
                *([SqueezeExcite(width, reduction=16, prelu=se_prelu)] if se else []),
            )
            if zero_init_residual:
                nn.init.zeros_(last_bn.weight)
            return _Unit(shortcut, residual)

        self.input_layer = nn.Sequential(_conv(self.in_channel, 64), nn.BatchNorm2d(64), nn.PReLU(64))
        self.body, in_width = nn.Sequential(), 64
        for width, count in zip(_WIDTHS, _UNITS[depth], strict=True):
            self.body.extend([unit(in_width, width, 2), *(unit(width, width, 1) for _ in range(count - 1))])
            in_width = width
        self.output_layer = nn.Sequential(
            nn.BatchNorm2d(in_width),
            nn.Dropout(dropout),
            nn.Flatten(),
            nn.Linear(in_width * math.prod(self.last_size), self.embedding_dim),
            nn.BatchNorm1d(self.embedding_dim),
        )
        self.complete(self.embedding_dim)

    def encode(self, inputs: Tensor) -> Tensor:
        return self.output_layer(self.body(self.input_layer(inputs)))


def _conv(in_width: int, width: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_width, width, 3, stride, padding=1, bias=False)
