"""Deciding whether the numbers that a data set gives still stand for its class names."""

import logging
from collections.abc import Sequence
from typing import Any

from ssl_toolbox.core.arrays import is_missing
from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.in_memory.data_sets import Entry
from ssl_toolbox.data.in_memory.labels import Labels

logger = logging.getLogger(__name__)


def labels_of_entries(entries: Sequence[Entry], given: Labels | None, data: Any, what: str) -> Labels:
    """The entries' own labels or those `given` in their place, with class names only where these are certain."""
    if given and (given.classes or given.is_matrix):
        return given
    values = given.values if given else [entry.label for entry in entries]
    numbered = [(entry, value) for entry, value in zip(entries, values, strict=True) if _has_number(value)]
    known = {tuple(entry.part.classes) for entry, _ in numbered if entry.part.classes}
    if not known:
        return Labels(values)
    replaced = any(value != entry.label for entry, value in numbered)
    has_own_names = getattr(data, "classes", None) is not None
    if all(_is_named(entry, value) for entry, value in numbered) and (has_own_names or not replaced):
        if replaced:
            logger.info("The labels of %s are read as numbers of its classes: %s.", what, first_few(min(known)))
        return Labels(values, [entry.part.classes for entry in entries])
    if len(known) > 1 and not given and not all(each.part.is_changed(each.label, each.row) for each, _ in numbered):
        raise DataError(
            f"{what} joins data sets with different classes, and not all of its numbers can be named. "
            "Give a pair (data set, names), with a class name for each item."
        )
    logger.warning(
        "The labels of %s may not be the numbers of its classes (%s), so the classes go by number. "
        "To name them, give a pair (data set, names).",
        what,
        first_few(min(known)),
    )
    return Labels(values)


def _has_number(label: Any) -> bool:
    if isinstance(label, list):
        return any(map(_has_number, label))
    return not is_missing(label) and not isinstance(label, str)


def _is_named(entry: Entry, label: Any) -> bool:
    numbers = filter(_has_number, label if isinstance(label, list) else [label])
    return not entry.part.is_changed(entry.label, entry.row) and all(
        number in range(len(entry.part.classes or ())) for number in numbers
    )
