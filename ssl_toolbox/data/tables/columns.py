"""Which columns of a table hold the labels and the annotators."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ssl_toolbox.core.errors import DataError, first_few, suggest
from ssl_toolbox.data.tables.grids import LABEL_NAME, column_name
from ssl_toolbox.data.tables.label_sets import checked_names
from ssl_toolbox.data.tables.reading import Row, Table
from ssl_toolbox.data.tables.rows import join_labels

logger = logging.getLogger(__name__)

_ANNOTATOR_NAME = re.compile(r"(annotator|labell?er|rater|worker)(_?(id|name))?")
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def as_number(cell: str) -> float | None:
    """A mark as any program writes it: 1, 1.0, 1e+00, TRUE or yes."""
    try:
        return float(cell)
    except ValueError:
        return _WORDS.get(cell.casefold())


def annotator_column(table: Table, label_column: str | None) -> str | None:
    others = [name for name in table.columns if name not in ("path", "group")]
    named = [name for name in others if _ANNOTATOR_NAME.fullmatch(name) and name != column_name(label_column or "")]
    named = [name for name in named if not _is_a_class(table, name)]
    return min(named, key=lambda name: name != "annotator") if named and len(others) > 1 else None


def group_column(table: Table) -> str | None:
    return "group" if "group" in table.columns and not _is_a_class(table, "group") else None


def _is_a_class(table: Table, column: str) -> bool:
    """Whether this is one of the one-hot columns, although it is called "worker" or "group"."""

    def has_marks(name: str) -> bool:
        return all(not row.cells[name] or as_number(row.cells[name]) in (0, 1) for row in table.rows)

    others = [name for name in table.columns if name not in ("path", column)]
    if any(map(LABEL_NAME.fullmatch, others)) or not has_marks(column) or not any(map(has_marks, others)):
        return False
    return len({row.cells["path"] for row in table.rows}) == len(table.rows)


def label_cells(table: Table, wanted: str | None, multi_label: bool) -> list[str]:
    """Each row's label as written. One-hot columns give their headings, joined."""
    not_labels = ("path", group_column(table), annotator_column(table, wanted))
    others = [name for name in table.columns if name not in not_labels]
    if wanted is not None and others:
        if column_name(wanted) not in others:
            remedy = suggest(wanted, others) if table.header_line else "Add a header."
            raise DataError(f"{table.place(table.header_line or 1)}: no column is called '{wanted}'. {remedy}")
        return [row.cells[column_name(wanted)] for row in table.rows]
    if len(table.columns) > 2 and table.columns[0] in others and _counts_rows(table, table.columns[0]):
        del others[0]
    filled = [name for name in others if any(row.cells[name] for row in table.rows)]
    named = ["label"] if "label" in others else [name for name in others if LABEL_NAME.fullmatch(name)]
    if (joined := _one_hot(table, filled, named, multi_label)) is not None:
        return joined
    candidates = named or filled
    if len(candidates) > 1 and multi_label and not table.header_line:
        return [";".join(filter(None, (row.cells[name] for name in candidates))) for row in table.rows]
    _check_only_one(table, candidates)
    return [row.cells[candidates[0]] if candidates else "" for row in table.rows]


def _check_only_one(table: Table, candidates: Sequence[str]) -> None:
    if len(candidates) > 1 and table.header_line:
        raise DataError(
            f"{table.place(table.header_line)}: the labels could be in any of {first_few(candidates)}. Call that "
            "column 'label', or name it in label_column. Columns of 0 and 1 for several labels need --multi-label."
        )
    if len(candidates) > 1:
        row = next(row for row in table.rows if row.cells[candidates[1]])
        raise DataError(
            f"{table.place(row.line)}: cannot tell the label among {[row.cells[name] for name in candidates]}. "
            "Add a header that calls its column 'label', or use --multi-label if all are labels."
        )
    if candidates and table.header_line and not LABEL_NAME.fullmatch(candidates[0]):
        logger.warning("%s has no column called 'label', so '%s' is taken as the labels.", table.file, candidates[0])


def _counts_rows(table: Table, column: str) -> bool:
    """Whether this is the running number that pandas and R put in front."""
    values = [row.cells[column] for row in table.rows]
    running = any(values == [str(n) for n in range(start, start + len(values))] for start in (0, 1))
    return not LABEL_NAME.fullmatch(column) and (running or (table.header_line is not None and column == "#1"))


def _one_hot(table: Table, filled: Sequence[str], named: Sequence[str], multi_label: bool) -> list[str] | None:
    """None unless the labels are columns of 0 and 1, or of -1 and 1."""
    if named == ["label"] or len(filled) < 2:
        return None
    counts = {name: Counter(row.cells[name] for row in table.rows if row.cells[name]) for name in filled}
    number = {cell: as_number(cell) for own in counts.values() for cell in own}
    columns = [
        name
        for name, own in counts.items()
        if 2 * sum(count for cell, count in own.items() if number[cell] in (-1, 0, 1)) > own.total()
    ]
    unused = [name for name in filled if name not in columns]
    if len(columns) < 2 or set(named) & set(unused) or (unused and not table.header_line):
        return None
    names = {name: table.headings.get(name) or str(number) for number, name in enumerate(columns)}
    ticked = [[names[name] for name in columns if number.get(row.cells[name]) == 1] for row in table.rows]
    one_each = all(len(own) <= 1 for own in ticked)
    if not multi_label and len(named) == 1 and not (one_each and len(columns) > 2):  # a binary label beside flags
        return None
    if not multi_label and (unused or not table.header_line) and not one_each:
        return None
    _check_marks(table, columns, {cell: number[cell] for name in columns for cell in counts[name]})
    level = logging.WARNING if unused else logging.INFO
    rest = f" Not used: {first_few(unused)}. If the labels are there, set label_column." if unused else ""
    logger.log(level, "%s: the columns %s are read as one-hot labels.%s", table.file, first_few(names.values()), rest)
    rows = [replace(row, cells={name: row.cells[name] for name in columns}) for row in table.rows]
    return _joined(table, rows, ticked, single=one_each and not multi_label)


def _check_marks(table: Table, columns: Sequence[str], numbers: Mapping[str, float | None]) -> None:
    valid = (0, 1) if 0 in numbers.values() else (-1, 1)
    if stray := {cell for cell, number in numbers.items() if number not in valid}:
        row, name = next((row, name) for row in table.rows for name in columns if row.cells[name] in stray)
        raise DataError(
            f"{table.place(row.line)}: '{row.cells[name]}' in the column '{name}' is neither {valid[0]} nor 1. "
            "Correct it or, if the columns are not one-hot labels, set label_column."
        )


def _joined(table: Table, rows: Sequence[Row], ticked: Sequence[list[str]], single: bool) -> list[str]:
    answered = [(row, own) for row, own in zip(rows, ticked, strict=True) if any(row.cells.values())]
    has_zeros = any(len(own) < sum(map(bool, row.cells.values())) for row, own in answered)
    if has_zeros and (gaps := [row.line for row, _ in answered if not all(row.cells.values())]):
        logger.warning("%s: an empty cell beside filled ones is read as 0.", table.place(first_few(gaps)))
    if single:
        if zeros := [row.line for row, own in answered if not own]:
            warn_of_empty_sets(table, zeros)
        return ["".join(own) for own in ticked]
    return [
        join_labels(checked_names(own, table.place(row.line))) if any(row.cells.values()) else ""
        for row, own in zip(rows, ticked, strict=True)
    ]


def warn_of_empty_sets(table: Table, lines: Sequence[int]) -> None:
    logger.warning(
        "%s: a row that marks no class is read as unlabelled. If it means that no label applies, use --multi-label "
        "(multi_label=True).",
        table.place(first_few(lines)),
    )
