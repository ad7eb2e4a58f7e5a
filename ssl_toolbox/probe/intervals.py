"""95% intervals for the mean recall over classes, when the samples of a group are not independent."""

import math

import torch
from torch import Tensor

_Z = 1.96


def mean_recall(hits: Tensor, classes: Tensor, cv_groups: Tensor) -> tuple[float, float, float]:
    """The value and its bounds. With one class it is the accuracy.

    The bounds are the wider of Wilson's at the effective sample size and those of each class's own Wilson interval
    combined (Zou and Donner, 2008), which allow for a small class that was all right by luck.
    """
    value, variance, size = _mean_over_classes(hits.double(), classes, cv_groups)
    if variance > 1e-12:
        size = min(size, value * (1 - value) / variance)
    low, high = map(float, wilson(*torch.tensor([value, size], dtype=torch.float64)))

    classes, sizes = classes.unique(return_inverse=True, return_counts=True)[1:]
    recalls = classes.bincount(hits.double()) / sizes
    cells, cell_sizes = (cv_groups * len(sizes) + classes).unique(return_counts=True)
    lows, highs = wilson(recalls, sizes.square() / (cells % len(sizes)).bincount(cell_sizes.double().square()))
    low = min(low, value - float((recalls - lows).norm()) / len(sizes))
    high = max(high, value + float((highs - recalls).norm()) / len(sizes))
    return value, max(0.0, low), min(1.0, high)


def paired_gain(hits: Tensor, other_hits: Tensor, classes: Tensor, cv_groups: Tensor) -> tuple[float, float, float]:
    """How much higher one model's mean recall is than another's on the same samples, and the bounds of that."""
    value, variance, size = _mean_over_classes(hits.double() - other_hits.double(), classes, cv_groups)
    # One imagined disagreement each way (Bonett and Price, 2012), or a few samples that agree would prove equality.
    half = _Z * math.sqrt(variance + 2 / size**2)
    return value, max(-1.0, value - half), min(1.0, value + half)


def wilson(share: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    center = share + _Z**2 / (2 * size)
    half = _Z * (share * (1 - share) / size + _Z**2 / (4 * size**2)).sqrt()
    return (center - half) / (1 + _Z**2 / size), (center + half) / (1 + _Z**2 / size)


def _mean_over_classes(values: Tensor, classes: Tensor, cv_groups: Tensor) -> tuple[float, float, float]:
    """The mean of the class means, its variance with groups as the independent draws, and Kish's sample size."""
    classes, sizes = classes.unique(return_inverse=True, return_counts=True)[1:]
    cv_groups = cv_groups.unique(return_inverse=True)[1]
    weights = 1 / (len(sizes) * sizes[classes].double())
    value = (weights * values).sum()
    variance = cv_groups.bincount(weights * (values - value)).square().sum()
    return float(value.clamp(-1, 1)), float(variance), float(1 / cv_groups.bincount(weights).square().sum())
