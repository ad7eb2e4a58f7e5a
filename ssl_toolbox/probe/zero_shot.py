"""How far to trust zero-shot predictions from class names, while there are few labels."""

import torch
from torch import Tensor

_PRESUMED_FOR_NAMES, _PRESUMED_FOR_LABELS = 3.0, 1.0  # imagined answers that each source explained
_ROUNDS = 30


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
