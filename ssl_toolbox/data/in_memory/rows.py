"""Pairs, data frames and data sets, as rows of an input and a label."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from ssl_toolbox.core.errors import DataError, UserError
from ssl_toolbox.data.in_memory.columns import check_lined_up, frame_columns, is_frame, refuse_labels_among, roles_in
from ssl_toolbox.data.in_memory.data_sets import entries_of
from ssl_toolbox.data.in_memory.labels import Labels, class_label_names, label_texts, labels_in, plain
from ssl_toolbox.data.in_memory.naming import labels_of_entries
from ssl_toolbox.data.tables.columns import ListOptions


class Rows(NamedTuple):
    """`extras` are the columns "annotator", "group" and "split", where there are any."""

    inputs: Any
    labels: list[str]
    extras: dict[str, list[Any]]


def read_rows(name: str, value: Any, options: ListOptions, keep: Callable[[int, Any], Any]) -> Rows:
    """Reads the data called `name` in one pass. `keep(position, input)` gives what to hold of each input."""
    what, labels, columns, extras = f"the {name} data", None, dict[Any, list[Any]](), dict[str, list[Any]]()
    if isinstance(value, tuple) and len(value) == 2 and not _is_one_image(value[0]):
        check_lined_up(*value, what)
        value, labels = value[0], labels_in(value[1], what)
    elif name != "unlabeled" and isinstance(value, np.ndarray | Tensor):
        raise UserError(f"{what} must be a path, a pair (inputs, labels), a data frame or a data set of such pairs.")
    if is_frame(frame := value):
        value, columns = frame_columns(frame, what)
    if getattr(value, "ndim", None) == 2:
        if is_frame(frame) and labels is None and name != "unlabeled":
            raise DataError(f"{what} is a frame of numbers. Give a pair (features, labels).")
        inputs, labels = value, labels or Labels([None] * len(value))
        if is_frame(frame):
            refuse_labels_among(frame, value, labels.values, what)
    else:
        entries = [entry._replace(input=keep(n, entry.input)) for n, entry in enumerate(entries_of(value, what))]
        inputs, chosen = [entry.input for entry in entries], list[Any]()
        names = dict.fromkeys(column for entry in entries for column in entry.fields)
        if columns := columns or {column: [entry.fields.get(column) for entry in entries] for column in names}:
            typed = [column for column in columns if class_label_names(entries[0].part.features.get(column))]
            wanted = "none" if labels or name == "unlabeled" else options.label_column
            wanted = str(typed[0]) if not wanted and len(typed) == 1 and "label" not in columns else wanted
            chosen, extras = roles_in(inputs, columns, replace(options, label_column=wanted), what)
        if len(chosen) > 1:
            marks = [plain(row) for row in zip(*(columns[column] for column in chosen), strict=True)]
            labels = Labels(marks, [list(map(str, chosen))] * len(marks), is_matrix=True)
        for row, entry in enumerate(entries):
            entry.part.column = chosen[0] if len(chosen) == 1 else None
            entries[row] = entry._replace(label=plain(columns[chosen[0]][row] if len(chosen) == 1 else entry.label))
        if labels is None or len(labels.values) == len(entries):
            labels = labels_of_entries(entries, labels, value, what)
    if len(inputs) != len(labels.values):
        raise DataError(f"{what} has {len(inputs)} inputs but {len(labels.values)} labels.")
    if not len(inputs):
        raise DataError(f"{what} is empty.")
    return Rows(inputs, label_texts(labels, options.multi_label, what), extras)


def each_input(value: Any, are_images: bool) -> Iterator[Any]:
    """The inputs alone, of whatever `read_rows` takes without a pair; or the one file or PIL image."""
    what = "the data to predict"
    shape = value.shape if are_images and isinstance(value, np.ndarray | Tensor) else ()
    if len(shape) == 3 and shape[0 if isinstance(value, Tensor) else 2] == 3:
        raise DataError(f"{what} has the shape {tuple(shape)} of one colour image. Give a list of images.")
    if _is_one_image(value):
        value = [value]
    elif is_frame(value):
        value, _ = frame_columns(value, what)
    return (entry.input for entry in entries_of(value, what))


def _is_one_image(value: Any) -> bool:
    return isinstance(value, str | Path | Image.Image)
