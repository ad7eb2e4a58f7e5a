"""Cross-validation groups: near-duplicates and the user's groups, whose samples are left out together."""

from torch import Tensor


def groups_per_class(labels: Tensor, cv_groups: Tensor, num_classes: int) -> Tensor:
    return ((cv_groups * num_classes + labels).unique() % num_classes).bincount(minlength=num_classes)


def cluster_weights(duplicate_of: Tensor) -> Tensor:
    """Weights under which a burst of near-duplicates counts as one sample."""
    numbers, sizes = duplicate_of.unique(return_inverse=True, return_counts=True)[1:]
    return 1 / sizes[numbers]
