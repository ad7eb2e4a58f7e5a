"""Roboflow's `_classes.csv`: a file name, and then 0 or 1 for each class."""

import re
from dataclasses import replace

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.tables.grids import Grid, grid_of
from ssl_toolbox.data.tables.rows import Record

FILE_NAME = "_classes.csv"
_NO_CLASS = "Unlabeled"
_COPY = re.compile(r"(.+)\.rf\.\w+\.\w+")


def is_export(grid: Grid) -> bool:
    named_so = grid.file.name == FILE_NAME or all(_COPY.fullmatch(cells[0]) for _, cells in grid.rows)
    is_binary = any(set(cells[1:]) <= {"0", "1"} for _, cells in grid.rows)
    return grid.headings[:1] == ["filename"] and grid.headings[1:2] != ["label"] and named_so and is_binary


def from_export(grid: Grid) -> Grid:
    classes, entries = list(filter(None, grid.headings[1:])), []
    for line, (name, *cells) in grid.rows:
        marks = list(filter(None, cells))
        if len(marks) != len(classes) or not set(marks) <= {"0", "1"}:
            raise DataError(f"{grid.file}, line {line}: write 0 or 1 for each of the {len(classes)} classes.")
        names = [each for each, mark in zip(classes, marks, strict=True) if mark == "1"]
        label = None if names == [_NO_CLASS] else [each for each in names if each != _NO_CLASS]
        entries.append((line, {"path": name, "label": label}))
    return replace(grid_of(grid.file, entries), header_line=grid.header_line)


def with_group(record: Record) -> Record:
    """Augmented copies are named `ORIGINAL.rf.HASH.jpg`. Other classes and splits may have originals of that name."""
    if record.group or not (copy := _COPY.fullmatch(record.path.name)):
        return record
    return replace(record, group=f"{record.path.parent / copy[1]} {record.label}")
