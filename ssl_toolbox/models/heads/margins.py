"""Margin heads that refine ArcFace: for hard negatives, for easy samples and for wrong labels."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import NonNegative, Positive, PositiveInt
from ssl_toolbox.core.registry import HEADS
from ssl_toolbox.models.heads.basic import Angle, ArcFace, NormSoftmax, add_angle, label_columns, sine_of


@HEADS.register_module()
class SubCenterArcFace(ArcFace):
    """ArcFace on the nearest of `k` centres per class, so that wrong labels gather apart (Deng et al. 2020).

    Its `weight` is (classes, k, dim).
    """

    def __init__(self, k: PositiveInt = 3, **common: Any) -> None:
        super().__init__(**common)
        num_classes, in_features = self.weight.shape
        self.weight = nn.Parameter(torch.empty(num_classes, k, in_features))
        self.reset_parameters()

    @torch.no_grad()
    def imprint(self, classes: Tensor, directions: Tensor) -> None:
        self.weight[classes, 0] = directions  # the other centres stay free for what the mean does not fit

    def cosines_to(self, directions: Tensor, weight: Tensor) -> Tensor:
        to_centers = F.linear(directions, F.normalize(weight.flatten(0, 1)))
        return to_centers.unflatten(1, weight.shape[:2]).max(2).values


@HEADS.register_module()
class HardNegativeArcFace(ArcFace):
    """ArcFace that also takes `m2` radians off the angles of the `topk` nearest other classes."""

    def __init__(self, m2: Angle = 0.2, topk: PositiveInt = 3, guard: bool = False, **common: Any) -> None:
        super().__init__(guard=guard, **common)
        self.m2, self.topk = m2, min(topk, len(self.weight) - 1)

    def with_margin(self, cosines: Tensor, labels: Tensor) -> Tensor:
        classes, labeled = label_columns(labels)
        rivals = cosines.detach().scatter(1, classes, -torch.inf).topk(self.topk).indices
        nearest = cosines.gather(1, rivals)
        raised = add_angle(nearest, -self.m2).where(labeled, nearest)
        return super().with_margin(cosines, labels).scatter_(1, rivals, raised)


@HEADS.register_module()
class SVSoftmax(NormSoftmax):
    """Raises the classes that beat the label once its margin is applied (SV- or MV-softmax, Wang et al. 2020).

    Args:
        form: the label's margin is ArcFace's, unguarded ("arc"), or CosFace's ("am").
        t: such a class's cosine c becomes (1 + t)·c + t.
    """

    def __init__(
        self,
        form: Literal["arc", "am"] = "arc",
        s: Positive = 32.0,
        m: Angle = 0.35,
        t: NonNegative = 0.2,
        **common: Any,
    ) -> None:
        super().__init__(s=s, **common)
        self.form, self.m, self.t = form, m, t

    def target_cosine(self, cosine: Tensor, classes: Tensor) -> Tensor:
        return add_angle(cosine, self.m) if self.form == "arc" else cosine - self.m

    def with_margin(self, cosines: Tensor, labels: Tensor) -> Tensor:
        classes, labeled = label_columns(labels)
        cosines = super().with_margin(cosines, labels)
        to_beat = cosines.detach().gather(1, classes).where(labeled, torch.inf)
        return torch.where(cosines > to_beat, (1 + self.t) * cosines + self.t, cosines)


@HEADS.register_module()
class SineMargin(NormSoftmax):
    """An angular margin that falls from `offset` + `m` for a perfect sample to `offset` at a right angle."""

    def __init__(self, m: Angle = 0.5, offset: Angle = 0.3, **common: Any) -> None:
        super().__init__(**common)
        self.m, self.offset = m, offset

    def target_cosine(self, cosine: Tensor, classes: Tensor) -> Tensor:
        return add_angle(cosine, self.m * (1 - sine_of(cosine.clamp_min(0))) + self.offset)
