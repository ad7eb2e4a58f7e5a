"""The start of a project, when there are no labels or next to none."""

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.labeling.geometry import Geometry, Mix
from ssl_toolbox.labeling.selection import choose_to_label
from ssl_toolbox.labeling.tuning import SMOOTH_PRIORS

_PRESUMED_FOR_NAMES, _PRESUMED_FOR_LABELS = 3.0, 1.0  # imagined answers that each source explained
_ROUNDS = 30


def diverse_batch(
    geometry: Geometry, labels: Tensor, count: int, skip: Tensor | None = None, mix: Mix | None = None
) -> Tensor:
    """Unlabelled rows that are typical of different regions, the largest regions first."""
    mix = mix or list(geometry.lenses)[:2][-1]  # mostly the deepest features, until labels say otherwise
    scale = SMOOTH_PRIORS[0].variances(geometry.lenses[mix].smoothness).sqrt()
    doubt = (labels == NO_LABEL).float()
    if skip is not None:
        doubt[skip] = 0
    return choose_to_label(
        geometry, geometry.all_points(mix), scale, (labels != NO_LABEL).nonzero()[:, 0], doubt, count
    )


def weight_of_names(by_names: Tensor, by_labels: Tensor) -> float:
    """The share of the class names in the mixture that best explains the answers, by EM.

    Args:
        by_names, by_labels: the probability that each source gave to each answer, without having seen it.
    """
    weight = torch.tensor(0.5)
    for _ in range(_ROUNDS):
        explained = weight * by_names / (weight * by_names + (1 - weight) * by_labels + 1e-3)
        weight = (explained.sum() + _PRESUMED_FOR_NAMES) / (len(explained) + _PRESUMED_FOR_NAMES + _PRESUMED_FOR_LABELS)
    return float(weight)
