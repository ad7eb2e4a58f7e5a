"""Self-training: EM for a Gaussian mixture with one shared covariance, which starts at the ridge's answers.

As in Nigam et al. (2000), the unlabelled samples count by their class probabilities. More than a step or two would
follow the clusters where those part from the classes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.probe.ridge import Examples, Ridge, Shortlist, balanced

_FOLDS = 8
_LABEL_WEIGHT, _SHRINKAGE = 4.0, 0.2


class SelfTrained:
    """Has the examples and the attributes of `ridge`. A fold is left out from the start, also of the pseudo-labels.

    Args:
        weights: what each example counts for, before the classes are balanced.
        pool, pool_weights: the unlabelled points, and what each counts for.
        sharpness, offsets: turn the ridge's scores into logits.
    """

    def __init__(
        self, ridge: Ridge, weights: Tensor, pool: Tensor, pool_weights: Tensor, sharpness: float, offsets: Tensor
    ) -> None:
        self.examples = examples = ridge.examples
        self._ridge, self._sharpness, self._offsets = ridge, sharpness, offsets
        self._pool, self._pool_weights = F.pad(pool, (0, 1), value=1.0), pool_weights[:, None]
        self._scatter = pool.T @ (pool * self._pool_weights)
        self._spread = float(torch.addmm(ridge.bias, pool, ridge.weight).std(1).mean())

        coefficients = self._fitted(weights)
        self.weight, self.bias = coefficients[:-1], coefficients[-1]
        folds, scores = _folds(examples), torch.empty(len(weights), examples.num_classes)
        for left_out in folds == folds.unique()[:, None]:
            coefficients = self._fitted(weights * ~left_out)
            scores[left_out] = torch.addmm(coefficients[-1], examples.points[left_out], coefficients[:-1])
        self.cv_scores = Shortlist.of(scores, examples.labels)

    def _fitted(self, weights: Tensor) -> Tensor:
        """A column for each class, which ends in its bias. A class without a label gets no pseudo-labels either."""
        points, labels, count = self.examples.points, self.examples.labels, self.examples.num_classes
        inputs, targets = F.pad(points, (0, 1), value=1.0), F.one_hot(labels, count).float()
        weighted = inputs.T * balanced(labels, weights)
        start = torch.linalg.solve(weighted @ inputs + (1 / self._ridge.variances).diag(), weighted @ targets)
        given = _LABEL_WEIGHT * weights[:, None]
        scatter, sums = self._scatter + points.T @ (points * given), (targets * given).T @ inputs
        absent, coefficients = sums[:, -1] <= 0, self._as_scores(start)
        for offsets in (self._offsets, 0):  # two steps, of which the second has no need of the ridge's offsets
            logits = (self._sharpness * self._pool @ coefficients + offsets).masked_fill(absent, -torch.inf)
            totals = sums + (logits.softmax(1) * self._pool_weights).T @ self._pool
            means = totals[:, :-1] / totals[:, -1:].clamp_min(1e-6)
            within = (scatter - means.T @ totals[:, :-1]) / totals[:, -1].sum()
            within = within.lerp((within.diagonal().mean() + 1e-6) * torch.eye(len(within)), _SHRINKAGE)
            slopes = torch.linalg.solve(within, means.T)
            coefficients = torch.cat([slopes, -(slopes * means.T).sum(0, keepdim=True) / 2])
            coefficients[:, absent] = coefficients[:, ~absent].mean(1, keepdim=True)  # which is never the best
            coefficients = self._as_scores(coefficients)
        return coefficients

    def _as_scores(self, coefficients: Tensor) -> Tensor:
        """On the scale of the ridge's, and like those with a sum of zero."""
        coefficients = coefficients - coefficients.mean(1, keepdim=True)
        return coefficients * (self._spread / (self._pool @ coefficients).std(1).mean().clamp_min(1e-9))


def _folds(examples: Examples) -> Tensor:
    """Whole groups, dealt out class by class, so that no fold takes much of a class."""
    groups = examples.cv_groups.unique(return_inverse=True)[1]
    classes = torch.zeros(int(groups.max()) + 1).long().scatter_reduce(0, groups, examples.labels, "amax")
    return classes.argsort(stable=True).argsort()[groups] % _FOLDS
