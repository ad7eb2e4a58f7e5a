"""Text files that list pairs of images: `path1 path2 same`, or LFW's names and photo numbers."""

import csv
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.lists.text import read_lines

_SAME = {"1": True, "true": True, "0": False, "false": False}
_NUMBER = re.compile(r"[0-9]{1,9}")


class ListedPair(NamedTuple):
    """`people` is empty unless the line is in LFW's form."""

    place: str
    paths: tuple[str, ...]
    same: bool
    people: tuple[str, ...] = ()


def read_pairs(file: Path) -> list[ListedPair]:
    """The first pair decides the form of all."""
    lines = [(f"{file}, line {line}", text.strip()) for line, text in enumerate(read_lines(file), start=1)]
    lines = [(place, text) for place, text in lines if not re.fullmatch(r'[\s",;|]*|# .*|sep=.*', text)]
    counts = None
    if lines and (counts := re.fullmatch(r"([0-9]{1,9})(?:[\s,;|]+([0-9]{1,9}))?[\s,;|]*", lines[0][1])):
        del lines[0]  # LFW's folds, if it has any, and the pairs of each kind in a fold
    elif lines and _is_header(lines[0][1]):
        del lines[0]
    if not lines:
        raise DataError(f"{file} lists no pairs. Write 'path1 path2 same' on each line.")
    if _lfw_pair(*lines[0]):
        parse, layout = _lfw_pair, "'name number number' or 'name number name number', as in LFW's lists"
    else:
        parse, layout = _path_pair, "two paths and then 1 (same) or 0 (different)"
    pairs = []
    for place, text in lines:
        if (pair := parse(place, text)) is None:
            raise DataError(
                f"{place}: '{text[:200]}' is not {layout}. Put quotation marks around a value that holds the separator."
            )
        pairs.append(pair)
    if counts and (announced := 2 * math.prod(map(int, counts.groups("1")))) != len(pairs):
        raise DataError(f"{file} announces {announced} pairs, but has {len(pairs)}. Fetch it again, or remove line 1.")
    return pairs


def _is_header(text: str) -> bool:
    is_words = any(len(cells) in (3, 4) and not any(map(_NUMBER.fullmatch, cells)) for cells in _splits(text))
    return is_words and "." not in text and not _path_pair("", text)


def _path_pair(place: str, text: str) -> ListedPair | None:
    cells = next((cells for cells in _splits(text) if len(cells) == 3), None)
    if cells is None or cells[2].lower() not in _SAME:
        return None
    return ListedPair(place, tuple(cells[:2]), _SAME[cells[2].lower()])


def _lfw_pair(place: str, text: str) -> ListedPair | None:
    for cells in _splits(text):
        full = [*cells[:2], cells[0], cells[2]] if len(cells) == 3 else cells
        if len(full) == 4 and all(full) and all(map(_NUMBER.fullmatch, full[1::2])):
            people = tuple(full[::2])
            paths = (f"{name}/{name}_{int(number):04d}.jpg" for name, number in zip(people, full[1::2], strict=True))
            return ListedPair(place, tuple(paths), people[0] == people[1], people)
    return None


def _splits(text: str) -> Iterator[list[str]]:
    """The line's cells under each separator in turn, without empty ones at the end."""
    for separator in "\t;,| ":
        spaced = text.replace("\t", " ") if separator == " " else text
        row = next(csv.reader([spaced[:100_000]], delimiter=separator, skipinitialspace=True))
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        yield cells
