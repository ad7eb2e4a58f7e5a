"""Lists of images and their labels, as records."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ssl_toolbox.core.errors import DataError, first_few, suggest
from ssl_toolbox.data.lists.paths import PathFinder
from ssl_toolbox.data.lists.rows import Record, is_class_number, is_clutter, label_key
from ssl_toolbox.data.lists.tables import LABEL_NAME, Row, Table, column_name, read_table

logger = logging.getLogger(__name__)


def read_list(
    file: str | Path,
    root: str | Path | None = None,
    *,
    label_column: str | None = None,
    exact_labels: bool = False,
    keep_repeats: bool = False,
) -> list[Record]:
    """A record for each image that the list names, in order and once.

    Args:
        file: a table that `read_table` takes. An empty label means unlabelled.
        root: the folder that paths start from; by default the list's own or the working directory.
        label_column: the heading of the labels, where the usual names do not settle it.
        exact_labels: keep labels apart that differ in case or spaces, and take -1 as a class like any other.
        keep_repeats: a record for each line instead. An image's copies form a group, so that no split parts them.
    """
    table = read_table(file, root)
    rows = [row for row in table.rows if not any(map(is_clutter, re.split(r"[/\\]", row.cells["path"])))]
    if not rows:
        raise DataError(f"{table.file} lists no images. Write a path and a label on each line.")
    column = _label_column(table, label_column)
    labels = read_labels(table.file, rows, column, exact_labels) if column else [None] * len(rows)
    records = [
        Record(path, label, row.cells.get("group") or None, row.line)
        for row, path, label in zip(rows, find_paths(table.file, rows, root), labels, strict=True)
    ]
    return _merge_repeats(table.file, records, keep_repeats)


def _label_column(table: Table, wanted: str | None) -> str | None:
    others = [name for name in table.columns if name not in ("path", "group")]
    if wanted is not None and others:
        if column_name(wanted) not in others:
            remedy = suggest(wanted, others) if table.header_line else "Add a header."
            raise DataError(f"{table.file}, line {table.header_line or 1}: no column is called '{wanted}'. {remedy}")
        return column_name(wanted)
    if "label" in others:
        return "label"
    if len(table.columns) > 2 and table.columns[0] in others and _counts_rows(table, table.columns[0]):
        del others[0]
    filled = [name for name in others if any(row.cells[name] for row in table.rows)]
    candidates = [name for name in others if LABEL_NAME.fullmatch(name)] or filled
    if len(candidates) > 1 and table.header_line:
        raise DataError(
            f"{table.file}, line {table.header_line}: the labels could be in any of {first_few(candidates)}. "
            "Call that column 'label', or name it in label_column."
        )
    if len(candidates) > 1:
        row = next(row for row in table.rows if row.cells[candidates[1]])
        raise DataError(
            f"{table.file}, line {row.line}: cannot tell the label among {[row.cells[name] for name in candidates]}. "
            "Add a header that calls its column 'label', or put quotation marks around a label of several parts."
        )
    if candidates and table.header_line and not LABEL_NAME.fullmatch(candidates[0]):
        logger.warning("%s has no column called 'label', so '%s' is taken as the labels.", table.file, candidates[0])
    return candidates[0] if candidates else None


def _counts_rows(table: Table, column: str) -> bool:
    """Whether this is the running number that pandas and R put in front."""
    values = [row.cells[column] for row in table.rows]
    running = any(values == [str(n) for n in range(start, start + len(values))] for start in (0, 1))
    return not LABEL_NAME.fullmatch(column) and (running or (table.header_line is not None and column == "#1"))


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
    paths, missing = [], []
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
        paths += found
        if not found:
            missing.append(row)
    if missing:
        written = missing[0].cells["path"]
        places = "" if os.path.isabs(written) else f" in {' or '.join(map(os.path.abspath, finder.bases))}"
        also = f" Also missing: line {first_few(row.line for row in missing[1:])}." if missing[1:] else ""
        raise DataError(
            f"{file}, line {missing[0].line}: there is no file '{written}'{places}.{also} "
            "Correct or remove the line, or set root to the folder that paths start from."
        )
    return paths


def _merge_repeats(file: Path, records: Sequence[Record], keep: bool) -> list[Record]:
    kept: dict[str, Record] = {}
    repeats = []
    for record in records:
        key = os.path.abspath(record.path)
        first = kept.setdefault(key, record)
        if first is record:
            continue
        for what, earlier, later in (("label", first.label, record.label), ("group", first.group, record.group)):
            if earlier and later and earlier != later:
                raise DataError(
                    f"{file}, line {record.line}: {record.path} has the {what} '{later}' here but '{earlier}' "
                    f"on line {first.line}. Keep one of the lines."
                )
        line = first.line if first.label or not record.label else record.line
        kept[key] = replace(first, label=first.label or record.label, group=first.group or record.group, line=line)
        repeats.append(record.line)
    if repeats and keep:
        keys = [os.path.abspath(record.path) for record in records]
        return [replace(kept[key], group=kept[key].group or key) for key in keys]
    if repeats:
        logger.warning("%s: an image counts once, so line %s added nothing.", file, first_few(repeats))
    return list(kept.values())
