"""Labels as Python holds them, turned into the texts of a list."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ssl_toolbox.core.arrays import as_array, is_missing
from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.label_sets import refuse_marks
from ssl_toolbox.data.tables.rows import join_labels, split_labels


class Labels(NamedTuple):
    """A value for each row, as `plain` gives it.

    Attributes:
        classes: for each row, the names that its numbers or columns stand for, if they are known.
        is_matrix: the rows must be marks of 0 and 1, and cannot be lists of classes.
    """

    values: list[Any]
    classes: Sequence[Sequence[str] | None] | None = None
    is_matrix: bool = False


def plain(label: Any) -> Any:
    """In Python's own types: None for a gap, an int for a whole number, and a list for several."""
    if isinstance(label, Tensor | np.ndarray | np.generic):
        label = as_array(label).tolist()
    if isinstance(label, list | tuple | Set):
        return [plain(each) for each in label]
    if label is None or (not isinstance(label, str | int) and is_missing(label)):
        return None
    return int(label) if isinstance(label, float) and label.is_integer() else label


def class_label_names(feature: Any) -> list[str] | None:
    """Those of a Hugging Face ClassLabel, or of a list of them."""
    feature = getattr(feature, "feature", feature)
    return list(feature.names) if hasattr(feature, "int2str") else None


def labels_in(labels: Any, what: str) -> Labels:
    """From a sequence, an array, a Series, a frame with a column for each class, or a Hugging Face column."""
    if isinstance(labels, str | Mapping) or not isinstance(labels, Iterable) or getattr(labels, "ndim", 1) == 0:
        raise DataError(f"the labels of {what} are a {type(labels).__name__}. Give one for each input, in order.")
    is_matrix = len(getattr(labels, "shape", ())) == 2
    values = [plain(each) for each in (as_array(labels).tolist() if is_matrix else labels)]
    if is_matrix and hasattr(labels, "columns"):
        return Labels(values, [[str(column) for column in labels.columns]] * len(values), True)
    names = class_label_names(getattr(labels, "features", None))
    return Labels(values, [names] * len(values) if names else None, is_matrix)


def label_texts(labels: Labels, multi_label: bool, what: str) -> list[str]:
    """Empty where there is no label."""
    values, classes = labels.values, labels.classes or [None] * len(labels.values)
    is_one_hot = labels.is_matrix and labels.classes and len(values[0]) > 1 and all(row.count(1) < 2 for row in values)
    if is_one_hot or (multi_label and (labels.is_matrix or _are_marks(labels))):
        texts = _marked_texts(values, classes, what)
        return texts if multi_label else ["".join(split_labels(text)) for text in texts]
    if labels.is_matrix:
        classes = [None] * len(values)  # a lone column's name is no class
    return [
        label_text(value, multi_label, f"row {row} of {what}", names)
        for row, (value, names) in enumerate(zip(values, classes, strict=True))
    ]


def label_text(label: Any, multi_label: bool, place: str, classes: Sequence[str] | None = None) -> str:
    """Of one value as `plain` gives it."""
    if not isinstance(label, list):
        return _name(label, classes, place)
    if not multi_label and len(label) != 1:
        raise DataError(
            f"{place} has the labels [{first_few(label)}], but a label is one name or number. "
            "For multi-label data, use `multi_label`."
        )
    names = [_name(each, classes, place) for each in label]
    if not multi_label or (names and not any(names)):
        return names[0]
    refuse_marks([str(each) for each in label], place)
    return _joined(names, place)


def _name(label: Any, classes: Sequence[str] | None, place: str) -> str:
    if not isinstance(label, str | int | float | None):
        raise DataError(f"{place} has the label {label!r}, but a label is a name or a number.")
    if is_missing(label):
        return ""
    if classes is None or not isinstance(label, int):
        return str(label)
    if label not in range(len(classes)):
        raise DataError(f"{place} has the label {label}, but there are {len(classes)} classes, numbered from 0.")
    return classes[label]


def _joined(names: Sequence[str], place: str) -> str:
    for name in names:
        if split_labels(name) != [name.strip()]:
            raise DataError(f"{place} has '{name}' among its labels. A class is not empty or 'none', and has no ';'.")
    text = join_labels(names)
    # In a list without any ';', commas and spaces would separate.
    return f"{text};" if ";" not in text and re.search(r"[,\s]", text) else text


def _are_marks(labels: Labels) -> bool:
    """Whether lists are 0 or 1 for each class, and not the numbers of classes."""
    rows = [row for row in labels.values if isinstance(row, list)]
    widths = {len(row) for row in rows} | {len(names) for names in labels.classes or () if names}
    return len(widths) == 1 and widths.pop() > 1 and all(mark in (0, 1, -1, None) for row in rows for mark in row)


def _marked_texts(rows: list[Any], classes: Sequence[Sequence[str] | None], what: str) -> list[str]:
    texts = []
    for row, (marks, names) in enumerate(zip(rows, classes, strict=True)):
        place = f"row {row} of {what}"
        marks = marks if isinstance(marks, list) else [marks]
        if all(map(is_missing, marks)):
            texts.append("")
            continue
        if len(marks) != len(names or marks) or any(mark not in (0, 1) for mark in marks):
            raise DataError(
                f"{place} is [{first_few(marks)}]. Give 0 or 1 for every class, or -1 or NaN throughout for no label."
            )
        names = names or [str(column) for column in range(len(marks))]
        present = [name for name, mark in zip(names, marks, strict=True) if mark]
        texts.append(_joined(present, place))
    return texts
