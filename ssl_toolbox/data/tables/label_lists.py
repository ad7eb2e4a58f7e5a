"""Lists of images and their labels, as records."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.columns import annotator_column, group_column, label_cells, warn_of_empty_sets
from ssl_toolbox.data.tables.label_sets import as_list, split_cells, warn_if_joined
from ssl_toolbox.data.tables.paths import PathFinder, is_served
from ssl_toolbox.data.tables.reading import Row, Table, read_table
from ssl_toolbox.data.tables.rows import Record, Vote, is_class_number, is_clutter, join_labels, label_key
from ssl_toolbox.data.tables.spreadsheets import as_typed
from ssl_toolbox.data.tables.votes import merge_rows

logger = logging.getLogger(__name__)

_MISSING_VALUES = ("NA", "<NA>", "N/A", "#N/A", "NaN", "nan", "NULL", "null")


def read_list(
    file: str | Path,
    root: str | Path | None = None,
    *,
    label_column: str | None = None,
    exact_labels: bool = False,
    keep_repeats: bool = False,
    multi_label: bool = False,
    known: Collection[str] = (),
    encoding: str | None = None,
) -> list[Record]:
    """A record for each image that the list names, in order and once.

    Args:
        file: a table that `read_table` takes. An empty label means unlabelled.
        root: the folder that paths start from; by default the list's own or the working directory.
        label_column: the heading of the labels, where the usual names do not settle it.
        exact_labels: keep labels apart that differ in case or spaces, and take -1 as a class like any other.
        keep_repeats: a record for each line instead. An image's copies form a group, so that no split parts them.
        multi_label: an image has a set of labels.
        known: the training classes, which settle where another list's joined labels part.
    """
    table = read_table(file, root, encoding)
    rows = [row for row in table.rows if not any(map(is_clutter, re.split(r"[/\\]", row.cells["path"])))]
    if not rows:
        raise DataError(f"{table.file} lists no images. Write a path and a label on each line.")
    table = replace(table, rows=rows)
    cells = [as_typed(cell) if cell[:1] == "'" else cell for cell in label_cells(table, label_column, multi_label)]
    voters, groups = annotator_column(table, label_column), group_column(table)
    for cell, place in _places(table, cells).items() if table.has_lists else ():
        if cell.startswith(("{", '["{')):
            raise DataError(
                f"{place}: '{cell[:60]}' is not a label of a whole image. Name their column in label_column."
            )
    if multi_label:
        labels = _label_sets(table, cells, exact_labels, [*known, *_whole_names(table, cells, voters)])
    else:
        labels = _single_labels(table, cells, exact_labels)
    records, people = [], dict[str, str]()
    for row, path, label in zip(rows, find_paths(table.file, rows, root), labels, strict=True):
        person = people.setdefault(label_key(row.cells[voters]), as_typed(row.cells[voters])) if voters else ""
        votes = (Vote(person or None, label),) if voters and label else ()
        records.append(Record(path, label, (groups and row.cells[groups]) or None, row.line, votes=votes))
    return merge_rows(table.file, records, multi_label, keep_repeats)


def _places(table: Table, cells: Sequence[str]) -> dict[str, str]:
    """Where each different cell first is."""
    lines: dict[str, int] = {}
    for row, cell in zip(table.rows, cells, strict=True):
        lines.setdefault(cell, row.line)
    return {cell: table.place(line) for cell, line in lines.items() if cell}


def _single_labels(table: Table, cells: Sequence[str], exact: bool) -> list[str | None]:
    if table.has_lists:
        if empty := [row.line for row, cell in zip(table.rows, cells, strict=True) if cell == "[]"]:
            warn_of_empty_sets(table, empty)
        cells = [cell if (names := as_list(cell)) is None else ";".join(sorted(names)) for cell in cells]
    if not exact:
        warn_if_joined(_places(table, cells))
    rows = [Row(row.line, {"label": cell}) for row, cell in zip(table.rows, cells, strict=True)]
    return read_labels(table.file, rows, "label", exact)


def _whole_names(table: Table, cells: Sequence[str], voters: str | None) -> set[str]:
    """Names whose commas and spaces separate nothing: one-hot headings, and the cells of a list with a row a label."""
    said: dict[tuple[str, str], set[str]] = {}
    for row, cell in zip(table.rows, cells, strict=True):
        said.setdefault((row.cells["path"], row.cells[voters] if voters else ""), set()).add(cell)
    if any(len(own - {""}) > 1 for own in said.values()):
        places = {cell: place for cell, place in _places(table, cells).items() if not re.search(r"[;|\[]", cell)}
        if doubtful := next((cell for cell in places if re.search(r"[,\s]", cell)), None):
            logger.warning(
                "%s: '%s' is read as one label, as the list gives some images a row for each. If it is several, "
                "put ';' between them.",
                *(places[doubtful], doubtful),
            )
        return set(places)
    return set(table.headings.values()) & set(cells)


def _label_sets(table: Table, cells: Sequence[str], exact: bool, known: Collection[str]) -> list[str | None]:
    names: dict[str, list[str]] = split_cells(_places(table, cells), known) | {"": []}
    each = [Row(row.line, {"label": name}) for row, cell in zip(table.rows, cells, strict=True) for name in names[cell]]
    spelt = iter(read_labels(table.file, each, "label", exact))
    labels = []
    for cell in cells:
        own = [next(spelt) for _ in names[cell]]
        labels.append(join_labels(filter(None, own)) if cell and own != [None] else None)
    return labels


def read_labels(file: Path, rows: Sequence[Row], column: str, exact: bool = False) -> list[str | None]:
    """Each row's label. Unless `exact`, spellings that differ in case or spaces are merged."""
    written = [unicodedata.normalize("NFC", row.cells[column]) for row in rows]
    counts = Counter(filter(None, written))
    line_of = {label: row.line for label, row in zip(reversed(written), reversed(rows), strict=True)}
    meaning = {label: label for label in counts}
    if not exact:
        meaning = _merged_spellings(file, counts, line_of)
        if "-1" in counts and len(counts) > 2 and all(map(is_class_number, counts.keys() - {"-1"})):
            logger.warning(
                "%s, line %d: -1 is read as no label. For a class, set exact_labels=True.", file, line_of["-1"]
            )
            del meaning["-1"]
        _warn_of_equal_numbers(file, counts, line_of)
        for label in filter(counts.__contains__, _MISSING_VALUES):
            logger.warning(
                "%s, line %d: '%s' is read as a class. If it means no label, leave the cell empty, as R's "
                'write.csv(na = "") does.',
                *(file, line_of[label], label),
            )
    return [meaning.get(label) for label in written]


def _merged_spellings(file: Path, counts: Counter[str], line_of: dict[str, int]) -> dict[str, str]:
    """Each label's commonest spelling among those that differ only in case or spaces."""
    usual: dict[str, str] = {}
    meaning, merged = {}, []
    for label, _ in counts.most_common():
        meaning[label] = usual.setdefault(label_key(label), " ".join(label.split()))
        if meaning[label] != label and len(label) == 1:
            raise DataError(
                f"{file}, line {line_of[label]}: '{label}' and '{meaning[label]}' may be one class or two letters. "
                "Spell them alike, or set exact_labels=True to keep them apart."
            )
        if meaning[label] != label:
            merged.append(f"'{label}' (line {line_of[label]}) as '{meaning[label]}'")
    if merged:
        logger.warning("%s: read %s. To keep them apart, set exact_labels=True.", file, first_few(merged))
    return meaning


def _warn_of_equal_numbers(file: Path, counts: Counter[str], line_of: dict[str, int]) -> None:
    first: dict[float, str] = {}
    for label in counts:
        if re.fullmatch(r"[-+]?[0-9]{1,15}(\.[0-9]*)?", label) and first.setdefault(float(label), label) != label:
            logger.warning(
                "%s, line %d: '%s' and '%s' are two classes, as labels are text. If they are one, spell them alike.",
                *(file, line_of[label], label, first[float(label)]),
            )


def find_paths(file: Path, rows: Sequence[Row], root: str | Path | None) -> list[Path]:
    """The one existing file that each row names."""
    finder = PathFinder(file, root)
    paths, missing, addresses = [], [], dict[Path, Row]()
    for row in rows:
        written = row.cells["path"]
        if not written:
            raise DataError(f"{file}, line {row.line}: the path is empty. Fill it in or remove the line.")
        found = finder.find(written)
        if len(found) > 1:
            raise DataError(
                f"{file}, line {row.line}: '{written}' could be {found[0].absolute()} or {found[1].absolute()}. "
                "Set root to the folder that paths start from, or write the path in full."
            )
        if found and is_served(written) and (other := addresses.setdefault(found[0], row)).cells["path"] != written:
            raise DataError(
                f"{file}, line {row.line}: '{written}' and '{other.cells['path']}' would both be {found[0]}. "
                "Set root (--root) to the folder where the tool keeps the images."
            )
        paths += found
        if not found:
            missing.append(row)
    if missing:
        written = missing[0].cells["path"]
        places = (
            ""
            if os.path.isabs(written) and not is_served(written)
            else f" in {' or '.join(map(os.path.abspath, finder.bases))}"
        )
        also = f" Also missing: line {first_few(row.line for row in missing[1:])}." if missing[1:] else ""
        raise DataError(
            f"{file}, line {missing[0].line}: there is no file '{written}'{places}.{also} "
            f"Correct or remove the line, or set root (--root) to {_likely_root(file, written, bool(paths))}."
        )
    return paths


def _likely_root(file: Path, written: str, found_others: bool) -> str:
    """Kaggle keeps the images in a folder beside the list."""
    beside = [] if found_others else sorted(file.parent.glob("*/"))[:100]
    holders = [folder for folder in beside if PathFinder(file, folder).find(written)]
    return f"the folder that paths start from{f', perhaps {first_few(holders)}' if holders else ''}"
