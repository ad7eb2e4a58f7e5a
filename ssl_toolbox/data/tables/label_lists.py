"""Lists of images and their labels, as records."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.columns import Columns, ListOptions, as_number, groups_in, name_columns, settled, splits_in
from ssl_toolbox.data.tables.label_sets import as_list, checked_names, split_cells
from ssl_toolbox.data.tables.label_texts import Place, meanings, refuse_continuous, refuse_joined
from ssl_toolbox.data.tables.paths import PathFinder, is_served
from ssl_toolbox.data.tables.reading import Row, Table, read_table
from ssl_toolbox.data.tables.rows import Record, Vote, join_labels, label_key
from ssl_toolbox.data.tables.spreadsheets import as_typed
from ssl_toolbox.data.tables.votes import merge_rows


def read_list(file: str | Path, root: str | Path | None = None, **keys: Any) -> list[Record]:
    """A record for each image that the list names, in order and once. The `keys` are those of `ListOptions`."""
    options = ListOptions(root, **keys)
    table = read_table(file, root, options.encoding, options.sheet)
    if not table.rows:
        raise DataError(f"{table.file} lists no images. Write a path and a label on each line.")
    return records_of(table, name_columns(table, options), options)


def records_of(table: Table, columns: Columns, options: ListOptions, paths: Sequence[Path] = ()) -> list[Record]:
    """`paths` are those of its rows, if they have been found already."""
    nothing, people = [None] * len(table.rows), dict[str, str]()
    labels = _labels(table, settled(table, columns, options.multi_label), options)
    splits = splits_in(table, columns.split) if columns.split else nothing
    groups = groups_in(table, columns.group) if columns.group else nothing
    records, paths = [], paths or find_paths(table.file, table.rows, options.root)
    for row, path, label, split, group in zip(table.rows, paths, labels, splits, groups, strict=True):
        person = as_typed(row.cells.get(columns.annotator or "", ""))
        vote = Vote(people.setdefault(label_key(person), person) or None, label or "")
        records.append(Record(path, label, split, group, row.line, votes=(vote,) * bool(columns.annotator and label)))
    return merge_rows(table.file, records, options.multi_label, options.keep_repeats)


def place_among(table: Table, cells: Sequence[str]) -> Place:
    """Where a text first is, as a cell or else as part of one."""
    return lambda text: table.place(
        table.rows[cells.index(text) if text in cells else next((n for n, c in enumerate(cells) if text in c), 0)].line
    )


def _labels(table: Table, columns: Columns, options: ListOptions) -> list[str | None]:
    if columns.one_hot:
        cells = _ticked(table, columns.labels, options.multi_label)
    else:
        cells = [";".join(filter(None, (row.cells[name] for name in columns.labels))) for row in table.rows]
        cells = [as_typed(cell) if cell[:1] == "'" else cell for cell in cells]
    place = place_among(table, cells)
    if table.has_lists and (odd := next((cell for cell in cells if cell.startswith(("{", '["{'))), None)):
        raise DataError(f"{place(odd)}: '{odd[:60]}' is not a label of a whole image. Name theirs in `label_column`.")
    headings = set(table.headings.values()) if columns.one_hot else set()
    options = replace(options, classes={*options.classes, *headings})
    if options.multi_label:
        return _label_sets(table, cells, _whole_names(table, cells, columns.annotator), options)
    if table.has_lists:
        cells[:] = [cell if (listed := as_list(cell)) is None else ";".join(sorted(listed)) for cell in cells]
    if not options.exact_labels and not options.keep_repeats:
        refuse_joined(dict.fromkeys(cells), place, options.classes)
        if options.is_training and not set(cells) <= {"", *options.classes}:
            refuse_continuous(cells, place, columns.is_guess and table.header_line is not None)
    return meanings(cells, place, options.exact_labels, options.classes)


def _label_sets(table: Table, cells: Sequence[str], whole: Collection[str], options: ListOptions) -> list[str | None]:
    lines = {cell: row.line for row, cell in zip(table.rows[::-1], cells[::-1], strict=True) if cell}
    names = split_cells({cell: table.place(line) for cell, line in lines.items()}, [*options.classes, *whole])
    every = [name for cell in cells for name in names.get(cell, ())]
    meant = dict(
        zip(every, meanings(every, place_among(table, cells), options.exact_labels, options.classes), strict=True)
    )
    sets = {cell: [meant[name] for name in own] for cell, own in names.items()}
    return [join_labels(filter(None, sets[cell])) if cell and sets[cell] != [None] else None for cell in cells]


def _ticked(table: Table, columns: Sequence[str], multi_label: bool) -> list[str]:
    """The headings that each row marks, joined. For single labels, a row that marks none has no label."""
    numbers = {cell: as_number(cell) for name in columns for cell in set(table.column(name)) if cell}
    no, names = 0 if 0 in numbers.values() else -1, [table.headings.get(c) or str(n) for n, c in enumerate(columns)]
    texts, valid = [], {cell for cell, number in numbers.items() if number in (no, 1)}
    valid |= set() if no in numbers.values() else {""}  # only the ones are written
    for row in table.rows:
        cells, place = [row.cells[name] for name in columns], table.place(row.line)
        if any(cells) and (stray := [name for name in columns if row.cells[name] not in valid]):
            raise DataError(
                f"{place}: '{row.cells[stray[0]]}' in the column '{stray[0]}' is neither {no} nor 1. Correct it. "
                "If the columns are not one-hot labels, name theirs in `label_column`."
            )
        own = [name for name, cell in zip(names, cells, strict=True) if numbers.get(cell) == 1]
        texts.append(join_labels(checked_names(own, place)) if multi_label and any(cells) else ";".join(own))
    return texts


def _whole_names(table: Table, cells: Sequence[str], voters: str | None) -> Collection[str]:
    """In a list with a row for each label, commas and spaces separate nothing, unless they join other cells."""
    said: dict[tuple[str, str], set[str]] = {}
    for row, cell in zip(table.rows, cells, strict=True):
        said.setdefault((row.cells["path"], row.cells[voters] if voters else ""), set()).add(cell)
    plain = {cell for cell in cells if not re.search(r"[;|\[]", cell)}
    if all(len(own - {""}) < 2 for own in said.values()):
        return ()
    for cell in sorted(plain):
        if len(words := re.split(r"[,\s]+", cell)) > 1 and plain.issuperset(words):
            place = place_among(table, cells)(cell)
            raise DataError(f"{place}: '{cell}' may be one label or several. Put ';' between labels, or after one.")
    return plain


def find_paths(file: Path, rows: Sequence[Row], root: str | Path | None) -> list[Path]:
    """The one existing file that each row names."""
    finder = PathFinder(file, root, sample=[row.cells["path"] for row in rows[:: 1 + len(rows) // 20]])
    paths, missing, addresses = [], [], dict[Path, Row]()
    for row in rows:
        written = row.cells["path"]
        if not written:
            raise DataError(f"{file}, line {row.line}: the path is empty. Fill it in or remove the line.")
        found = finder.find(written)
        if len(found) > 1:
            raise DataError(
                f"{file}, line {row.line}: '{written}' could be {found[0].absolute()} or {found[1].absolute()}. "
                "Write the path in full. Or give `root`, the folder that paths start from."
            )
        if found and is_served(written) and (other := addresses.setdefault(found[0], row)).cells["path"] != written:
            raise DataError(
                f"{file}, line {row.line}: '{written}' and '{other.cells['path']}' would both be {found[0]}. "
                "Use the folder where the tool keeps the images. Give it as `root`."
            )
        paths += found
        if not found:
            missing.append(row)
    if missing:
        written = missing[0].cells["path"]
        is_relative = is_served(written) or not os.path.isabs(written)
        places = f" in {' or '.join(map(os.path.abspath, finder.bases))}" * is_relative
        also = f" Also missing: line {first_few(row.line for row in missing[1:])}." if missing[1:] else ""
        raise DataError(
            f"{file}, line {missing[0].line}: there is no file '{written}'{places}.{also} "
            "Correct or remove the line. Or give `root`, the folder that paths start from."
        )
    return paths
