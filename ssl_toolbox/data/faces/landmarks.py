"""Lists of images with five facial landmarks each."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.faces.alignment import likeness
from ssl_toolbox.data.tables.label_lists import find_paths, place_among
from ssl_toolbox.data.tables.label_texts import meanings
from ssl_toolbox.data.tables.reading import Row, Table, read_table
from ssl_toolbox.data.tables.rows import Record

logger = logging.getLogger(__name__)

_COORDINATES = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]
_NUMBER = re.compile(r"[-+]?([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?0*[0-9])?")


class Faces(NamedTuple):
    """A record for each line, and its landmarks (N, 5, 2). One image may hold several faces."""

    records: list[Record]
    landmarks: np.ndarray


def has_landmarks(file: str | Path, root: str | Path | None = None) -> bool:
    table = read_table(file, root)
    return any(sum(bool(_NUMBER.fullmatch(cell)) for cell in row.cells.values()) >= 10 for row in table.rows[:100])


def read_landmarks(file: str | Path, root: str | Path | None = None, labeled: bool = True) -> Faces:
    """Reads `path identity x1 y1 … x5 y5` lines or, unless `labeled`, IJB's `path x1 y1 … x5 y5 score`."""
    table = read_table(file, root)
    if not table.rows:
        raise DataError(f"{table.file} lists no images. Write {_layout(labeled)} on each line.")
    label, coordinates = _columns(table, labeled)
    landmarks = np.array([_numbers(table, row, coordinates, labeled) for row in table.rows]).reshape(-1, 5, 2)
    fit = np.nan_to_num(likeness(landmarks))
    if len(flat := np.flatnonzero(fit < 1e-6)):
        raise DataError(f"{table.file}, line {table.rows[flat[0]].line}: the landmarks span no face. Remove the line.")
    # A profile fits about as poorly as columns in the wrong order do, but a whole list is not of profiles.
    if np.median(fit) < 0.7:
        raise DataError(
            f"{table.file}: most landmarks are unlike a face. They should be x and y of the eyes, the nose and the "
            "corners of the mouth, each pair from the image's left. Reorder the columns, or head them x1, y1 … x5, y5."
        )
    if len(odd := np.flatnonzero(fit < 0.3)):
        lines = first_few(table.rows[n].line for n in odd)
        logger.warning("%s, line %s: the landmarks are unlike a face.", table.file, lines)
    cells = table.column(label) if label else [""] * len(table.rows)
    labels = meanings(cells, place_among(table, cells), exact=False)
    records = [
        Record(path, identity, line=row.line)
        for row, path, identity in zip(table.rows, find_paths(table.file, table.rows, root), labels, strict=True)
    ]
    return Faces(records, landmarks)


def _columns(table: Table, labeled: bool) -> tuple[str | None, list[str]]:
    """The identity's column and the coordinates': by heading if they have the usual ones, and else by position."""
    others = [name for name in table.columns if name != "path"]
    if set(_COORDINATES) <= set(others):
        rest = [name for name in others if name not in _COORDINATES and not name.startswith("#")]
        labels = [name for name in rest if name in ("label", "identity")] or rest
        if labeled and len(labels) != 1:
            raise DataError(f"{table.file}, line {table.header_line}: call one column, the identities', 'label'.")
        return labels[0] if labeled else None, _COORDINATES
    for row in table.rows:
        filled = [name for name in others if row.cells[name]]
        if (count := others.index(filled[-1]) + 1 if filled else 0) not in ((11,) if labeled else (10, 11)):
            raise DataError(f"{table.file}, line {row.line}: {count} values follow the path. Write {_layout(labeled)}.")
    return (others[0], others[1:11]) if labeled else (None, others[:10])


def _numbers(table: Table, row: Row, columns: list[str], labeled: bool) -> list[float]:
    for name in columns:
        if not _NUMBER.fullmatch(row.cells[name]):
            raise DataError(
                f"{table.file}, line {row.line}: '{row.cells[name][:40]}' is not a coordinate such as 38 or 38.3. "
                f"Write {_layout(labeled)}."
            )
    return [float(row.cells[name]) for name in columns]


def _layout(labeled: bool) -> str:
    return "'path identity x1 y1 … x5 y5'" if labeled else "'path x1 y1 … x5 y5 score'"
