"""A saved model's out-of-distribution (OOD) score, for one sample at a time. That of `ood.py` needs a collection."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

REJECTED = 0.035
"""The share of a collection's samples that score above 0.5."""
_LEAST_REJECTED = 0.02  # of the in-distribution ones, however many OOD samples the collection holds
_NEIGHBORS, _CHUNK_ROWS = 3, 1024
_FEWEST_REFERENCES, _REFERENCES_PER_CLASS, _MOST_REFERENCES = 512, 8, 4096
_FURTHEST = 3.0  # spreads. A class of one sample is as far as the other classes
_HANDICAP = 1.0  # spreads. An earlier layer also finds an in-distribution thing odd in an unusual light


class OODDetector(nn.Module):
    """From 0 to 1, by the cosine distance to the nearest in-distribution samples (Sun et al., 2022, arXiv 2204.06507).

    The layer at which a sample is oddest decides. Features are not centred, as their mean is what OOD samples lack.
    """

    references: Tensor
    usual: Tensor
    spread: Tensor
    scale: Tensor

    def __init__(self, widths: Sequence[int], references: Tensor, usual: Tensor, spread: Tensor, scale: Tensor) -> None:
        """`usual` is the log distance of an in-distribution sample, for each nearest reference and each layer."""
        super().__init__()
        self.widths = list(widths)
        for name, values in dict(references=references, usual=usual, spread=spread, scale=scale).items():
            self.register_buffer(name, values.float())

    @classmethod
    def fitted(
        cls,
        vectors: Tensor,
        widths: Sequence[int],
        classes: Tensor,
        cv_groups: Tensor,
        in_distribution: Tensor | None = None,
    ) -> Self:
        """Each sample is scored as a new one would be: without the others of its group.

        Those that are not `in_distribution` vouch for nothing. They count towards the share that is rejected, as the
        oddest images of the classes are among them.
        """
        vectors = _unit_layers(vectors, widths)
        known = torch.arange(len(vectors)) if in_distribution is None else in_distribution.nonzero()[:, 0]
        chosen = known[_references(classes[known], cv_groups[known])]
        score = cls(widths, vectors[chosen].half(), *torch.zeros(3))
        parts = zip(vectors.split(_CHUNK_ROWS), cv_groups.split(_CHUNK_ROWS), strict=True)
        found = [score._log_distances(part, own[:, None] == cv_groups[chosen]) for part, own in parts]
        distances, nearest = (torch.cat(each) for each in zip(*found, strict=True))
        low, high = distances[known].quantile(torch.tensor([0.16, 0.84]), 0)
        score.spread = ((high - low) / 2).clamp_min(0.05)
        score.usual = _usual_distances(distances[known], classes[known], classes[chosen], score.spread)
        oddness = score._oddness(distances, nearest)
        typical, bar = oddness[known].median(), _bar(oddness, REJECTED).minimum(_bar(oddness[known], _LEAST_REJECTED))
        score.scale = torch.stack([typical, (bar - typical).clamp_min(1.0)])
        return score

    def forward(self, vectors: Tensor) -> Tensor:
        """A typical sample scores 0.02. Columns after its layers are not read."""
        oddness = self._oddness(*self._log_distances(_unit_layers(vectors, self.widths)))
        return torch.sigmoid(4 * ((oddness - self.scale[0]) / self.scale[1] - 1))

    def arguments(self) -> dict[str, Any]:
        """Those that build it again, as a checkpoint holds them."""
        return {"widths": self.widths, **dict(self.named_buffers()), "references": self.references.half()}

    def _log_distances(self, vectors: Tensor, barred: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """At each layer, and which reference is nearest there."""
        neighbors, distances, nearest = max(1, min(_NEIGHBORS, self.references.shape[0] // 8)), [], []
        for layer, references in zip(vectors.split(self.widths, 1), self.references.split(self.widths, 1), strict=True):
            cosines = layer @ references.T
            closest = (cosines if barred is None else cosines.masked_fill(barred, -1)).topk(neighbors)
            distances.append((1 - closest.values.mean(1)).clamp_min(1e-4).log())
            nearest.append(closest.indices[:, 0])
        return torch.stack(distances, 1), torch.stack(nearest, 1)

    def _oddness(self, distances: Tensor, nearest: Tensor) -> Tensor:
        handicaps = self.spread.new_tensor([_HANDICAP] * (len(self.widths) - 1) + [0])
        return ((distances - self.usual.gather(0, nearest)) / self.spread - handicaps).amax(1)


def _bar(oddness: Tensor, rejected: float) -> Tensor:
    """One more such sample exceeds it with at most that probability, if there are enough."""
    return oddness.kthvalue(min(len(oddness), math.ceil((len(oddness) + 1) * (1 - rejected)))).values


def _usual_distances(distances: Tensor, classes: Tensor, of_references: Tensor, spread: Tensor) -> Tensor:
    """A class reaches further if it is scattered, and is allowed half of that; or all, if it has few references."""
    overall, counts = distances.median(0).values, of_references.bincount()
    usual = overall.repeat(len(of_references), 1)
    for each in of_references.unique():
        further = (distances[classes == each].median(0).values - overall).clamp(-_FURTHEST * spread, _FURTHEST * spread)
        usual[of_references == each] += further * (1 - counts[each] / counts.max() / 2)
    return usual


def _unit_layers(vectors: Tensor, widths: Sequence[int]) -> Tensor:
    return torch.cat([F.normalize(layer) for layer in vectors[:, : sum(widths)].float().split(list(widths), 1)], 1)


def _references(classes: Tensor, cv_groups: Tensor) -> Tensor:
    count = min(_MOST_REFERENCES, max(_FEWEST_REFERENCES, _REFERENCES_PER_CLASS * len(classes.unique())))
    return classes_in_turn(classes, cv_groups)[:count]


def classes_in_turn(classes: Tensor, cv_groups: Tensor) -> Tensor:
    """The positions, shuffled. Classes take turns, so that a rare one comes early, and so do the groups within each."""
    order = torch.randperm(len(cv_groups), generator=torch.Generator().manual_seed(0))
    class_count = int(classes.max()) + 1
    rounds = _turns((cv_groups * class_count + classes)[order])
    turns = _turns(rounds * class_count + classes[order])
    return order[(rounds * len(order) + turns).argsort(stable=True)]


def _turns(values: Tensor) -> Tensor:
    """How many equal values stand before each."""
    ranked, order = values.sort(stable=True)
    return torch.empty_like(order).index_copy(0, order, torch.arange(len(values)) - torch.searchsorted(ranked, ranked))
