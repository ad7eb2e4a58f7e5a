"""What a folder or a list says about an image, and how label texts become class numbers."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError, suggest

logger = logging.getLogger(__name__)

MOST_EMPTY_CLASSES = 100_000
EMPTY_SET = "none"
_CLUTTER = frozenset({".DS_Store", "__MACOSX", ".ipynb_checkpoints", "Thumbs.db", "desktop.ini", "@eaDir"})


class Vote(NamedTuple):
    annotator: str | None
    label: str


@dataclass(frozen=True, slots=True)
class Record:
    """One image of a user's collection.

    Attributes:
        path: an existing file.
        label: the class as text, or None if the image is unlabelled. Several labels are as `join_labels` writes them.
        split: the one that its folder or table puts it in, if any.
        group: images that share it belong on one side of any split.
        line: where a list names the image; None for one found in a folder.
        confirmed: a person has reviewed the label.
        votes: what each annotator said, if the list has votes at all. `label` is their majority.
    """

    path: Path
    label: str | None = None
    split: str | None = None
    group: str | None = None
    line: int | None = None
    confirmed: bool = False
    votes: tuple[Vote, ...] = ()


def join_labels(names: Iterable[str]) -> str:
    """The one text for a set of labels."""
    return ";".join(sorted(set(names))) or EMPTY_SET


def split_labels(text: str) -> list[str]:
    """Undoes `join_labels`."""
    return [] if label_key(text) == EMPTY_SET else [name.strip() for name in text.split(";") if name.strip()]


def names_in(records: Iterable[Record], multi_label: bool = False) -> set[str]:
    """Every class that a label or a vote names."""
    texts = {text for record in records for text in (record.label, *(vote.label for vote in record.votes)) if text}
    return {name for text in texts for name in split_labels(text)} if multi_label else texts


def mapped(records: Sequence[Record], label_map: Mapping[str, str], multi_label: bool) -> list[Record]:
    """The records with each label and vote under the name that `label_map` gives it, if any."""

    @cache
    def new(text: str) -> str:
        names = [label_map.get(name, name) for name in (split_labels(text) if multi_label else [text])]
        return join_labels(names) if multi_label else names[0]

    return [
        replace(each, label=each.label and new(each.label), votes=tuple(Vote(who, new(it)) for who, it in each.votes))
        for each in records
    ]


def is_missing(cell: str) -> bool:
    """Whether it is what R, pandas, Excel, SAS or a database writes into an empty cell. A plain "none" is a class."""
    return re.fullmatch(r"(?i:<?n[./]?a\.?>?|nan|null|#n/a|#\w+/?0?[!?])|None|NONE|NaT|\\N|[?.]", cell) is not None


def is_class_number(label: str) -> bool:
    """Whether the text is a plain number. `007` and `1.0` are names."""
    return re.fullmatch(r"0|[1-9][0-9]{0,17}", label) is not None


def label_key(label: str) -> str:
    """What spellings of a label have in common when they differ only in case or spaces, or as 1 and 1.0 do."""
    spaced = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"^(-?[0-9]+)\.0$", r"\1", re.sub(r"(?<!\d) | (?!\d)", "", spaced))


def class_names(
    records: Sequence[Record],
    origin: str | Path,
    keep_numbers: bool = False,
    more: Sequence[str] | None = None,
    multi_label: bool = False,
) -> list[str]:
    """The classes in sorted order. With `keep_numbers`, labels that are all numbers are their own class indices.

    Args:
        more: classes that need no image. Unless it is None, there need be no class at all.
    """
    labels = names_in(records, multi_label)
    if not labels and more is None:
        raise DataError(f"{origin} has no labelled image. Label at least one image of each class.")
    spelt = {label_key(label) for label in labels}
    labels |= {name for name in more or () if label_key(name) not in spelt}
    if not (keep_numbers and labels and all(map(is_class_number, labels))):
        return sorted(labels)
    count = max(map(int, labels)) + 1
    if empty := count - len(labels):
        problem = (
            f"{origin}: labels that are all numbers are class indices, so {count - 1} makes {count} classes, "
            f"{empty} of them without an image. If the numbers are names, use `exact_labels`."
        )
        if empty > MOST_EMPTY_CLASSES:
            raise DataError(problem)
        logger.warning("%s", problem)
    return [str(number) for number in range(count)]


def identity_names(records: Sequence[Record], origin: str | Path) -> list[str]:
    """The classes that occur, in the order of their numbers if all are numbers."""
    names = class_names(records, origin)
    return sorted(names, key=int) if all(map(is_class_number, names)) else names


def class_indices(
    records: Sequence[Record], classes: Sequence[str], origin: str | Path, strict: bool = True
) -> list[int]:
    """Each record's class, matched exactly or else without case and spaces. Unless `strict`, an unknown one is none."""
    index: dict[str | None, int] = {None: NO_LABEL} | {name: number for number, name in enumerate(classes)}
    alike: dict[str, list[int]] = {}
    for number, name in enumerate(classes):
        alike.setdefault(label_key(name), []).append(number)
    for record in records:
        if record.label is None or record.label in index:
            continue
        matches = alike.get(label_key(record.label), [])
        if strict and len(matches) != 1:
            place = origin if record.line is None else f"{origin}, line {record.line}"
            raise DataError(f"{place}: '{record.label}' is not a training class. {suggest(record.label, classes)}")
        index[record.label] = matches[0] if len(matches) == 1 else NO_LABEL
    return [index[record.label] for record in records]


def multi_hot(
    records: Sequence[Record], classes: Sequence[str], origin: str | Path, strict: bool = True
) -> list[list[int]]:
    """Each record's 0 or 1 for each class, or all `NO_LABEL`. Names are matched as by `class_indices`."""
    sets = [split_labels(record.label or "") for record in records]
    each = [Record(one.path, name, line=one.line) for one, names in zip(records, sets, strict=True) for name in names]
    indices = iter(class_indices(each, classes, origin, strict))
    rows = []
    for record, names in zip(records, sets, strict=True):
        present = {next(indices) for _ in names}
        rows.append([NO_LABEL if record.label is None else int(n in present) for n in range(len(classes))])
    return rows


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that macOS, Windows, Jupyter or a NAS leaves among the images."""
    return name.startswith("._") or name in _CLUTTER
