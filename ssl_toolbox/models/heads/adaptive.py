"""Heads whose scale or margins change during training."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import NonNegative, Positive, PositiveInt
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import HEADS
from ssl_toolbox.models.heads.basic import Angle, NormSoftmax, add_angle, label_columns


class _Balanced(NormSoftmax):
    """Tunes `s` or `m`, a buffer, so that the median sample's logit s·cos(θ + m) equals that of all rivals together.

    Every labelled training batch moves it, before the batch's own logits are computed.
    """

    tuned: str
    track_running_stats = True
    """As in BatchNorm, so that a pass which freezes batch statistics freezes this too."""

    def __init__(self, in_features: PositiveInt, num_classes: PositiveInt, s: float, m: float) -> None:
        super().__init__(in_features, num_classes, s)
        self.m: Any = m
        self._initial = vars(self).pop(self.tuned)
        self.register_buffer(self.tuned, torch.tensor(self._initial))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.get_buffer(self.tuned).fill_(self._initial)

    def balance(self, rivals: Tensor, angle: Tensor) -> Tensor:
        """The tuned value, given the rivals' joint logit and the median angle."""
        raise NotImplementedError

    def target_cosine(self, cosine: Tensor, classes: Tensor) -> Tensor:
        return add_angle(cosine, self.m)

    def with_margin(self, cosines: Tensor, labels: Tensor) -> Tensor:
        if self.training and self.track_running_stats:
            self._tune(cosines.detach(), labels)
        return super().with_margin(cosines, labels)

    def _tune(self, cosines: Tensor, labels: Tensor) -> None:
        classes, labeled = label_columns(labels)
        rivals = (self.s * cosines).scatter_(1, classes, -torch.inf).logsumexp(1, keepdim=True)
        angles = cosines.gather(1, classes).acos()
        rivals, angles, counted = collectives.gather(
            torch.cat([rivals.where(labeled, -torch.inf), angles.where(labeled, torch.inf), labeled], dim=1)
        ).T
        count = counted.sum()
        middle = (count.long() - 1).clamp_min(0) // 2
        median = angles.sort().values.gather(0, middle)  # on a GPU, `nanmedian` makes the host wait
        value = self.balance(rivals.logsumexp(0) - count.log(), median.clamp(max=math.pi / 4))
        # A batch without labels, or one that overflowed, changes nothing. An earlier pass may still need the old
        # tensor for its gradient, so it is replaced rather than overwritten.
        setattr(self, self.tuned, value.where(value.isfinite(), self.get_buffer(self.tuned)))


@HEADS.register_module()
class AdaCos(_Balanced):
    """Sets the scale from each batch, starting at √2·ln(classes − 1) (Zhang et al. 2019, arXiv 1905.00292).

    Args:
        m: a fixed angular margin; the paper has none.
        max_s: the scale stays between 1 and this. Unbounded, it is 0 for two classes, and it grows geometrically
            while a rival is nearer than the median angle plus `m`.
    """

    tuned = "s"

    def __init__(
        self,
        in_features: PositiveInt,
        num_classes: PositiveInt,
        m: Annotated[float, Field(ge=0, lt=math.pi / 4)] = 0.0,
        max_s: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 128.0,
    ) -> None:
        initial = math.sqrt(2) * math.log(max(1, num_classes - 1))
        super().__init__(in_features, num_classes, min(max(1.0, initial), max_s), m)
        self.max_s = max_s

    def balance(self, rivals: Tensor, angle: Tensor) -> Tensor:
        return (rivals / (angle + self.m).cos()).clamp(1, self.max_s)


@HEADS.register_module()
class AdaptiveMargin(_Balanced):
    """AdaCos's balance solved for the angular margin at a fixed scale. The margin is negative while rivals are near."""

    tuned = "m"

    def __init__(self, in_features: PositiveInt, num_classes: PositiveInt, s: Positive = 64.0) -> None:
        super().__init__(in_features, num_classes, s, m=0.5)

    def balance(self, rivals: Tensor, angle: Tensor) -> Tensor:
        return (rivals / self.s).clamp(-1, 1).acos() - angle


@HEADS.register_module()
class LearnedMargin(NormSoftmax):
    """Guarded ArcFace with a learnt margin for each class (AdaptiveFace, Liu et al. 2019).

    The margins learn at a tenth of the head's rate, without weight decay.

    Args:
        m: where every margin starts.
        clamp: the least and the greatest margin.
        margin_weight: the loss falls by this times the mean margin. Cross-entropy alone would shrink them all.
    """

    loss_terms = ("margin_reward",)

    def __init__(
        self, m: Angle = 0.5, clamp: tuple[Angle, Angle] = (0.0, 0.8), margin_weight: NonNegative = 50.0, **common: Any
    ) -> None:
        super().__init__(**common)
        if not clamp[0] <= m <= clamp[1]:
            raise ConfigError(f"is {list(clamp)}, but it should enclose the initial margin m={m}.", "clamp")
        self.m, self.clamp, self.margin_weight = m, clamp, margin_weight
        self.margins = nn.Parameter(torch.empty(len(self.weight)))
        self._reset_margins()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._reset_margins()

    def _reset_margins(self) -> None:
        nn.init.constant_(self.margins, self.m)
        vars(self.margins).update(lr_multiplier=0.1, decay_multiplier=0.0)  # here, as a copy loses them

    def target_cosine(self, cosine: Tensor, classes: Tensor) -> Tensor:
        if not self.training:
            return add_angle(cosine, self.margins[classes].clamp(*self.clamp), guard=True)
        with torch.no_grad():  # in place, so that a margin at its bound keeps a gradient and can come back
            self.margins.clamp_(*self.clamp)
        return add_angle(cosine, self.margins[classes], guard=True)
