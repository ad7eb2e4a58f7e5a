"""MobileFaceNet, with the parameter names of TreB1eN's InsightFace_Pytorch."""

from collections import OrderedDict
from typing import Any

from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import NonNegativeInt, Positive, PositiveInt
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models.backbones.face import FaceNetwork, SqueezeExcite


def _unit(
    in_width: int, width: int, kernel: Any = 1, stride: int = 1, groups: int = 1, se: bool = False, linear: bool = False
) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv=nn.Conv2d(in_width, width, kernel, stride, padding=int(kernel == 3), groups=groups, bias=False),
        bn=nn.BatchNorm2d(width),
    )
    if se:
        layers["se"] = SqueezeExcite(width, reduction=4, prelu=True)
    if not linear:
        layers["prelu"] = nn.PReLU(width)
    return nn.Sequential(layers)


class _Bottleneck(nn.Module):
    def __init__(self, in_width: int, expanded: int, width: int, stride: int, se: bool) -> None:
        super().__init__()
        self.conv = _unit(in_width, expanded)
        self.conv_dw = _unit(expanded, expanded, 3, stride, groups=expanded, se=se)
        self.project = _unit(expanded, width, linear=True)

    def forward(self, maps: Tensor) -> Tensor:
        return self.project(self.conv_dw(self.conv(maps)))


class _Residuals(nn.Module):
    def __init__(self, width: int, expanded: int, count: int, se: bool, passes: int) -> None:
        super().__init__()
        self.model = nn.ModuleList(_Bottleneck(width, expanded, width, 1, se) for _ in range(count))
        self.passes = passes

    def forward(self, maps: Tensor) -> Tensor:
        for block in self.model:
            for _ in range(self.passes):
                maps = maps + block(maps)
        return maps


@MODELS.register_module(name="mobilefacenet")
class MobileFaceNet(FaceNetwork):
    """A face network of a million parameters, for any input size (Chen et al. 2018, arXiv 1804.07573).

    Args:
        width: scales every layer's channels, to a multiple of 8.
        repeats: the residual bottlenecks at each of the four resolutions. A first 0 is one depthwise convolution.
        se: squeeze-and-excitation in every bottleneck.
        passes: each residual bottleneck runs this many times, with the same weights.
    """

    def __init__(
        self,
        width: Positive = 1.0,
        repeats: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 4, 6, 2),
        se: bool = False,
        passes: PositiveInt = 1,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        c64, c128, c256, c512 = (8 * max(1, round(width * channels / 8)) for channels in (64, 128, 256, 512))
        self.conv1 = _unit(self.in_channel, c64, 3, stride=2)
        self.conv2_dw = _Residuals(c64, c64, repeats[0], se, passes) if repeats[0] else _unit(c64, c64, 3, groups=c64)
        self.conv_23 = _Bottleneck(c64, c128, c64, 2, se)
        self.conv_3 = _Residuals(c64, c128, repeats[1], se, passes)
        self.conv_34 = _Bottleneck(c64, c256, c128, 2, se)
        self.conv_4 = _Residuals(c128, c256, repeats[2], se, passes)
        self.conv_45 = _Bottleneck(c128, c512, c128, 2, se)
        self.conv_5 = _Residuals(c128, c256, repeats[3], se, passes)
        self.conv_6_sep = _unit(c128, c512)
        self.conv_6_dw = _unit(c512, c512, self.last_size, groups=c512, linear=True)
        self.linear = nn.Linear(c512, self.embedding_dim, bias=False)
        self.bn = nn.BatchNorm1d(self.embedding_dim)
        self.complete(self.embedding_dim)

    def encode(self, inputs: Tensor) -> Tensor:
        maps = self.conv_3(self.conv_23(self.conv2_dw(self.conv1(inputs))))
        maps = self.conv_5(self.conv_45(self.conv_4(self.conv_34(maps))))
        return self.bn(self.linear(self.conv_6_dw(self.conv_6_sep(maps)).flatten(1)))
