"""Checks the arguments of `FeatureClassifier`, and turns them into tensors."""

import itertools
import warnings
import zlib
from collections.abc import Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.arrays import as_array, is_missing
from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.probe.votes import Votes


class InputError(DataError, ValueError):
    """scikit-learn's tools expect a ValueError."""


def as_features(values: Any) -> Tensor:
    """A matrix of floats. Half precision stays so, to save memory."""
    if hasattr(values, "toarray") or getattr(values, "is_sparse", False):
        raise InputError("sparse features are not supported. Make them dense, or reduce them with TruncatedSVD.")
    try:
        array = as_array(values)
        if array.ndim != 2 or not array.size:
            raise ValueError(f"these have the shape {array.shape}. Reshape your data to a row for each sample")
        if array.dtype.kind in "cUS":
            raise ValueError(f"these are {array.dtype}")
        with np.errstate(over="ignore"):  # `check_finite` names the row
            array = np.ascontiguousarray(array, np.float16 if array.dtype == np.float16 else np.float32)
    except (ValueError, TypeError) as error:
        raise InputError(f"the features should be a dense (N, D) array of real numbers: {error}.") from None
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a read-only array is only read
        return torch.from_numpy(array)


def as_thumbnails(values: Any, rows: Sized) -> Tensor:
    pixels = torch.as_tensor(values() if callable(values) else values)
    if pixels.shape != (len(rows), *[pixels.shape[-1] // 2 * 2] * 2):
        raise InputError(f"{len(rows)} rows need as many square thumbnails of an even size, not {tuple(pixels.shape)}.")
    return pixels


def checksum(features: Tensor) -> int:
    return zlib.crc32(features.numpy().data)


def check_finite(features: Tensor) -> None:
    for start in range(0, len(features), CHUNK_ROWS):
        part = features[start : start + CHUNK_ROWS]
        if not torch.stack(part.aminmax()).isfinite().all():
            row = start + int((~part.isfinite().all(1)).nonzero()[0])
            raise InputError(
                f"row {row} of the features has a NaN, an inf or a number beyond float32. "
                "Remove it, or compute it again."
            )


def one_for_each(values: Any, rows: Sized, what: str) -> np.ndarray:
    if isinstance(values, list | tuple):
        array = np.array(values, dtype=object)  # or names and -1 would become all text
    elif hasattr(getattr(values, "dtype", None), "na_value"):
        array = np.asarray(values.astype(object))  # or pandas' whole numbers with gaps would become floats
    else:
        array = as_array(values)
    if array.shape not in ((len(rows),), (len(rows), 1)):
        found = "None" if values is None else f"an array of shape {array.shape}"
        raise InputError(f"{len(rows)} rows need as many {what}, not {found}.")
    return array.ravel()


def as_labels(values: np.ndarray, what: str = "labels") -> tuple[np.ndarray, np.ndarray]:
    """The labels that are there, in their own type, and a mask of their places."""
    if values.dtype.kind in "iuf":
        present = (values != -1) & ~np.isnan(values)
        return values[present], present
    items = [each.item() if isinstance(each, np.generic | Tensor) else each for each in values.tolist()]
    present = np.array([not is_missing(each) for each in items], dtype=bool)
    if values.dtype.kind == "U":
        present &= values != "nan"  # as NumPy spells out a NaN among names
    labels = list(itertools.compress(items, present))
    if len({isinstance(each, str) for each in labels}) > 1:
        raise InputError(f"some {what} are text and some are not. Make them all of one type.")
    return np.array(labels), present


def numbered(values: np.ndarray, more: Any = None) -> tuple[np.ndarray, Tensor]:
    """The distinct labels with any `more`, and the position of each value among them, or `NO_LABEL`."""
    labels, present = as_labels(values)
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise InputError(
            "Unknown label type: they are continuous. Give a class name or a whole number for each sample."
        )
    classes = _distinct(labels, "labels")
    if more is not None:
        classes = np.unique(as_labels(np.array([*classes, *more], dtype=object), "labels and classes")[0])
    return classes, _positions_among(classes, labels, present)


def is_multi_hot(values: Any) -> bool:
    shape = values.shape if hasattr(values, "shape") else np.array(values, dtype=object).shape
    return len(shape) == 2 and shape[1] > 1


def as_multi_hot(values: Any, rows: Sized) -> Tensor:
    """A column of 0 and 1 for each label, with `NO_LABEL` throughout the rows that are wholly missing."""
    array = _table_for(values, rows, "labels")
    marks, present = as_labels(array.ravel())
    if marks.dtype.kind not in "biuf" or not np.isin(marks, (0, 1)).all():
        raise InputError("labels with several columns should be 0 or 1. Give several annotators' labels as `votes`.")
    filled = present.reshape(array.shape)
    if len(partial := np.flatnonzero(filled.any(1) & ~filled.all(1))):
        raise InputError(f"row {partial[0]} of the labels is partly missing. Fill it in, or leave all of it out.")
    return _positions_among(np.array([0, 1]), marks, present).view(array.shape)


def as_votes(votes: Any, voters: Any, rows: Sized, more: Any) -> tuple[np.ndarray, Votes]:
    """The classes that the votes or `more` name, and the votes by those. Without `voters`, each column is one."""
    if isinstance(votes, Votes):  # numbered already
        return more, votes
    array = _table_for(votes, rows, "votes")
    classes, numbers = numbered(array.ravel(), more)
    who = torch.arange(array.shape[1]).expand(array.shape) if voters is None else torch.tensor(as_array(voters))
    if who.shape != array.shape or who.is_floating_point():
        raise InputError(f"the voters should be whole numbers in the votes' shape, {array.shape}.")
    samples, columns = (numbers.view(array.shape) != NO_LABEL).nonzero(as_tuple=True)
    voted = numbers.view(array.shape)[samples, columns]
    return classes, Votes(len(array), samples, voted, who[samples, columns].long().clamp_min(-1))


def _table_for(values: Any, rows: Sized, what: str) -> np.ndarray:
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else as_array(values)
    if array.ndim != 2 or len(array) != len(rows):
        raise InputError(f"{len(rows)} rows need as many rows of {what}, not an array of shape {array.shape}.")
    return array


def group_numbers(values: np.ndarray) -> Tensor:
    """A number for each group, and a negative one for a sample in none."""
    groups, present = as_labels(values, "groups")
    if groups.dtype.kind in "if":
        present[present] = groups >= 0
        groups = groups[groups >= 0]
    return _positions_among(_distinct(groups, "groups"), groups, present)


def as_marks(values: np.ndarray) -> Tensor:
    """True or false for each. A gap is false."""
    marks, present = as_labels(values, "confirmed marks")
    if marks.dtype.kind not in "biuf":
        raise InputError(f"the confirmed marks should be True or False, not {marks.tolist()[0]!r}.")
    present[present] = marks != 0
    return torch.from_numpy(present)


def _distinct(values: np.ndarray, what: str) -> np.ndarray:
    try:
        return np.unique(values)
    except TypeError as error:
        raise InputError(f"the {what} cannot be sorted: {error}. Give names or numbers.") from None


def _positions_among(distinct: np.ndarray, values: np.ndarray, present: np.ndarray) -> Tensor:
    positions = np.full(len(present), NO_LABEL, dtype=np.int64)
    positions[present] = np.searchsorted(distinct, values)
    return torch.from_numpy(positions)
