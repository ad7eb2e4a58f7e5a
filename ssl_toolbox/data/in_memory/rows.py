"""Pairs, data frames and data sets, as rows of an input and a label."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from ssl_toolbox.core.errors import DataError, UserError
from ssl_toolbox.data.in_memory.columns import check_lined_up, frame_inputs, frame_labels, is_frame
from ssl_toolbox.data.in_memory.data_sets import entries_of
from ssl_toolbox.data.in_memory.labels import Labels, label_texts, labels_in
from ssl_toolbox.data.in_memory.naming import labels_of_entries


class Rows(NamedTuple):
    """`extras` are the columns "annotator" and "group", where there are any."""

    inputs: Any
    labels: list[str]
    extras: dict[str, list[Any]]


def read_rows(name: str, value: Any, multi_label: bool, keep: Callable[[int, Any], Any]) -> Rows:
    """Reads the data called `name` in one pass. `keep(position, input)` gives what to hold of each input."""
    what, labels = f"the {name} data", None
    extras: dict[str, list[Any]] = {}
    if isinstance(value, tuple) and len(value) == 2 and not _is_one_image(value[0]):
        check_lined_up(*value, what)
        value, labels = value[0], labels_in(value[1], what)
    elif name != "unlabeled" and isinstance(value, np.ndarray | Tensor):
        raise UserError(f"{what} must be a path, a pair (inputs, labels), a data frame or a data set of such pairs.")
    if is_frame(value):
        frame, (value, extras) = value, frame_inputs(value, what)
        if labels is None and name != "unlabeled":
            labels = frame_labels(frame, multi_label, what)

    if getattr(value, "ndim", None) == 2:
        inputs, labels = value, labels or Labels([None] * len(value))
    else:
        entries = [entry._replace(input=keep(n, entry.input)) for n, entry in enumerate(entries_of(value, what))]
        inputs = [entry.input for entry in entries]
        if labels is None or len(labels.values) == len(entries):
            labels = labels_of_entries(entries, labels, value, what)
        columns = dict.fromkeys(column for entry in entries for column in entry.extras)
        extras |= {column: [entry.extras.get(column) for entry in entries] for column in columns}
    if len(inputs) != len(labels.values):
        raise DataError(f"{what} has {len(inputs)} inputs but {len(labels.values)} labels.")
    if not len(inputs):
        raise DataError(f"{what} is empty.")
    return Rows(inputs, label_texts(labels, multi_label, what), extras)


def each_input(value: Any, are_images: bool) -> Iterator[Any]:
    """The inputs alone, of whatever `read_rows` takes without a pair; or the one file or PIL image."""
    what = "the data to predict"
    shape = value.shape if are_images and isinstance(value, np.ndarray | Tensor) else ()
    if len(shape) == 3 and shape[0 if isinstance(value, Tensor) else 2] == 3:
        raise DataError(f"{what} has the shape {tuple(shape)} of one colour image. Give a list of images.")
    if _is_one_image(value):
        value = [value]
    elif is_frame(value):
        value, _ = frame_inputs(value, what)
    return (entry.input for entry in entries_of(value, what, with_labels=False))


def _is_one_image(value: Any) -> bool:
    return isinstance(value, str | Path | Image.Image)
