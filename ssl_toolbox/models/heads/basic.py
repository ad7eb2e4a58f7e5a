"""The linear head, and the cosine heads that the others build on."""

import math
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.config.bounds import NonNegative, Positive, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import HEADS

Angle = Annotated[float, Field(ge=0, le=math.pi / 2)]


@HEADS.register_module()
class Linear(nn.Linear):
    """A plain linear classifier.

    Args:
        prior: for multi-label data with rare labels, the probability that each starts with (Lin et al., 2017).
    """

    def __init__(
        self,
        in_features: PositiveInt,
        num_classes: PositiveInt,
        bias: bool = True,
        prior: Annotated[float, Field(gt=0, lt=1)] | None = None,
    ) -> None:
        if prior and not bias:
            raise ConfigError("is set through the bias. Remove one of the two keys.", "prior")
        self.prior = prior
        super().__init__(in_features, num_classes, bias)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.prior:
            nn.init.constant_(self.bias, math.log(self.prior / (1 - self.prior)))

    def forward(self, features: Tensor, labels: Tensor | None = None) -> Tensor:
        return super().forward(features)

    @torch.no_grad()
    def imprint(self, classes: Tensor, directions: Tensor) -> None:
        """Points the weights of `classes` in the given unit-length directions."""
        self.weight[classes] = directions
        if self.bias is not None:
            self.bias[classes] = 0


@HEADS.register_module()
class NormSoftmax(nn.Module):
    """The cosines between features and class weights, times `s` (NormFace, Wang et al. 2017).

    It is the base of the margin heads, which override `target_cosine`, or `with_margin` to move other classes too.
    """

    def __init__(self, in_features: PositiveInt, num_classes: PositiveInt, s: Positive = 64.0) -> None:
        super().__init__()
        self.s: Any = s
        self.weight = nn.Parameter(torch.empty(num_classes, in_features))
        NormSoftmax.reset_parameters(self)  # a subclass has not yet made the rest of its state

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.weight.shape[-1] ** -0.5)  # rows of about unit length

    @torch.no_grad()
    def imprint(self, classes: Tensor, directions: Tensor) -> None:
        """Points the weights of `classes` in the given unit-length directions."""
        self.weight[classes] = directions

    def forward(self, features: Tensor, labels: Tensor | None = None) -> Tensor:
        cosines = self.cosines(F.normalize(features)).clamp(-1, 1)
        if labels is not None:
            cosines = self.with_margin(cosines, labels)
        return self.s * cosines

    def cosines(self, directions: Tensor) -> Tensor:
        """Between each unit-length row and each class."""
        return self.cosines_to(directions, self.weight)

    def cosines_to(self, directions: Tensor, weight: Tensor) -> Tensor:
        """The same for any rows of the weight."""
        return F.linear(directions, F.normalize(weight))

    def with_margin(self, cosines: Tensor, labels: Tensor) -> Tensor:
        """`cosines` with the margin on the rows that have a label."""
        classes, labeled = label_columns(labels)
        targets = cosines.gather(1, classes)
        return cosines.scatter(1, classes, self.target_cosine(targets, classes).where(labeled, targets))

    def target_cosine(self, cosine: Tensor, classes: Tensor) -> Tensor:
        """What stands in for the cosine of each sample's own class. Both arguments are columns."""
        return cosine


@HEADS.register_module()
class ArcFace(NormSoftmax):
    """Adds `m` radians to the angle of the labelled class (Deng et al. 2019).

    Past θ = π − m, cos(θ + m) rises again and would reward a worse angle; `guard` uses cos θ − m·sin m there.
    """

    def __init__(
        self, in_features: PositiveInt, num_classes: PositiveInt, s: Positive = 64.0, m: Angle = 0.5, guard: bool = True
    ) -> None:
        super().__init__(in_features, num_classes, s)
        self.m, self.guard = m, guard

    def target_cosine(self, cosine: Tensor, classes: Tensor) -> Tensor:
        return add_angle(cosine, self.m, self.guard)


@HEADS.register_module()
class CosFace(NormSoftmax):
    """Subtracts `m` from the cosine of the labelled class (Wang et al. 2018)."""

    def __init__(
        self, in_features: PositiveInt, num_classes: PositiveInt, s: Positive = 64.0, m: NonNegative = 0.35
    ) -> None:
        super().__init__(in_features, num_classes, s)
        self.m = m

    def target_cosine(self, cosine: Tensor, classes: Tensor) -> Tensor:
        return cosine - self.m


def label_columns(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's class, which is 0 where it has none, and whether it has one."""
    return labels.clamp_min(0)[:, None], labels[:, None] != NO_LABEL


def sine_of(cosine: Tensor) -> Tensor:
    return (1 - cosine.square()).clamp_min(1e-12).sqrt()  # the floor keeps the gradient finite at cos = ±1


def add_angle(cosine: Tensor, angle: Tensor | float, guard: bool = False) -> Tensor:
    """cos(θ + angle). With `guard`, cos θ − angle·sin(angle) once the sum reaches π."""
    cos, sin = (angle.cos(), angle.sin()) if isinstance(angle, Tensor) else (math.cos(angle), math.sin(angle))
    shifted = cosine * cos - sine_of(cosine) * sin
    return shifted.where(cosine > -cos, cosine - angle * sin) if guard else shifted
