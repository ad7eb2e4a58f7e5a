"""torchvision's ResNet trunk under SemiCLS's heads."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Self

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models.backbones.base import Backbone
from ssl_toolbox.models.initial_weights import fetching


class _ResNet(Backbone):
    """A ResNet of the subclass's block and depths.

    Args:
        width: scales the four stages, not the stem.
        frozen_stage: 1 to 4 freezes the stem and the stages up to it, BatchNorm statistics included.
        pretrained: start the trunk from torchvision's ImageNet weights.
    """

    head_name = "classifier"
    block_name: ClassVar[str]
    depths: ClassVar[tuple[int, ...]]
    weights_name: ClassVar[str]

    def __init__(
        self,
        num_classes: PositiveInt = 1000,
        low_dim: PositiveInt = 128,
        in_channel: PositiveInt = 3,
        width: Annotated[float, Field(ge=1 / 64, allow_inf_nan=False)] = 1,
        frozen_stage: Annotated[int, Field(ge=-1, le=4)] = -1,
        pretrained: bool = False,
        fetch_weights: bool = True,
        **common: Any,
    ) -> None:
        from torchvision.models import resnet

        super().__init__(num_classes=num_classes, low_dim=low_dim, **common)
        if pretrained and width != 1:
            raise ConfigError("ImageNet weights exist only for width=1. Remove one of the two keys.", "pretrained")
        block, base = getattr(resnet, self.block_name), int(64 * width)
        self.conv1 = nn.Conv2d(in_channel, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = _stage(block, 64, base, self.depths[0], stride=1)
        self.layer2 = _stage(block, base * block.expansion, 2 * base, self.depths[1], stride=2)
        self.layer3 = _stage(block, 2 * base * block.expansion, 4 * base, self.depths[2], stride=2)
        self.layer4 = _stage(block, 4 * base * block.expansion, 8 * base, self.depths[3], stride=2)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        if pretrained and fetch_weights:
            self._load_imagenet_trunk()

        self.add_heads(8 * base * block.expansion, hidden_width=2048)
        if not self.proj:  # unused, but in SemiCLS's checkpoints
            self.fc = nn.Linear(8 * base * block.expansion, low_dim).requires_grad_(False)
        stages = [f"layer{number}" for number in range(1, frozen_stage + 1)]
        self._frozen = ["conv1", "bn1", *stages] if stages else []
        for name in self._frozen:
            self.get_submodule(name).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self._frozen:
            self.get_submodule(name).eval()
        return self

    def embed(self, inputs: Tensor) -> Tensor:
        maps = F.max_pool2d(self.bn1(self.conv1(inputs)).relu_(), 3, stride=2, padding=1)
        return F.adaptive_avg_pool2d(self.layer4(self.layer3(self.layer2(self.layer1(maps)))), 1).flatten(1)

    def pretrained_names(self, stored: Collection[str]) -> dict[str, str]:
        names = {name: name.removeprefix("trunk.") for name in stored}  # a ResNet that was trained as type="timm"
        if "classifier.weight" not in stored:  # torchvision's and timm's `fc` is their classifier, not our spare layer
            names |= {
                name: f"classifier.{name.partition('.')[2]}" for name in stored if name.startswith(("fc.", "head."))
            }
        return names

    def _load_imagenet_trunk(self) -> None:
        from torchvision.models import get_weight

        with fetching(self.weights_name):
            state = dict(get_weight(self.weights_name).get_state_dict(check_hash=True, weights_only=True))
        if self.conv1.in_channels != 3:
            from timm.models import adapt_input_conv

            state["conv1.weight"] = adapt_input_conv(self.conv1.in_channels, state["conv1.weight"])
        self.load_state_dict({name: values for name, values in state.items() if not name.startswith("fc.")})


def _stage(block: Any, in_width: int, planes: int, depth: int, stride: int) -> nn.Sequential:
    width, downsample = planes * block.expansion, None
    if stride > 1 or in_width != width:
        downsample = nn.Sequential(nn.Conv2d(in_width, width, 1, stride, bias=False), nn.BatchNorm2d(width))
    return nn.Sequential(block(in_width, planes, stride, downsample), *(block(width, planes) for _ in range(depth - 1)))


@MODELS.register_module(name="resnet18")
class ResNet18(_ResNet):
    """ResNet-18 (He et al. 2016), as in SemiCLS."""

    block_name, depths, weights_name = "BasicBlock", (2, 2, 2, 2), "ResNet18_Weights.IMAGENET1K_V1"


@MODELS.register_module(name="resnet50")
class ResNet50(_ResNet):
    """ResNet-50 (He et al. 2016), as in SemiCLS."""

    block_name, depths, weights_name = "Bottleneck", (3, 4, 6, 3), "ResNet50_Weights.IMAGENET1K_V1"
