"""What every format is read into: headings, and rows of text."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssl_toolbox.data.images.decoding import IMAGE_SUFFIXES

PATH_NAME = re.compile(r"(image|img|file|photo|picture)s?(_?(path|name|file|filename|id))?|paths?|fname")
LABEL_NAME = re.compile(r"(\w+_)?(label|class|category|target)(s|es|_?name|_?id)?|y")
"""Column names that suggest a label, where none is called just that."""

Cells = tuple[int, list[str]]


@dataclass(frozen=True)
class Grid:
    """
    Attributes:
        rows: each row's line and cells. Where a format has no lines, its entries are counted.
        header_line: None if the file has no header.
        has_lists: the format has lists of its own, which the cells hold as JSON.
        answers: the headings that may hold the labels, if the format tells.
    """

    file: Path
    headings: list[str]
    rows: list[Cells]
    header_line: int | None
    has_lists: bool = False
    answers: Sequence[str] = ()


def grid_of(file: Path, entries: Iterable[tuple[int, Mapping[str, Any]]]) -> Grid:
    """From numbered entries that name their own values."""
    texts = [(line, {key: as_cell(value) for key, value in entry.items()}) for line, entry in entries]
    headings = list(dict.fromkeys(key for _, entry in texts for key in entry))
    return Grid(file, headings, [(line, [entry.get(key, "") for key in headings]) for line, entry in texts], 1, True)


def as_cell(value: Any) -> str:
    """A typed value as it would be written. Whole floats are what pandas and Excel make of whole numbers."""
    if value is None or value != value:
        return ""
    if isinstance(value, list | dict):
        listed = [as_cell(each) for each in value] if isinstance(value, list) else value
        return json.dumps(listed, ensure_ascii=False, default=str)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def column_name(heading: str) -> str:
    """A heading in lower case with underscores: `Given Label` is `given_label`."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)
