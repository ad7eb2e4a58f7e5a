"""A margin head for millions of classes."""

import math
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.config.bounds import PositiveInt, Spec
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.sharding import Sharded, own_rows
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import HEADS
from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.models.heads.basic import NormSoftmax

_BLOCK = 4096  # centres are drawn in blocks with seeds of their own, so that the number of ranks does not matter
_LEFT_OUT = -1e4  # a logit that adds nothing to a softmax; minus infinity would give NaN gradients
_NAMED, _POSITIVE = 2.0, 4.0  # above every random priority


@HEADS.register_module()
class PartialFC(NormSoftmax, Sharded):
    """Shards a margin head's centres over the ranks, and scores a sample of them (An et al. 2022, arXiv 2203.15565).

    In training, each rank scores the samples of all ranks against some of its centres, and they exchange two numbers a
    sample. The answer is then `Output`'s two columns and `rivals`. At any other time it is the plain head's.

    Args:
        margin: the plain head: NormSoftmax, ArcFace, CosFace, SineMargin or SubCenterArcFace.
        rate: the share of its centres that a rank scores in a step. The batch's own classes are always among them.
        filter: another class whose cosine exceeds this is taken for the same person, and its cosine counts as 0.
    """

    gives_all_logits = False

    def __init__(
        self,
        in_features: PositiveInt,
        num_classes: PositiveInt,
        margin: Spec = "ArcFace",
        rate: Annotated[float, Field(gt=0, le=1)] = 0.1,
        filter: Annotated[float, Field(gt=0, lt=1)] | None = None,
    ) -> None:
        plain = HEADS.build(margin, "margin", in_features=in_features, num_classes=1)
        if not _moves_only_the_target(plain):
            remedy = "Use NormSoftmax, ArcFace, CosFace, SineMargin or SubCenterArcFace."
            raise ConfigError(f"{type(plain).__name__} needs every class's logit or state. {remedy}", "margin")
        super().__init__(in_features, 1, plain.s)
        self.rows, self.rate, self.filter = own_rows(num_classes), rate, filter
        self.weight = nn.Parameter(torch.empty(self.rows.stop - self.rows.start, *plain.weight.shape[1:]))
        self.shards, self.margin, self._named = {"weight": self.rows}, plain, list[Tensor]()
        del plain.weight
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        seed, (start, stop, total) = int(torch.randint(2**62, ())), self.rows
        for first in range(start - start % _BLOCK, stop, _BLOCK):
            shape = (min(_BLOCK, total - first), *self.weight.shape[1:])
            own = torch.randn(shape, generator=generator_for(seed, first))[max(0, start - first) : stop - first]
            self.weight[max(0, first - start) :][: len(own)] = 0.01 * own

    @torch.no_grad()
    def imprint(self, classes: Tensor, directions: Tensor) -> None:
        is_own = (classes >= self.rows.start) & (classes < self.rows.stop)
        type(self.margin).imprint(self, classes[is_own] - self.rows.start, directions[is_own])

    def include(self, classes: Tensor) -> None:
        """The next training pass prefers these classes, one for each of its rows or `NO_LABEL`, to random ones."""
        self._named = [classes]

    def cosines_to(self, directions: Tensor, weight: Tensor) -> Tensor:
        return self.margin.cosines_to(directions, weight)

    def target_cosine(self, cosine: Tensor, classes: Tensor) -> Tensor:
        return self.margin.target_cosine(cosine, classes)

    def forward(self, features: Tensor, labels: Tensor | None = None) -> Any:
        if self.training and labels is not None:
            return self._against_a_sample(F.normalize(features), labels)
        return super().forward(features, labels) if len(self.weight) == self.rows.total else features[:, :0]

    def _against_a_sample(self, directions: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        directions, labels = collectives.gather_with_gradient(directions), collectives.gather(labels)
        chosen, is_scored = self._choose(labels)
        centres = self.weight if self.rate == 1 else self.weight.index_select(0, chosen)
        cosines, classes = self.cosines_to(directions, centres).clamp(-1, 1), chosen + self.rows.start

        is_target = labels[:, None] == classes
        is_own, column = is_target.max(1, keepdim=True)
        target = self.s * self.target_cosine(cosines.gather(1, column), labels[:, None]) * is_own
        if self.filter is not None:
            cosines = cosines.masked_fill(cosines > self.filter, 0)
        others = (self.s * cosines).masked_fill_(is_target | ~is_scored, _LEFT_OUT)
        best, rival = others.detach().max(1)

        sums = _for_own_rows(collectives.gather_with_gradient(torch.cat([target, others.logsumexp(1, True)], 1)))
        rivals = _for_own_rows(collectives.gather(classes[rival].where(best > _LEFT_OUT, NO_LABEL)))
        winners = _for_own_rows(collectives.gather(best)).argmax(0, keepdim=True)
        return torch.stack([sums[..., 0].sum(0), sums[..., 1].logsumexp(0)], 1), rivals.gather(0, winners)[0]

    def _choose(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Positions among this rank's centres, and which of them count.

        There is room for a batch of different classes: counting them would make the host wait for the device.
        """
        count, device, named = len(self.weight), labels.device, [collectives.gather(each) for each in self._named]
        self._named = []
        if self.rate == 1:
            return torch.arange(count, device=device), torch.ones(count, dtype=torch.bool, device=device)
        priorities = torch.rand(count + 1, device=device)  # the last stands for the other ranks' classes
        for classes, priority in [*((each, _NAMED) for each in named), (labels, _POSITIVE)]:
            positions = classes - self.rows.start
            positions = positions.where((positions >= 0) & (positions < count), count)
            priorities[positions] = priorities[positions] % 1 + priority
        wanted = math.floor(self.rate * count + 1e-9)
        top, chosen = priorities[:count].topk(min(count, max(wanted, len(labels))))
        return chosen, (top >= _POSITIVE) | (torch.arange(len(top), device=device) < wanted)


def _for_own_rows(gathered: Tensor) -> Tensor:
    """From every rank's values for the rows of all ranks, those for this rank's rows: by rank, then by row."""
    ranks = collectives.world_size()
    return gathered.unflatten(0, (ranks, ranks, -1))[:, collectives.rank()]


def _moves_only_the_target(head: nn.Module) -> bool:
    usual = (
        getattr(type(head), name, None) is getattr(NormSoftmax, name) for name in ("forward", "cosines", "with_margin")
    )
    return all(usual) and list(head.state_dict()) == ["weight"]
