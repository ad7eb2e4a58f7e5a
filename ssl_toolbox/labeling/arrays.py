"""Features and labels as people hold them in Python."""

import warnings
import zlib
from collections.abc import Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.labeling.space import CHUNK_ROWS


class InputError(DataError, ValueError):
    """scikit-learn's tools expect a ValueError."""


def as_array(values: Any) -> np.ndarray:
    """By position, whatever index a data frame has, and wherever a tensor lies."""
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        return np.stack([as_array(each) for each in values])
    return np.asarray(values)


def as_features(values: Any) -> Tensor:
    """A matrix of floats. Half precision stays so, to save memory."""
    try:
        array = as_array(values)
        if array.ndim != 2 or not array.size or array.dtype.kind in "cUS":
            raise ValueError(f"these are {array.dtype} of shape {array.shape}")
        array = np.ascontiguousarray(array, np.float16 if array.dtype == np.float16 else np.float32)
    except (ValueError, TypeError) as error:
        raise InputError(f"the features should be a dense (N, D) array of real numbers: {error}.") from None
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a read-only array is only read
        return torch.from_numpy(array)


def checksum(features: Tensor) -> int:
    return zlib.crc32(features.numpy().data)


def check_finite(features: Tensor) -> None:
    for start in range(0, len(features), CHUNK_ROWS):
        part = features[start : start + CHUNK_ROWS]
        if not torch.stack(part.aminmax()).isfinite().all():
            row = start + int((~part.isfinite().all(1)).nonzero()[0])
            raise InputError(f"row {row} of the features has a NaN or an inf. Remove it, or compute it again.")


def one_for_each(values: Any, rows: Sized, what: str) -> np.ndarray:
    # As objects, or a list of names and -1 would become all text.
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else as_array(values)
    if array.shape not in ((len(rows),), (len(rows), 1)):
        raise InputError(f"{len(rows)} rows need as many {what}, not an array of shape {array.shape}.")
    return array.ravel()


def is_missing(label: Any) -> bool:
    """Whether a value stands for no label: None, NaN, pandas' NA, -1 or empty text."""
    return label is None or (label == label) is not True or label in (-1, "")


def as_labels(values: np.ndarray, negative_is_none: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The labels that are there, in their own type, and a mask of their places."""
    if values.dtype.kind in "iuf":
        present = values >= 0 if negative_is_none else (values != -1) & ~np.isnan(values)
        return values[present], present
    items = [each.item() if isinstance(each, np.generic | Tensor) else each for each in values.tolist()]
    # NumPy spells out a -1 among names.
    present = np.array([not is_missing(each) and not (values.dtype.kind == "U" and each == "-1") for each in items])
    labels = [each for each, there in zip(items, present, strict=True) if there]
    if len({isinstance(each, str) for each in labels}) > 1:
        raise InputError("some labels are text and some are not. Make them all of one type.")
    return np.array(labels), present


def numbered(values: np.ndarray, more: Any = None, negative_is_none: bool = False) -> tuple[np.ndarray, Tensor]:
    """The distinct labels with any `more`, and the position of each value among them, or `NO_LABEL`."""
    labels, present = as_labels(values, negative_is_none)
    if labels.dtype.kind == "f" and (labels % 1 != 0).any():
        raise InputError("the labels are continuous. Give a class name or a whole number for each sample.")
    classes = np.unique(labels if more is None else [*labels.tolist(), *more])
    numbers = np.searchsorted(classes, labels)
    return classes, torch.full((len(values),), NO_LABEL).masked_scatter(torch.tensor(present), torch.tensor(numbers))
