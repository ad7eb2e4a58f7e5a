"""A folder's images under the labels, groups and splits of the tables that lie among them."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.columns import ListOptions, name_columns
from ssl_toolbox.data.tables.delimited import has_image
from ssl_toolbox.data.tables.folders import UNUSED, Folder, log_other_files
from ssl_toolbox.data.tables.label_lists import records_of
from ssl_toolbox.data.tables.paths import PathFinder
from ssl_toolbox.data.tables.reading import EXPORT_SUFFIXES, Table, read_table
from ssl_toolbox.data.tables.rows import Record, label_key
from ssl_toolbox.data.tables.split_names import EVALUATED, split_in, split_named

logger = logging.getLogger(__name__)

_BATCH = re.compile(r"(?i)(^|[\W_])(batch|part|image|img|photo|data|folder|day|cam|camera|upload)s?([\W\d_]|$)|\d-\d")
_REMEDY = "Give the table itself as the data. Or, if the folders are the classes, set `label_column` to none."


def read_folder(folder: Folder, options: ListOptions) -> list[Record]:
    placed = {os.path.abspath(each.path): each for each in folder.records} if folder.files else {}
    listed, tables = dict[str, Record](), list(_tables(folder, options))
    for table, split in tables:
        for record in _listed(table, placed, options):
            place = placed.get(key := os.path.abspath(record.path))
            by_place = place.split if place and place.split != UNUSED else None
            record = replace(record, split=record.split or split or by_place or "train")
            if (other := listed.setdefault(f"{key} {record.split}", record)).label != record.label:
                raise DataError(
                    f"{table.place(record.line)}: {record.path} is '{record.label}', but '{other.label}' in another "
                    "table of that folder. Give one of the tables as the data."
                )
    log_other_files(folder.root, {path for _, path in folder.files} - {table.file for table, _ in tables})
    keys = {key.rpartition(" ")[0] for key in listed}
    rest = [each for key, each in placed.items() if key not in keys] if listed else folder.records
    if any(each.label and each.line is not None for each in listed.values()):  # so the folders are no classes
        homes, folder.empty = {each.path.parent for each in listed.values()}, []
        rest = [
            Record(each.path, None, each.split if each.path.parent in homes or each.split != "train" else UNUSED)
            for each in rest
        ]
    elif folder.doubt:
        raise DataError(folder.doubt)
    elif options.multi_label and any(each.label for each in folder.records):
        raise DataError(f"{folder.root} has class folders, which give an image one label. For several, give a list.")
    if unused := [each.path for each in rest if each.split == UNUSED]:
        logger.warning("Not used, as they are in no class, split or table: %s.", first_few(unused))
    return [*listed.values(), *(each for each in rest if each.split != UNUSED)]


def _tables(folder: Folder, options: ListOptions) -> Iterator[tuple[Table, str | None]]:
    """Those that list images, each with the split that it is named after."""
    if (folder.root / "recipe.py").exists():  # the tables are a project's results
        return
    stems = {each.path.stem for each in folder.records} if folder.files else set()
    shards = {path: next(filter(None, map(split_in, (path.stem, *parts[::-1]))), None) for parts, path in folder.files}
    shards = {path: split for path, split in shards.items() if path.suffix == ".parquet"}
    if len(homes := {path.parent for path, split in shards.items() if split == "train"}) > 1:
        raise DataError(f"{folder.root} holds several data sets: {first_few(sorted(homes))}. Give one of them.")
    for parts, file in folder.files:
        is_named = split_named(file.stem) or re.search("label|metadata|annotation|classes", file.stem.lower())
        suffixes = (".csv", ".tsv", *EXPORT_SUFFIXES, *[".txt"] * bool(is_named or split_in(file.stem)))
        is_near = file in shards or all(map(split_in, parts)) or (len(parts) == 1 and file.stem == "metadata")
        if (
            file.suffix.lower() not in suffixes
            or not is_near
            or file.stem in stems
            or "submission" in file.stem.lower()
        ):
            continue
        try:
            table = read_table(file, None, options.encoding, options.sheet)
        except DataError:
            if file.suffix not in (".json", ".txt") and (is_named or has_image(file.read_text("latin-1")[:10_000])):
                raise
            continue
        sample = [row.cells["path"] for row in table.rows[:20]]
        is_ours = {"suggested_label", "unknown_score"} & set(table.columns) or table.columns[-1:] == ["confidence"]
        if not is_ours and any(map(PathFinder(file, sample=sample).find, filter(None, sample))):
            if homes and file in shards and not shards[file]:
                raise DataError(f"{file} is not named after a split. Rename it, give it in `more`, or `exclude` it.")
            yield table, shards.get(file) or split_in(file.stem)


def _listed(table: Table, placed: Mapping[str, Record], options: ListOptions) -> Sequence[Record]:
    """Where the folders are the classes, a record has their label and no `line`."""
    finder = PathFinder(table.file, sample=table.column("path")[:20])
    found = (os.path.abspath(min(finder.find(cell), default="")) for cell in table.column("path"))
    homes = [getattr(placed.get(path), "label", None) for path in found]
    folders = {each.label for each in placed.values() if each.label and each.split not in (*EVALUATED, UNUSED)}
    may_be_classes = (
        len(folders) > 1 and not options.multi_label and not all(map(_BATCH.search, set(filter(None, homes))))
    )
    columns = name_columns(table, options, folders)
    if may_be_classes and columns.is_guess:
        values = {name: set(table.column(name)) for name in columns.labels}
        agrees = any(
            len(set(zip(homes, table.column(name), strict=True))) == len(own) == len(set(homes))
            for name, own in values.items()
        )
        if not agrees and (rivals := [name for name, own in values.items() if 2 * len(own) <= len(homes) + 1]):
            raise DataError(
                f"the labels may be the folders ({first_few(sorted(folders))}) or, in {table.file}, the column "
                f"{first_few(rivals)}. {_REMEDY}"
            )
        columns = columns._replace(labels=[])
    records = records_of(table, columns, replace(options, root=None))
    pairs = [(each, getattr(placed.get(os.path.abspath(each.path)), "label", None)) for each in records]
    tally = Counter((name, record.label) for record, name in pairs if record.label and name)
    given, usual = (
        {label_key(label): label for _, label in tally},
        dict(reversed([pair for pair, _ in tally.most_common()])),
    )
    namesakes = {name: given[label_key(name)] for name in usual if label_key(name) in given}
    usual |= namesakes
    odd = [(each, name) for each, name in pairs if each.label and name and each.label != usual[name]]
    follow = len(set(usual.values())) == len(usual) > 1 and 5 * len(odd) <= len(pairs)
    if columns.labels and not (may_be_classes and (namesakes or follow)):
        return records
    for record, name in odd[:1]:
        raise DataError(
            f"{table.place(record.line)}: {record.path} is '{record.label}', but lies in '{name}'. {_REMEDY}"
        )
    return [replace(each, label=name, line=None, votes=()) if name else each for each, name in pairs]
