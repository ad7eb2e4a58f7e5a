"""Which column holds what, in a data frame or in the records of a data set."""

import logging
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from PIL import Image

from ssl_toolbox.core.arrays import as_array, is_missing
from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.in_memory.labels import Labels, labels_in, plain

logger = logging.getLogger(__name__)

_INPUT_NAMES = (
    *("path", "image_path", "img_path", "file_path", "filepath", "image", "img", "pixel_values"),
    *("file", "file_name", "filename", "image_name", "photo", "picture", "image_id", "paths", "images"),
    *("embedding", "embeddings", "features", "id"),
)
_LABEL_NAMES = ("label", "labels", "class", "classes", "class_name", "category", "target", "tags", "y")
_EXTRA_NAMES = ("annotator", "group")


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns")


def check_lined_up(inputs: Any, labels: Any, what: str) -> None:
    """Refuses two pandas objects whose indexes put one row in two places. A fresh 0, 1, 2… says little."""
    if not all(hasattr(getattr(each, "index", None), "equals") for each in (inputs, labels)):
        return
    first, second = list(inputs.index), list(labels.index)
    if len(first) != len(second) or inputs.index.equals(labels.index):
        return
    one_is_fresh = list(range(len(first))) in (first, second)
    if set(first) == set(second) or (not one_is_fresh and set(first) & set(second)):
        raise DataError(
            f"the inputs and labels of {what} do not line up: their indexes are {first_few(first)} and "
            f"{first_few(second)}. Take both from one frame, or give labels.to_numpy() to pair them by position."
        )


def input_column(record: Mapping[Any, Any], what: str) -> Any:
    """That of the decoded images, or else the one with a usual name, or else the only one."""
    images = [column for column, value in record.items() if isinstance(value, Image.Image)]
    candidates = images or list(record)
    column = _named(candidates, _INPUT_NAMES) if len(candidates) > 1 else candidates[0]
    if column is None:
        raise DataError(f"{what} has the columns {first_few(list(record))}. Call that of the images 'path' or 'image'.")
    return column


def label_column(columns: Sequence[Any], of_classes: Sequence[Any], what: str) -> Any:
    """The one with a usual name, or else the only one of `of_classes`; None if there is nothing but the input."""
    column = _named(columns, _LABEL_NAMES)
    if column is None and len(of_classes) == 1:
        return of_classes[0]
    if column is None and of_classes:
        raise DataError(f"the labels of {what} could be {first_few(of_classes)}. Call their column 'label'.")
    return column


def extra_columns(columns: Sequence[Any]) -> dict[str, Any]:
    return {name: column for name in _EXTRA_NAMES if (column := _named(columns, [name])) is not None}


def frame_inputs(frame: Any, what: str) -> tuple[Any, dict[str, list[Any]]]:
    """Its column of inputs with the extra columns, or the whole of it as a matrix if it holds only numbers."""
    record = _first_record(frame, what)
    if _holds_features(record):
        if (column := _named(list(record), _LABEL_NAMES)) is not None:
            logger.warning("There is a column '%s' among the features of %s. Remove it if it is a label.", column, what)
        return frame.to_numpy(float, na_value=float("nan")) if as_array(frame).dtype == object else as_array(frame), {}
    extras = {name: list(frame[column]) for name, column in extra_columns(list(record)).items()}
    return list(frame[input_column(record, what)]), extras


def frame_labels(frame: Any, multi_label: bool, what: str) -> Labels | None:
    """Its label column, or else its columns of 0 and 1."""
    record = _first_record(frame, what)
    if _holds_features(record):
        raise DataError(f"{what} is a frame of numbers. Give a pair (features, labels).")
    taken = [input_column(record, what), *extra_columns(list(record)).values()]
    others = [column for column in record if column not in taken]
    if _named(others, _LABEL_NAMES) is None:
        marks = [each for each in others if all(is_missing(mark) or mark in (0, 1) for mark in map(plain, frame[each]))]
        unused = [each for each in others if each not in marks]
        if len(marks) > 1 or (marks and multi_label and not unused):
            if unused:
                logger.warning("The columns %s of %s are not used, as they are not 0 and 1.", first_few(unused), what)
            logger.info("The classes of %s are its columns %s.", what, first_few(marks))
            return labels_in(frame[marks], what)
    column = label_column(others, others, what)
    if column is not None and _named([column], _LABEL_NAMES) is None:
        logger.warning("The labels of %s are taken from its column '%s'.", what, column)
    return None if column is None else labels_in(frame[column], what)


def _first_record(frame: Any, what: str) -> dict[Any, Any]:
    if not len(frame) or not len(frame.columns):
        raise DataError(f"{what} is empty.")
    return dict(zip(frame.columns, as_array(frame[:1])[0], strict=True))


def _holds_features(record: Mapping[Any, Any]) -> bool:
    """Whole numbers beside an `id` are rather labels of the images that it names."""
    values = [plain(value) for value in record.values()]
    if not all(isinstance(value, Real) or value is None for value in values):
        return False
    return _named(list(record), _INPUT_NAMES) is None or any(isinstance(value, float) for value in values)


def _named(columns: Sequence[Any], names: Sequence[str]) -> Any:
    by_name = {"_".join(str(column).lower().split()): column for column in columns}
    return next((by_name[name] for name in names if name in by_name), None)
