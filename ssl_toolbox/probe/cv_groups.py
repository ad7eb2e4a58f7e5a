"""Cross-validation groups: near-duplicates and the user's groups, whose samples are left out together."""

import torch
from torch import Tensor


def groups_per_class(labels: Tensor, cv_groups: Tensor, num_classes: int) -> Tensor:
    return ((cv_groups * num_classes + labels).unique() % num_classes).bincount(minlength=num_classes)


def cluster_weights(duplicate_of: Tensor) -> Tensor:
    """Weights under which a burst of near-duplicates counts as one sample."""
    numbers, sizes = duplicate_of.unique(return_inverse=True, return_counts=True)[1:]
    return 1 / sizes[numbers]


def classes_in_turn(classes: Tensor, cv_groups: Tensor) -> Tensor:
    """The positions, shuffled. Classes take turns, so that a rare one comes early, and so do the groups within each."""
    order = torch.randperm(len(cv_groups), generator=torch.Generator().manual_seed(0))
    class_count = len(classes.bincount())
    rounds = _turns((cv_groups * class_count + classes)[order])
    turns = _turns(rounds * class_count + classes[order])
    return order[(rounds * len(order) + turns).argsort(stable=True)]


def _turns(values: Tensor) -> Tensor:
    """How many equal values stand before each."""
    ranked, order = values.sort(stable=True)
    return torch.empty_like(order).index_copy(0, order, torch.arange(len(values)) - torch.searchsorted(ranked, ranked))
