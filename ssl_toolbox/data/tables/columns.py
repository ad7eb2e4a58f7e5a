"""Which columns of a table hold the labels, annotators, groups and splits, whether it is a file or a data frame."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ssl_toolbox.core.errors import DataError, first_few, suggest
from ssl_toolbox.data.tables.grids import LABEL_NAME, PATH_NAME, column_name
from ssl_toolbox.data.tables.reading import Table
from ssl_toolbox.data.tables.rows import is_missing
from ssl_toolbox.data.tables.split_names import split_in, split_named

logger = logging.getLogger(__name__)

_ANNOTATOR = re.compile(r"(annotator|labell?er|rater|worker)(_?(id|name))?")
_ID = "(id|uid|instanceuid|name|number|num|no|nr|code|path|file|filename)"
_GROUPS = "patient|subject|participant|lesion|case|study|series|slide|specimen|video|clip|sequence|session"
_GROUP = re.compile(rf"({_GROUPS}|group|subj|pid)|(\w+_)?({_GROUPS}|person|exam|scan)_?{_ID}|group_?{_ID}")
_SPLIT = re.compile(r"(\w+_)?(split|subset|partition)")
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class ListOptions:
    """The keys of `ImageList` that say how to read a table.

    Attributes:
        keep_repeats: a record for each line. An image's lines form a group, so that no split parts them.
        classes: names that are known to be classes, whatever they look like.
        is_training: it is the first training table, which must have every column that is named.
    """

    root: str | Path | None = None
    label_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    exact_labels: bool = False
    multi_label: bool = False
    keep_repeats: bool = False
    classes: Collection[str] = ()
    is_training: bool = True


class Columns(NamedTuple):
    """Several `labels` are `one_hot` ones, or else rivals. `is_guess`: nothing but being left over speaks for them."""

    labels: list[str]
    one_hot: bool
    is_guess: bool
    annotator: str | None
    group: str | None
    split: list[str]


def as_number(cell: str) -> float | None:
    """A mark as any program writes it: 1, 1.0, 1e+00, TRUE or yes."""
    try:
        return float(cell)
    except ValueError:
        return _WORDS.get(cell.casefold())


def name_columns(table: Table, options: ListOptions, folders: Collection[str] = ()) -> Columns:
    """`folders` are those that the images lie in, whose names a column of labels may repeat."""
    label, group, split = (_asked(table, options, f"{role}_column") for role in ("label", "group", "split"))
    free = [name for name in table.columns if name not in ("path", label, group, split)]
    if len(table.columns) > 2 and table.columns[0] in free and _counts_rows(table, table.columns[0]):
        del free[0]
    is_measure = re.compile("(age|size|weight|sex|gender)_.*" + "|y" * ("x" in free)).fullmatch
    named = [name for name in free if LABEL_NAME.fullmatch(name) and not is_measure(name)]
    marks = [name for name in free if all(not cell or as_number(cell) in (0, 1) for cell in set(table.column(name)))]
    if label or named or len(marks) < 2 or len(set(table.column("path"))) < len(table.rows):
        marks = []  # otherwise they are classes, even one called "worker" or "train"
    unnamed = [name for name in free if name not in named and (name not in marks or name.startswith("is_"))]
    splits = [name for name in unnamed if _is_split(table, name)] if split is None else [split] * bool(split)
    free = [name for name in free if name not in splits]
    voters = [name for name in free if _ANNOTATOR.fullmatch(name) and name not in marks]
    annotator = min(voters, key=lambda name: name != "annotator") if voters and (label or len(free) > 1) else None
    free = [name for name in free if name != annotator and (name == "label" or any(table.column(name)))]
    groups = [name for name in free if _GROUP.fullmatch(name) and name not in (*marks, *named)]

    rest = [name for name in free if name not in groups]
    if label is None and group is None and not rest and groups not in ([], ["group"]) and options.is_training:
        raise DataError(
            f"{table.file}: '{groups[0]}' may hold the labels or the groups. Call the column 'label' or 'group'. "
            "Or name it in `label_column` or `group_column`."
        )
    if label is None and (answers := [name for name in rest if table.headings.get(name) in table.answers]):
        rest = named = answers
    else:
        known = {"", *folders, *(() if options.is_training or options.multi_label else options.classes)}
        alike = [name for name in rest if set(table.column(name)) <= known][:1] if folders or len(named) != 1 else []
        named = [label] if label else ["label"] if "label" in free else alike or [n for n in named if n in free]
    one_hot = [] if label is not None or named == ["label"] else _one_hot(table, rest, named, options.multi_label)
    labels = (
        []
        if label == ""
        else one_hot or named or rest * (options.is_training or len(rest) == 1 or not table.header_line)
    )
    if group is None:
        group = _group_column(table, [name for name in free if name not in labels], groups, labels, options)
    return Columns(labels, bool(one_hot), not (one_hot or named), annotator, group or None, splits)


def settled(table: Table, columns: Columns, multi_label: bool) -> Columns:
    """Refuses rival columns of labels, and says which columns are used."""
    if len(rivals := columns.labels) > 1 and not columns.one_hot and table.header_line:
        raise DataError(
            f"{table.place(table.header_line)}: the labels could be in any of {first_few(rivals)}. Remove the others. "
            "Or name the right one in `label_column`. Columns of 0 and 1 for several labels need `multi_label`."
        )
    if len(rivals) > 1 and not columns.one_hot and not multi_label:
        row = next(row for row in table.rows if row.cells[rivals[1]])
        raise DataError(
            f"{table.place(row.line)}: cannot tell the label among {[row.cells[name] for name in rivals]}. "
            "Add a header that calls its column 'label'. If all are labels, use `multi_label`."
        )
    roles: dict[str, Sequence[Any]] = {
        "labels": rivals,
        "annotators": [columns.annotator],
        "groups": [columns.group],
        "splits": columns.split,
    }
    used = {"path", *(name for names in roles.values() for name in names)}
    roles["ignored"] = [name for name in table.columns if name not in used and any(table.column(name))]
    said = (
        f"{role}: {first_few((table.headings.get(n) or n for n in own), 20)}" for role, own in roles.items() if any(own)
    )
    if table.header_line and len(table.columns) > 1 and list(table.columns) != ["path", "label"]:
        logger.info("Columns of %s: %s.", table.file, "; ".join(said))
    return columns


def splits_in(table: Table, columns: Sequence[str]) -> list[str]:
    """Each row's split. A column names it, or marks the rows of the split that its heading names."""
    splits = ["train"] * len(table.rows)
    remedy = "Write train, val or test in it, or rename it. If it holds no splits, set `split_column` to none."
    for column in sorted(columns, key=lambda name: _marked_by(name) != "train"):  # which says the least
        cells, marked = table.column(column), _marked_by(column)
        by_mark = {0: "test" if marked == "train" else "train", 1: marked} if marked else {}
        meaning = {cell: by_mark.get(_flag(cell), split_in(cell)) if cell else "train" for cell in set(cells)}
        if odd := next((row for row in table.rows if not meaning[row.cells[column]]), None):
            raise DataError(
                f"{table.place(odd.line)}: '{odd.cells[column]}' in the column '{column}' is no split. {remedy}"
            )
        own = [meaning[cell] or "" for cell in cells]
        if marked == "val" and 2 * own.count("val") > len(own) and (column == "valid" or "train" in own):
            raise DataError(f"{table.file}: '{column}' would make most rows a validation set. {remedy}")
        splits = [before if now == "train" else now for before, now in zip(splits, own, strict=True)]
    return splits


def groups_in(table: Table, column: str) -> list[str | None]:
    cells = table.column(column)
    groups = {cell: None if is_missing(cell) or cell in ("", "-1") else cell.removesuffix(".0") for cell in set(cells)}
    return [groups[cell] for cell in cells]


def _asked(table: Table, options: ListOptions, key: str) -> str | None:
    """The column that an option names; "" if it says that there is none."""
    if (wanted := getattr(options, key)) is None or column_name(wanted) in table.columns:
        return wanted and column_name(wanted)
    if column_name(wanted) in ("", "none"):
        return ""
    if options.is_training and len(table.columns) > 1:
        remedy = suggest(wanted, table.columns) if table.header_line else "Add a header."
        raise DataError(f"{table.place(table.header_line or 1)}: no column is called '{wanted}'. {remedy}")
    return None


def _counts_rows(table: Table, column: str) -> bool:
    """Whether this is the running number that pandas and R put in front."""
    running = any(table.column(column) == [str(n + start) for n in range(len(table.rows))] for start in (0, 1))
    return not LABEL_NAME.fullmatch(column) and (running or (table.header_line is not None and column == "#1"))


def _marked_by(column: str) -> str | None:
    return split_named(re.sub("^(is_?|in_|for_)", "", column))


def _flag(cell: str) -> Any:
    return {"y": 1, "t": 1, "n": 0, "f": 0}.get(cell.lower(), as_number(cell))


def _is_split(table: Table, column: str) -> bool:
    """By its heading, or by most of its values."""
    counts = Counter(filter(None, table.column(column)))
    flags = _marked_by(column) and (column.startswith("is") or all(_flag(cell) in (0, 1) for cell in counts))
    named = sum(counts[cell] for cell in counts if split_in(cell)) if len(counts) < 9 and len(table.columns) > 2 else 0
    return bool(
        counts and (flags or _SPLIT.fullmatch(column) or (2 * named > counts.total() and any(map(split_named, counts))))
    )


def _group_column(
    table: Table, columns: Sequence[str], by_name: Sequence[str], labels: Sequence[str], options: ListOptions
) -> str | None:
    """One with a usual name, or one whose values repeat and mostly go with one label, as those of patients do."""
    if "group" in columns:
        return "group"
    texts = list(zip(*map(table.column, labels), strict=True)) or [()] * len(table.rows)
    images, classes, found = table.column("path"), len(set(filter(any, texts))), dict[str, list[str | None]]()
    for name in (name for name in columns if not (PATH_NAME.fullmatch(name) or LABEL_NAME.fullmatch(name))):
        cells = groups_in(table, name)
        rows = {
            image: (cell, text) for image, cell, text in zip(images, cells, texts, strict=True) if cell and any(text)
        }
        values, pairs = {cell for cell, _ in rows.values()}, len(set(rows.values()))
        is_identity = pairs == len(values) <= classes < len(rows) and not re.search("patient|lesion|video", name)
        goes_with_label = classes > 1 and pairs <= 1.1 * len(values) and 1.5 * len(values) <= len(rows)
        # Words are rather finer classes.
        are_codes = len(values) >= max(10, 2 * classes) and all(re.search(r"\d", cell) for cell in values)
        if is_identity or len(set(cells)) < min(2, len(cells) - 2):
            continue
        if name in by_name or (goes_with_label and name.endswith("id")):
            found[name] = cells
        elif goes_with_label and are_codes and options.is_training and not by_name:
            raise DataError(
                f"{table.file}: the images that share a '{name}' share their label too. If they belong together, as "
                "one patient's do, call the column 'group', and else remove it. Or set `group_column` to it or to none."
            )
    widest = min(found, key=lambda name: len(set(found[name])) + found[name].count(None), default=None)
    for name, cells in found.items() if widest else ():
        pairs_of = {pair for pair in zip(cells, found[widest or name], strict=True) if all(pair)}
        if len(pairs_of) > len(dict(pairs_of)):
            raise DataError(f"{table.file}: the groups may be '{widest}' or '{name}'. Name one in `group_column`.")
    return widest


def _one_hot(table: Table, filled: Sequence[str], named: Sequence[str], multi_label: bool) -> list[str]:
    """The columns of 0 and 1, or of -1 and 1, if they are the labels."""
    counts = {name: Counter(filter(None, table.column(name))) for name in filled}
    columns = [
        name
        for name, own in counts.items()
        if 2 * sum(count for cell, count in own.items() if as_number(cell) in (-1, 0, 1)) > own.total()
    ]
    unused = [name for name in filled if name not in columns]
    if len(columns) < 2 or set(named) & set(unused) or (unused and not table.header_line):
        return []
    ticks = {sum(as_number(row.cells[name]) == 1 for name in columns) for row in table.rows if row.cells[columns[0]]}
    is_beside_flags = len(named) == 1 and not (ticks <= {0, 1} and len(columns) > 2)
    is_doubtful = (bool(unused) and ticks != {1}) or (not table.header_line and not ticks <= {0, 1})
    return columns if multi_label or not (is_beside_flags or is_doubtful) else []
