"""Cells that join several labels, in the ways that people and tools write them."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import pairwise

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.rows import EMPTY_SET, is_class_number, label_key


def split_cells(places: Mapping[str, str], known: Collection[str] = ()) -> dict[str, list[str]]:
    """The names in each cell of a column.

    Args:
        places: where each different cell is, for messages.
        known: names that are known to be whole, such as the training classes.
    """
    whole = set(map(label_key, known))
    names = {cell: listed for cell in places if (listed := as_list(cell)) is not None}
    plain = {cell: place for cell, place in places.items() if cell not in names and label_key(cell) not in whole}
    separator = _separator(plain, whole, spaces=not names)
    for cell, place in places.items():
        pieces = names.get(cell, re.split(separator, cell) if cell in plain else [cell])
        names[cell] = checked_names([piece.strip() for piece in pieces if piece.strip()], place)
    return names


def checked_names(names: list[str], place: str) -> list[str]:
    """Without the word for the empty set, and with none that `join_labels` would garble."""
    refuse_marks(names, place)
    real = [name for name in names if label_key(name) != EMPTY_SET]
    if real and real != names:
        raise DataError(f"{place}: '{EMPTY_SET}' means that no label applies, but '{real[0]}' is given too. Keep one.")
    if joined := [name for name in real if ";" in name]:
        raise DataError(f"{place}: ';' separates labels, so '{joined[0]}' cannot be one. Rename it.")
    return real


def refuse_marks(names: list[str], place: str) -> None:
    """A set names no class twice, so this is a row of a matrix."""
    if len(set(names)) < len(names) and all(re.fullmatch(r"[01](\.0)?|True|False", name) for name in names):
        raise DataError(
            f"{place}: [{first_few(names)}] looks like a 0 or 1 for each class. List the classes that apply instead."
        )


def as_list(cell: str) -> list[str] | None:
    """A list as JSON or Python writes it."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    try:
        return [str(name) for name in ast.literal_eval(cell)] if "' '" not in cell else re.findall(r"'(.*?)'", cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):  # unquoted, as in [cat, dog] or [1 2]
        return cell[1:-1].split("," if "," in cell else None)


def _separator(places: Mapping[str, str], whole: set[str], spaces: bool) -> str:
    for pattern in ("[;|]", ","):
        if any(re.search(pattern, cell) for cell in places):
            return pattern
    if not spaces:
        return ";"
    words = {cell: cell.split() for cell in places}
    if whole:
        return r"\s" if any(set(map(label_key, own)) <= whole for own in words.values()) else ";"
    every = {word for own in words.values() for word in own}
    if all(map(is_class_number, every)) or any("_" in word for word in every):
        return r"\s"
    after, before = defaultdict(set), defaultdict(set)
    for own in words.values():
        for first, second in pairwise(["", *own, ""]):
            after[first].add(second)
            before[second].add(first)
    for cell, own in words.items():
        for first, second in pairwise(own):
            if after[first] == {second} or before[second] == {first}:  # one of them never comes without the other
                raise DataError(
                    f"{places[cell]}: '{first} {second}' may be one label or two. Put ';' between labels, or after "
                    "one of them if no image has two."
                )
    return r"\s"
