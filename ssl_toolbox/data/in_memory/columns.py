"""The columns of a data frame, or of the records of a data set. Files name theirs in the same way."""

from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_toolbox.core.arrays import as_array
from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.in_memory.labels import plain
from ssl_toolbox.data.tables.columns import ListOptions, groups_in, name_columns, settled, splits_in
from ssl_toolbox.data.tables.grids import LABEL_NAME, PATH_NAME, column_name, grid_of, is_image
from ssl_toolbox.data.tables.reading import Table, table_of

_OTHER_INPUTS = ("pixel_values", "embedding", "embeddings", "features", "id")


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
    """That of the decoded images, or else of their files, or else the one with a usual name."""
    images = [column for column, value in record.items() if isinstance(value, Image.Image)]
    files = [column for column, value in record.items() if isinstance(value, str | Path) and is_image(str(value))]
    candidates = images or files or list(record)
    names = {column_name(str(column)): column for column in candidates}
    usual = [
        *sorted(filter(PATH_NAME.fullmatch, names), key=lambda name: (name != "path", "id" in name)),
        *_OTHER_INPUTS,
    ]
    if len(candidates) > 1 and not any(name in names for name in usual):
        raise DataError(f"{what} has the columns {first_few(list(record))}. Call that of the images 'path' or 'image'.")
    return next((names[name] for name in usual if name in names), candidates[0])


def frame_columns(frame: Any, what: str) -> tuple[Any, dict[Any, list[Any]]]:
    """Its inputs and its other columns. If it holds only numbers, the whole of it is a matrix of inputs."""
    if not len(frame) or not len(frame.columns):
        raise DataError(f"{what} is empty.")
    record = dict(zip(frame.columns, map(plain, as_array(frame[:1])[0]), strict=True))
    has_id = any(column_name(str(name)) == "id" or PATH_NAME.fullmatch(column_name(str(name))) for name in record)
    # Whole numbers beside an `id` are rather labels of the images that it names.
    if all(isinstance(each, Real | None) for each in record.values()) and (
        not has_id or float in map(type, record.values())
    ):
        return frame.to_numpy(float, na_value=float("nan")) if as_array(frame).dtype == object else as_array(frame), {}
    inputs = input_column(dict(zip(frame.columns, as_array(frame[:1])[0], strict=True)), what)
    times = Counter(column_name(str(column)) for column in frame.columns)
    if twice := [
        name for name in times if times[name] > 1 and (LABEL_NAME.fullmatch(name) or PATH_NAME.fullmatch(name))
    ]:
        raise DataError(f"{what} has several columns called '{twice[0]}'. Keep one.")
    others = [column for column in frame.columns if column != inputs and times[column_name(str(column))] == 1]
    return list(frame[inputs]), {column: list(frame[column]) for column in others}


def refuse_labels_among(frame: Any, features: np.ndarray, labels: Sequence[Any], what: str) -> None:
    for column, values in zip(frame.columns, features.T, strict=True):
        is_alike = len(values) > 9 and len(set(map(str, labels))) > 1 and list(map(plain, values)) == list(labels)
        if is_alike or (LABEL_NAME.fullmatch(name := column_name(str(column))) and name != "y"):
            raise DataError(
                f"the column '{column}' is among the features of {what}. Drop it, or rename it if it is no label."
            )


def roles_in(
    inputs: Sequence[Any], columns: Mapping[Any, Sequence[Any]], options: ListOptions, what: str
) -> tuple[list[Any], dict[str, list[Any]]]:
    """The columns of the labels, and the values of "annotator", "group" and "split" where there are any."""
    columns = {name: own for name, own in columns.items() if name != "path" and _is_plain(own[0])}
    cells = {str(name): list(map(plain, own)) for name, own in columns.items()}
    paths = [each if isinstance(each, str) else row for row, each in enumerate(inputs)]
    rows = enumerate(
        (dict(zip(["path", *cells], row, strict=True)) for row in zip(paths, *cells.values(), strict=True)), 1
    )
    table = table_of(grid_of(Path(what), rows))
    found = settled(table, name_columns(table, options), options.multi_label)
    read: dict[str, Any] = {"annotator": Table.column, "group": groups_in, "split": splits_in}
    extras = {role: values(table, name) for role, values in read.items() if (name := getattr(found, role))}
    return [column for column, name in zip(columns, table.columns[1:], strict=True) if name in found.labels], extras


def _is_plain(value: Any) -> bool:
    """Not a second image, a mask or a vector."""
    first = next(iter(value), None) if isinstance(value, list | tuple) else None
    is_nested = getattr(value, "ndim", 0) > 1 or isinstance(first, list | tuple | Mapping | np.ndarray)
    return not (is_nested or isinstance(value, Image.Image | bytes | Mapping))
