"""Units are samples that vouch for each other, so are held out together: near-duplicates and the user's groups."""

from torch import Tensor


def units_per_class(labels: Tensor, units: Tensor, num_classes: int) -> Tensor:
    return ((units * num_classes + labels).unique() % num_classes).bincount(minlength=num_classes)


def copy_weights(duplicate_of: Tensor) -> Tensor:
    """Weights under which a burst of copies counts as one sample."""
    numbers, sizes = duplicate_of.unique(return_inverse=True, return_counts=True)[1:]
    return 1 / sizes[numbers]
