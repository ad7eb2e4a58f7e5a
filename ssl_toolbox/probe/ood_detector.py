"""The out-of-distribution (OOD) score, of a collection's own samples and of new ones alike."""

from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.probe.cv_groups import classes_in_turn

UNKNOWN = 0.5
"""The score above which a sample is unknown."""
_NEIGHBORS, _CHUNK_ROWS = 3, 1024
_FEWEST_REFERENCES, _REFERENCES_PER_CLASS, _MOST_SAMPLES = 512, 8, 4096
_SPREADS = 1.6  # how far a class reaches beyond its usual distance
_PRESUMED_TYPICAL = 8  # imagined samples of each class, with the spread of all
_MOST_REJECTED = 0.02
_HANDICAP = 1.0  # spreads. An earlier layer also finds an in-distribution thing odd in an unusual light


class OODDetector(nn.Module):
    """From 0 to 1, by the cosine distance to the nearest stored samples (Sun et al., 2022, arXiv 2204.06507).

    A sample is unknown if at some layer it is out of every class's reach, or if its neighbours are remote from the
    labels. Features are not centred, as their mean is what OOD samples lack.

    Attributes:
        reach: the unit of the distances to each reference, at each layer.
        usual: the log distance of an in-distribution sample in that unit, by its nearest reference and layer.
        scale: the oddness of a typical sample, and how much more makes one unknown.
        remoteness: that of each reference.
        rows: the references' among the samples, if it has just been `fitted`.
    """

    references: Tensor
    usual: Tensor
    spread: Tensor
    scale: Tensor
    reach: Tensor
    remoteness: Tensor
    rows: Tensor

    def __init__(self, widths: Sequence[int], **buffers: Tensor) -> None:
        super().__init__()
        count = len(buffers["references"])
        self.widths, self.neighbors = list(widths), max(1, min(_NEIGHBORS, count // 8))
        neutral = dict(usual=torch.zeros(count, len(widths)), reach=torch.ones(count, len(widths)))
        for name, values in (neutral | dict(remoteness=torch.full((count,), -100)) | buffers).items():
            self.register_buffer(name, values.float())

    @classmethod
    def fitted(
        cls, vectors: Tensor, widths: Sequence[int], classes: Tensor, groups: Tensor, remoteness: Tensor | None = None
    ) -> Self:
        """Each sample is measured as a new one would be: without the others of its group."""
        remoteness = torch.zeros(len(vectors)) if remoteness is None else remoteness
        known, remote = (remoteness <= 1).nonzero()[:, 0], (remoteness > 1).nonzero()[:, 0]
        sample = known[classes_in_turn(classes[known], groups[known])[:_MOST_SAMPLES]]
        count = min(len(sample), max(_FEWEST_REFERENCES, _REFERENCES_PER_CLASS * len(classes.unique())))
        remote = remote[
            classes_in_turn(0 * remote, groups[remote])[: min(count, 2 * len(remote) * count // len(known))]
        ]
        chosen = torch.cat([sample[:count], remote])
        units = dict(spread=torch.ones(len(widths)), scale=torch.tensor([0, _SPREADS]), remoteness=remoteness[chosen])
        self = cls(widths, references=_unit_layers(vectors[chosen], widths).half(), **units)
        self.rows = chosen

        def measured(rows: Tensor, own_class: bool) -> Tensor:
            barred = (groups[rows, None] == groups[chosen]) | (self.remoteness > 1)
            barred |= own_class & (classes[rows, None] != classes[chosen])
            nearest = self._nearest(self._distances(vectors[rows]).masked_fill_(barred[:, None], torch.inf))[0]
            return nearest.nan_to_num(posinf=torch.nan).nanmean(2).clamp_min(1e-4).log()

        sample = sample[: 2 * count]
        distances = torch.cat([measured(rows, True) for rows in sample.split(_CHUNK_ROWS)])
        if (found := distances[:, 0].isfinite()).any():
            reach, self.spread = _reach_of_classes(distances[found], classes[sample][found], int(classes.max()) + 1)
            self.reach = (reach[classes[chosen]] - self.scale[1] * self.spread).exp()
        # With a reference or two a class, the nearest few are further than those of the class alone.
        oddness = self._oddness(measured(sample[:_FEWEST_REFERENCES], False)).nan_to_num(0)
        self.scale[1] = self.scale[1].maximum(oddness.quantile(1 - _MOST_REJECTED, interpolation="higher"))
        return self

    def forward(self, vectors: Tensor, barred: Tensor | None = None) -> Tensor:
        """A typical sample scores 0.02. Columns after its layers are not read, nor references that are `barred`."""
        distances = self._distances(vectors)
        distances = distances if barred is None else distances.masked_fill(barred[:, None], 2)
        nearest, positions = self._nearest(distances)
        oddness = self._oddness(nearest.mean(2).clamp_min(1e-4).log() - self.usual.gather(0, positions[:, :, 0]))
        around = self.remoteness[distances[:, -1].topk(self.neighbors, largest=False).indices]
        around = (around[:, 0] + around.mean(1)) / 2
        return torch.sigmoid(4 * (((oddness - self.scale[0]) / self.scale[1]).maximum(around) - 1))

    def arguments(self) -> dict[str, Any]:
        """Those that build it again, as a checkpoint holds them."""
        return {"widths": self.widths, **dict(self.named_buffers()), "references": self.references.half()}

    def _distances(self, vectors: Tensor) -> Tensor:
        """By sample, layer and reference."""
        layers = (each.split(self.widths, 1) for each in (_unit_layers(vectors, self.widths), self.references))
        return 1 - torch.stack([layer @ references.T for layer, references in zip(*layers, strict=True)], 1)

    def _nearest(self, distances: Tensor) -> tuple[Tensor, Tensor]:
        return (distances / self.reach.T).topk(self.neighbors, largest=False)

    def _oddness(self, log_distances: Tensor) -> Tensor:
        handicaps = self.spread.new_tensor([_HANDICAP] * (len(self.widths) - 1) + [0])
        return (log_distances / self.spread - handicaps).amax(1)


def _reach_of_classes(distances: Tensor, classes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The log distance that few of each class's samples exceed at each layer, and the spread within all classes."""

    def sums(values: Tensor) -> Tensor:
        return torch.zeros(count, values.shape[1]).index_add_(0, classes, values)

    sizes = classes.bincount(minlength=count)[:, None]
    usual = (sums(distances) + distances.mean(0)) / (sizes + 1)
    squares = 2 * (distances - usual[classes]).clamp_min(0).square()  # only the upper half of the spread matters
    spread = squares.mean(0).sqrt().clamp_min(0.05)
    own = ((sums(squares) + _PRESUMED_TYPICAL * spread.square()) / (sizes + _PRESUMED_TYPICAL)).sqrt().clamp_min(0.05)
    # A small class may reach further than it has shown.
    return usual + _SPREADS * own * (1 + 3 / (sizes + 3)), spread


def _unit_layers(vectors: Tensor, widths: Sequence[int]) -> Tensor:
    return torch.cat([F.normalize(layer) for layer in vectors[:, : sum(widths)].float().split(list(widths), 1)], 1)
