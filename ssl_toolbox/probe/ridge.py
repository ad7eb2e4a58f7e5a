"""Least-squares classification, which gives every label's cross-validated scores without refitting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

_CHUNK_ROWS = 1024  # which stay in the processor's cache
_SHORTLIST = 10
_BIAS_VARIANCE = 0.5
_SCALES, _MOST_RESTORED = (0.3, 100.0), 0.5


@dataclass(frozen=True)
class Examples:
    """Labelled samples. Those that share a number in `cv_groups` are left out together."""

    points: Tensor
    labels: Tensor
    weights: Tensor
    cv_groups: Tensor
    num_classes: int

    @cached_property
    def sums(self) -> tuple[Tensor, Tensor]:
        """The weighted products of the inputs with themselves and with the one-hot labels."""
        width = self.points.shape[1] + 1
        gram, class_sums = torch.zeros(width, width).double(), torch.zeros(self.num_classes, width)
        for part in torch.arange(len(self.labels)).split(_CHUNK_ROWS):
            inputs = F.pad(self.points[part], (0, 1), value=1.0)
            weighted = inputs * self.weights[part, None]
            gram += weighted.T @ inputs
            class_sums.index_add_(0, self.labels[part], weighted)
        return gram, class_sums.T

    @cached_property
    def by_group(self) -> list[Tensor]:
        """The positions, as matrices with a row for each group of one size."""
        numbers, sizes = self.cv_groups.unique(return_inverse=True, return_counts=True)[1:]
        order = (sizes[numbers] * len(sizes) + numbers).argsort(stable=True)
        kinds, counts = sizes.unique(return_counts=True)
        parts = zip(order.split((kinds * counts).tolist()), kinds.tolist(), strict=True)
        matrices = [positions.view(-1, size) for positions, size in parts]
        return [chunk for matrix in matrices for chunk in matrix.split(max(1, _CHUNK_ROWS // matrix.shape[1]))]


class Shortlist(NamedTuple):
    """For each sample, its given class and then the strongest others.

    `scores` has one more column than `classes`, with the mean score of the classes that are not listed.
    """

    classes: Tensor
    scores: Tensor

    @classmethod
    def of(cls, every: Tensor, labels: Tensor) -> Self:
        count = every.shape[1]
        chunks = zip(every.split(_CHUNK_ROWS), labels[:, None].split(_CHUNK_ROWS), strict=True)
        given_first = (scores.scatter(1, given, torch.inf) for scores, given in chunks)
        classes = torch.cat([scores.topk(min(_SHORTLIST, count)).indices for scores in given_first])
        listed = every.gather(1, classes)
        rest = (every.sum(1) - listed.sum(1)) / max(1, count - _SHORTLIST)
        return cls(classes, torch.cat([listed, rest[:, None]], 1))

    @property
    def labels(self) -> Tensor:
        return self.classes[:, 0]

    @property
    def predictions(self) -> Tensor:
        return self.classes.gather(1, self.best())[:, 0]

    def best(self, sharpness: float = 1.0, offsets: Tensor | None = None, count: int = 1) -> Tensor:
        """The columns of the best classes. The given one stands first, and must not win a tie for that."""
        logits = self.scores[:, :-1].clone() if offsets is None else self.logits(sharpness, offsets)[:, :-1]
        logits[:, 0] -= 1e-5
        return logits.topk(count).indices

    def at(self, positions: Tensor) -> "Shortlist":
        return Shortlist(self.classes[positions], self.scores[positions])

    def logits(self, sharpness: float, offsets: Tensor) -> Tensor:
        """Of the listed classes, and in a last column of all the others together."""
        unlisted = torch.tensor(1 - self.classes.shape[1] / len(offsets)).log() + offsets.logsumexp(0)
        logits = sharpness * self.scores
        logits[:, :-1] += offsets[self.classes]
        logits[:, -1] += unlisted
        return logits


class Ridge:
    """Regression onto one-hot labels, with a prior variance for each axis. A sample's scores sum to zero.

    The penalty shrinks all scores alike, which changes no answer. They are scaled to fit the labels out of sample.

    Attributes:
        surprise: the cross-validated squared error as a negative log-likelihood, which grows with the labels.
    """

    def __init__(self, examples: Examples, variances: Tensor) -> None:
        self.examples, self.variances = examples, F.pad(variances, (0, 1), value=_BIAS_VARIANCE)
        gram, class_sums = examples.sums
        precision = gram + (1 / self.variances).diag()
        root = torch.linalg.cholesky(precision + 1e-7 * gram.diagonal().diag())  # the sums were rounded
        self._whitening = torch.linalg.solve_triangular(root.float(), torch.eye(len(root)), upper=False).T
        # In whitened coordinates the penalised Gram matrix is the identity.
        self._solution = self._whitening.T @ (class_sums - class_sums.mean(1, keepdim=True))

        self._scores = torch.empty(len(examples.labels), examples.num_classes)
        for positions, scores in self._leave_group_out():
            self._scores[positions] = scores
        self._own = self._scores.gather(1, examples.labels[:, None])[:, 0]
        agreement = float(self._own @ examples.weights)
        energy = float(self._scores.norm(dim=1) ** 2 @ examples.weights)
        self._scale = min(max(agreement / (energy + 1e-12), _SCALES[0]), _SCALES[1])
        of_targets = float(examples.weights.sum()) * (1 - 1 / examples.num_classes)
        error = max(of_targets - 2 * self._scale * agreement + self._scale**2 * energy, 1e-6)
        self.surprise = float(examples.weights.sum()) * math.log(error)

        coefficients = self._scale * self._whitening @ self._solution
        self.weight, self.bias = coefficients[:-1], coefficients[-1]

    @cached_property
    def cv_scores(self) -> Shortlist:
        """Each example's scores under the fit to all other groups.

        Leaving a group out leaves its class lighter than the others, which with a few labels a class would read as
        many more errors than the model makes. So that class's score gets back what it owes to the missing weight.
        """
        examples, share = self.examples, 1 / self.examples.num_classes
        labels, weights = examples.labels, examples.weights
        cells = (examples.cv_groups * examples.num_classes + labels).unique(return_inverse=True)[1]
        missing = cells.bincount(weights)[cells]
        remaining = labels.bincount(weights)[labels] - missing
        of_others = examples.cv_groups.bincount(weights)[examples.cv_groups] - missing  # those are lighter too
        missing = (missing - of_others / (examples.num_classes - 1)).clamp_min(0)
        own = self._own + share
        shrinkage = (1 - own @ weights / weights.sum()).clamp(0, 1)  # a score near 1 owes nothing to the weight
        lost = own.clamp_min(0) * shrinkage * (missing / remaining.clamp_min(1e-6)).clamp_max(_MOST_RESTORED)
        scores = self._scores.scatter_add_(1, labels[:, None], lost.float()[:, None]).mul_(self._scale)
        del self._scores  # a column for every class is too much to keep, or to copy
        return Shortlist.of(scores, labels)

    def _leave_group_out(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Exact, by the Sherman-Morrison-Woodbury identity (as in Pahikkala et al., 2006)."""
        for members in self.examples.by_group:
            points = self.examples.points.index_select(0, members.flatten())
            inputs = torch.addmm(self._whitening[-1], points, self._whitening[:-1]).unflatten(0, members.shape)
            targets, weights = self._targets(members), self.examples.weights[members, None]
            residuals, (size, width) = targets - inputs @ self._solution, inputs.shape[1:]
            if size == 1:
                leverage = inputs.norm(dim=2, keepdim=True) ** 2 * weights
                residuals /= (1 - leverage).clamp_min(1e-4)
            elif size <= width:
                residuals = torch.linalg.solve(torch.eye(size) - inputs @ (inputs * weights).mT, residuals)
            else:
                weighted = (inputs * weights).mT
                residuals += inputs @ torch.linalg.solve(torch.eye(width) - weighted @ inputs, weighted @ residuals)
            yield members.flatten(), (targets - residuals).flatten(0, 1)

    def _targets(self, positions: Tensor) -> Tensor:
        count, labels = self.examples.num_classes, self.examples.labels[positions]
        return torch.zeros(*labels.shape, count).scatter_(-1, labels[..., None], 1).sub_(1 / count)


def usual_sharpness(num_classes: int) -> float:
    """The factor that turns regression scores into logits. They have much the same scale on any data."""
    return 3.6 + 2.8 * math.log(num_classes)


def balanced(labels: Tensor, weights: Tensor) -> Tensor:
    """`weights` with the same total, under which all classes weigh the same."""
    scaled = weights / labels.bincount(weights).float().clamp_min(1e-6)[labels]
    return scaled * (weights.sum() / scaled.sum())
