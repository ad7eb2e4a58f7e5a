"""A folder's images under the labels, groups and splits of the tables that lie among them."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.columns import Columns, ListOptions, as_number, name_columns
from ssl_toolbox.data.tables.folders import UNUSED, Folder, log_other_files
from ssl_toolbox.data.tables.grids import column_name
from ssl_toolbox.data.tables.label_lists import find_paths, records_of
from ssl_toolbox.data.tables.paths import PathFinder
from ssl_toolbox.data.tables.reading import EXPORT_SUFFIXES, Table, read_table
from ssl_toolbox.data.tables.rows import Record, label_key
from ssl_toolbox.data.tables.split_names import split_in, split_named
from ssl_toolbox.data.tables.text import NoListError

logger = logging.getLogger(__name__)

_BATCH = re.compile(r"(?i)(^|[\W_])(batch|part|image|img|photo|data|folder|day|cam|camera|upload)s?([\W\d_]|$)|\d-\d")
_OF_LABELS = re.compile(r"(?i)label|metadata|annotation|classes")
_OF_NO_LABELS = re.compile(
    r"(?i).*(submission|predictions|credits|attribution|licen[cs]e).*|sample([\W_]?s[uo][bl].*)?"
    r"|corrections|review_answers|kept_from_finetuning|answers"
)
_REMEDY = "Give the table itself as the data. Or, if the folders are the classes, set `label_column` to none."


class _Listing(NamedTuple):
    """`split` is the one that it is named after, and `root` the folder that its paths start from, if not its own."""

    table: Table
    split: str | None
    root: Path | None


def read_folder(folder: Folder, options: ListOptions) -> list[Record]:
    placed = {os.path.abspath(each.path): each for each in folder.records} if folder.files else {}
    classes = {each.label for each in folder.records if each.label and each.split == "train"}
    listings = list(_listings(folder, options))
    log_other_files(folder.root, {path for _, path in folder.files} - {each.table.file for each in listings})
    listed = _listed(listings, placed, classes, options)
    labels = {each.label for own in listed.values() for each in own if each.label}
    labelled = {placed[path].split if path in placed else "train" for path, own in listed.items() if own[0].label}
    if not labels and folder.doubt:
        raise DataError(folder.doubt)
    if not labels and classes and options.multi_label:
        raise DataError(f"{folder.root} has class folders, which give an image one label. For several, give a list.")

    def by_place(place: Record) -> Record:
        """Where a table gives the labels, a folder is no class. One without a listed image may hold masks."""
        if place.label in labels or not labelled & {"train", place.split}:
            return place
        return Record(
            place.path, None, UNUSED if place.split == "train" and place.path.parent not in homes else place.split
        )

    records, homes = [], {own[0].path.parent for own in listed.values()}
    for path, own in listed.items():
        place = by_place(placed.get(path) or Record(own[0].path, None, "train"))
        split = "train" if place.split == UNUSED else place.split
        records += [replace(each, label=each.label or place.label, split=each.split or split) for each in own]
    rest = [by_place(each) for path, each in placed.items() if path not in listed] if listed else folder.records
    if unused := [each.path for each in rest if each.split == UNUSED]:
        logger.warning("Not used, as they are in no class, split or table: %s.", first_few(unused))
    folder.empty = [] if "train" in labelled else folder.empty
    return records + [each for each in rest if each.split != UNUSED]


def _listings(folder: Folder, options: ListOptions) -> Iterator[_Listing]:
    """The tables that list images. A Parquet shard may lie at any depth."""
    stems = {each.path.stem for each in folder.records} if folder.files else set()
    shards = {
        file: split_in("/".join([*parts, file.stem])) for parts, file in folder.files if file.suffix == ".parquet"
    }
    if len(homes := {file.parent for file, split in shards.items() if split == "train"}) > 1:
        raise DataError(f"{folder.root} holds several data sets: {first_few(sorted(homes))}. Give one of them.")
    for parts, file in folder.files:
        is_named = bool(file in shards or split_named(file.stem) or _OF_LABELS.search(file.stem))
        suffixes = (".csv", ".tsv", *EXPORT_SUFFIXES, *[".txt"] * bool(is_named or split_in(file.stem)))
        is_near = file in shards or len(parts) <= is_named or all(map(split_in, parts))
        if file.suffix.lower() not in suffixes or not is_near or _OF_NO_LABELS.fullmatch(file.stem):
            continue
        if file.stem in stems and not split_named(file.stem):  # a note about one image
            continue
        for root in (None, *[folder.root] * bool(parts)):
            if table := _table_in(file, root, options):
                if homes and file in shards and not shards[file]:
                    raise DataError(
                        f"{file} is not named after a split. Rename it, give it in `more`, or `exclude` it."
                    )
                yield _Listing(table, shards.get(file) or split_in(file.stem), root)
                break


def _table_in(file: Path, root: Path | None, options: ListOptions) -> Table | None:
    """None for a file about something else, and for one that `fit` wrote."""
    try:
        table = read_table(file, root, options.encoding, options.sheet)
    except DataError as error:
        if isinstance(error, NoListError) or file.suffix == ".txt":
            return None
        raise DataError(f"{error} If it is not about these images, `exclude` it.") from error
    sample, sources = list(filter(None, table.column("path")[:20])), {row.cells.get("source") for row in table.rows}
    is_ours = "suggested_label" in table.columns or sources & {"given", "corrected", "predicted"}
    return table if not is_ours and any(map(PathFinder(file, root, sample=sample).find, sample)) else None


def _listed(
    listings: Sequence[_Listing], placed: Mapping[str, Record], classes: set[str], options: ListOptions
) -> dict[str, list[Record]]:
    """What the tables together say of each image: one record, or one for each split that they put it in."""

    def rank(listing: _Listing) -> tuple[bool, bool]:
        has_labels = column_name(options.label_column or "") in listing.table.columns
        has_labels = (
            has_labels or not name_columns(listing.table, replace(options, is_training=False), classes).is_guess
        )
        return not has_labels, listing.split not in (None, "train")

    said, first = defaultdict[str, list[Record]](list), list[str]()
    for number, (table, split, root) in enumerate(sorted(listings, key=rank) if listings[1:] else listings):
        own = replace(options, root=root, is_training=options.is_training and not number)
        columns, paths = name_columns(table, own, classes), find_paths(table.file, table.rows, root)
        if first and columns.is_guess:  # such as the ages of a test set, beside a table of labels
            columns = columns._replace(labels=[name for name in first if name in table.columns])
        homes = [getattr(placed.get(os.path.abspath(path)), "label", None) for path in paths] if classes else []
        is_plain = options.multi_label or columns.one_hot or column_name(options.label_column or "") in columns.labels
        if len(classes) > 1 and not is_plain and not all(_BATCH.search(name) for name in set(homes) if name):
            columns = _beside_folders(table, columns, homes, bool(split) or 2 * len(homes) >= len(placed))
        first = first or columns.labels
        for record in records_of(table, columns, own, paths):
            records = said[os.path.abspath(record.path)]
            if other := next(
                (each.label for each in records if record.label and each.label not in (None, record.label)), None
            ):
                raise DataError(
                    f"{table.place(record.line)}: {record.path} is '{record.label}', but '{other}' in another "
                    "table of that folder. Give one of the tables as the data."
                )
            records.append(replace(record, split=record.split or split))
    for records in (own for own in said.values() if len(own) > 1):
        best = replace(
            max(records, key=lambda each: bool(each.label)), group=max(each.group or "" for each in records) or None
        )
        records[:] = [replace(best, split=name) for name in sorted({each.split for each in records if each.split})] or [
            best
        ]
    return said


def _beside_folders(table: Table, columns: Columns, homes: Sequence[str | None], is_whole: bool) -> Columns:
    """Its images lie in `homes`, which may be classes. Its labels count only if they plainly are something else."""
    rivals = []
    for name in columns.labels:
        pairs = [
            (row, home, row.cells[name])
            for row, home in zip(table.rows, homes, strict=True)
            if home and row.cells[name]
        ]
        tally = Counter((home, label_key(cell)) for _, home, cell in pairs)
        usual, values = dict(pair for pair, _ in reversed(tally.most_common())), {key for _, key in tally}
        namesakes = {home: label_key(home) for home in usual if label_key(home) in values}
        odd = [(row, home, cell) for row, home, cell in pairs if label_key(cell) != namesakes.get(home, usual[home])]
        if namesakes or (len(set(usual.values())) == len(usual) and 5 * len(odd) <= len(pairs)):
            for row, home, cell in odd[:1]:
                raise DataError(
                    f"{table.place(row.line)}: {row.cells['path']} is '{cell}', but lies in '{home}'. {_REMEDY}"
                )
            return columns._replace(labels=[], annotator=None)
        if not columns.is_guess or (
            2 * len(values) <= len(pairs) + 1 and None in map(as_number, values) and len(values) > 1
        ):
            rivals.append(name)
    if is_whole and {"label", "labels", "class", "target"} & set(rivals):
        return columns
    if rivals:
        folders = first_few(sorted(filter(None, set(homes))))
        raise DataError(
            f"the labels may be the folders ({folders}) or, in {table.file}, the column {first_few(rivals)}. {_REMEDY}"
        )
    return columns._replace(labels=[])
