"""Arrays and labels as people hold them in Python."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_array(values: Any) -> np.ndarray:
    """By position, whatever index a data frame has, and wherever a tensor lies."""
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        return np.stack([as_array(each) for each in values])
    return np.asarray(values)


def is_missing(label: Any) -> bool:
    """Whether a value stands for no label: None, NaN, pandas' NA, -1 or empty text."""
    return label is None or (label == label) is not True or label in (-1, "-1", "")
