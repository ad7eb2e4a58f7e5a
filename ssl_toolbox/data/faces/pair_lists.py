"""Lists of pairs of images: two paths and whether they are the same, or LFW's names and photo numbers."""

import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables import delimited
from ssl_toolbox.data.tables.columns import as_number
from ssl_toolbox.data.tables.grids import LABEL_NAME, Grid, column_name
from ssl_toolbox.data.tables.reading import is_delimited, read_grid
from ssl_toolbox.data.tables.text import read_lines

logger = logging.getLogger(__name__)

_SAME_NAME = re.compile(rf"(is_?)?(same|match|genuine)\w*|{LABEL_NAME.pattern}")
_NUMBER = re.compile(r"[0-9]{1,9}")
_COUNTS = re.compile(r"\s*([0-9]{1,9})(?:[\s,;|]+([0-9]{1,9}))?[\s,;|]*")
_LAYOUT = "two paths and then 1 (same) or 0 (different)"


class ListedPair(NamedTuple):
    """`people` is empty unless the line is in LFW's form."""

    place: str
    paths: tuple[str, ...]
    same: bool
    people: tuple[str, ...] = ()


def read_pairs(file: Path, root: str | Path | None = None) -> list[ListedPair]:
    """Paths are looked up, in `root` if given, only to settle what a line means."""
    if not is_delimited(file):
        return _path_pairs(read_grid(file, root))
    lines = read_lines(file)
    entries = delimited.entries(lines)
    if counts := entries and _COUNTS.fullmatch(entries[0][1]):  # LFW's folds, and the pairs of each kind in a fold
        lines[entries.pop(0)[0] - 1] = ""
    if any(_lfw_pair("", text) and not delimited.has_image(text) for _, text in entries[:5]):
        pairs = _lfw_pairs(file, entries)
    else:
        pairs = _path_pairs(delimited.parse(file, lines, root, pairs=True))
    if counts and (announced := 2 * math.prod(map(int, counts.groups("1")))) != len(pairs):
        raise DataError(f"{file} announces {announced} pairs, but has {len(pairs)}. Fetch it again, or remove line 1.")
    return pairs


def _path_pairs(grid: Grid) -> list[ListedPair]:
    if not grid.rows:
        raise DataError(f"{grid.file} lists no pairs. Write 'path1 path2 same' on each line.")
    width = max(3, *(len(cells) for _, cells in grid.rows))
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in grid.rows]
    columns = list(zip(*(cells for _, cells in rows[:1000]), strict=True))
    images = [n for n, column in enumerate(columns) if any(map(delimited.has_image, column))]
    if len(images) > 2:
        raise DataError(f"{grid.file}, line {rows[0][0]}: {len(images)} columns name images. Write {_LAYOUT}.")
    first, second = images if len(images) == 2 else (0, 1)
    same = _same_column(grid, {n: column for n, column in enumerate(columns) if n not in (first, second)})
    pairs = []
    for line, cells in rows:
        place, paths = f"{grid.file}, line {line}", (cells[first], cells[second])
        if not all(paths) or (is_same := _answer(cells[same])) is None:
            raise DataError(
                f"{place}: '{' '.join(cells).strip()[:200]}' is not {_LAYOUT}. "
                "Put quotation marks around a value that holds the separator."
            )
        pairs.append(ListedPair(place, paths, is_same))
    return pairs


def _answer(cell: str) -> bool | None:
    number = {"same": 1, "different": 0}.get(cell.casefold(), as_number(cell))
    return number == 1 if number in (0, 1) else None


def _same_column(grid: Grid, columns: dict[int, Sequence[str]]) -> int:
    named = [
        n for n, heading in enumerate(grid.headings) if n in columns and _SAME_NAME.fullmatch(column_name(heading))
    ]
    binary = [n for n, column in columns.items() if 2 * sum(_answer(cell) is not None for cell in column) > len(column)]
    running = [str(row) for row in range(len(next(iter(columns.values()))))]
    candidates = [n for n in binary if n in named] or named or binary or list(columns)[:1]
    if len(candidates) > 1 and list(columns.get(0, ())) == running:
        candidates = [n for n in candidates if n]
    if len(candidates) > 1:
        raise DataError(
            f"{grid.file}, line {grid.header_line or grid.rows[0][0]}: columns {first_few(n + 1 for n in candidates)} "
            "could each say whether a pair is the same. Call the right one, and only that one, 'same' in a header."
        )
    return candidates[0]


def _lfw_pairs(file: Path, entries: Sequence[delimited.Line]) -> list[ListedPair]:
    pairs = []
    for line, text in entries:
        place = f"{file}, line {line}"
        if pair := _lfw_pair(place, text):
            pairs.append(pair)
        elif pairs or any(len(cells) > 1 and _NUMBER.fullmatch(cells[1]) for cells in _splits(text)):
            raise DataError(
                f"{place}: '{text.strip()[:200]}' is not 'name number number' or 'name number name number', as in "
                "LFW's lists."
            )
        else:
            logger.info("%s: skipped as a header: %s", place, text)
    return pairs


def _lfw_pair(place: str, text: str) -> ListedPair | None:
    for cells in _splits(text):
        full = [*cells[:2], cells[0], cells[2]] if len(cells) == 3 else cells
        if len(full) == 4 and all(full) and all(map(_NUMBER.fullmatch, full[1::2])):
            people = tuple(full[::2])
            paths = (f"{name}/{name}_{int(number):04d}.jpg" for name, number in zip(people, full[1::2], strict=True))
            return ListedPair(place, tuple(paths), people[0] == people[1], people)
    return None


def _splits(text: str) -> list[list[str]]:
    """LFW's lines name no image that would show the separator, so each is tried."""
    return [list(filter(None, delimited.split(text, separator))) for separator in "\t;,| "]
