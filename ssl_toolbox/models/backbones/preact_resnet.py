"""The PreAct ResNet-18 of the label-noise papers."""

from typing import Any

from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models.backbones.base import TrunkNetwork


class _Unit(nn.Module):
    def __init__(self, in_width: int, width: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(in_width), nn.Conv2d(in_width, width, 3, stride, 1, bias=False)
        self.bn2, self.conv2 = nn.BatchNorm2d(width), nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.shortcut = nn.Conv2d(in_width, width, 1, stride, bias=False) if stride > 1 else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        activated = self.bn1(maps).relu_()
        return self.shortcut(activated) + self.conv2(self.bn2(self.conv1(activated)).relu_())


@MODELS.register_module(name="preact_resnet18")
class PreActResNet18(TrunkNetwork):
    """ResNet-18 with pre-activation units (He et al., 2016, arXiv 1603.05027), for images of about 32 pixels.

    It is the variant that DivideMix's figures come from: every shortcut starts after its unit's first activation, and
    the last unit is pooled as it is.

    Args:
        width: the channels of the first of four stages, each of which doubles them.
    """

    def __init__(self, in_channel: PositiveInt = 3, width: PositiveInt = 64, **common: Any) -> None:
        super().__init__(**common)
        trunk = nn.Sequential(nn.Conv2d(in_channel, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
        for stage in range(4):
            own, stride = width << stage, 2 if stage else 1
            trunk.append(nn.Sequential(_Unit(own // stride, own, stride), _Unit(own, own, 1)))
        self.assemble(trunk.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()]), 8 * width)
