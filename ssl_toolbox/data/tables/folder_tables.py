"""A folder's images under the labels, groups and splits of the tables that lie among them."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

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
_RESULTS = re.compile(r"(?i).*(submission|predictions).*|corrections|review_answers|kept_from_finetuning|answers")
_REMEDY = "Give the table itself as the data. Or, if the folders are the classes, set `label_column` to none."


def read_folder(folder: Folder, options: ListOptions) -> list[Record]:
    placed = {os.path.abspath(each.path): each for each in folder.records} if folder.files else {}
    listed, tables, folders_are_classes = dict[tuple[str, str], Record](), list(_tables(folder, options)), True
    for table, named_split in tables:
        records, gives_labels = _listed(table, placed, options)
        folders_are_classes &= not gives_labels
        for record in records:
            place = placed.get(path := os.path.abspath(record.path))
            split = record.split or named_split or (place and place.split != UNUSED and place.split) or "train"
            if (other := listed.setdefault((path, split), replace(record, split=split))).label != record.label:
                raise DataError(
                    f"{table.place(record.line)}: {record.path} is '{record.label}', but '{other.label}' in another "
                    "table of that folder. Give one of the tables as the data."
                )
    log_other_files(folder.root, {path for _, path in folder.files} - {table.file for table, _ in tables})
    paths, homes = {path for path, _ in listed}, {each.path.parent for each in listed.values()}
    rest = [each for path, each in placed.items() if path not in paths] if listed else folder.records
    if not folders_are_classes:  # then a folder without a listed image may hold masks or thumbnails
        splits = (UNUSED if each.split == "train" and each.path.parent not in homes else each.split for each in rest)
        rest, folder.empty = [Record(each.path, None, split) for each, split in zip(rest, splits, strict=True)], []
    elif folder.doubt:
        raise DataError(folder.doubt)
    elif options.multi_label and any(each.label for each in folder.records):
        raise DataError(f"{folder.root} has class folders, which give an image one label. For several, give a list.")
    if unused := [each.path for each in rest if each.split == UNUSED]:
        logger.warning("Not used, as they are in no class, split or table: %s.", first_few(unused))
    return [*listed.values(), *(each for each in rest if each.split != UNUSED)]


def _tables(folder: Folder, options: ListOptions) -> Iterator[tuple[Table, str | None]]:
    """Those that list images, each with the split that it is named after. A Parquet shard may lie at any depth."""
    stems = {each.path.stem for each in folder.records} if folder.files else set()
    shards = {
        file: split_in("/".join([*parts, file.stem])) for parts, file in folder.files if file.suffix == ".parquet"
    }
    if len(homes := {file.parent for file, split in shards.items() if split == "train"}) > 1:
        raise DataError(f"{folder.root} holds several data sets: {first_few(sorted(homes))}. Give one of them.")
    for parts, file in folder.files:
        is_near = file in shards or all(map(split_in, parts)) or (len(parts) == 1 and file.stem == "metadata")
        if (
            is_near
            and file.stem not in stems
            and not _RESULTS.fullmatch(file.stem)
            and (table := _table_in(file, options))
        ):
            if homes and file in shards and not shards[file]:
                raise DataError(f"{file} is not named after a split. Rename it, give it in `more`, or `exclude` it.")
            yield table, shards.get(file) or split_in(file.stem)


def _table_in(file: Path, options: ListOptions) -> Table | None:
    """None for a file about something else, such as a licence, or one that a model wrote."""
    is_named = split_named(file.stem) or re.search("label|metadata|annotation|classes", file.stem.lower())
    if file.suffix.lower() not in (".csv", ".tsv", *EXPORT_SUFFIXES, *[".txt"] * bool(is_named or split_in(file.stem))):
        return None
    try:
        table = read_table(file, None, options.encoding, options.sheet)
    except DataError:
        if file.suffix in (".json", ".txt") or not (is_named or has_image(file.read_text("latin-1")[:10_000])):
            return None
        raise
    sample = list(filter(None, table.column("path")[:20]))
    is_ours = "suggested_label" in table.columns or {"source", "confidence"} <= set(table.columns)
    return table if not is_ours and any(map(PathFinder(file, sample=sample).find, sample)) else None


def _listed(table: Table, placed: Mapping[str, Record], options: ListOptions) -> tuple[Sequence[Record], bool]:
    """Its records, and whether their labels are its own. If not, they are those of the class folders."""

    def folder_of(path: str | Path) -> str | None:
        return place.label if (place := placed.get(os.path.abspath(path))) else None

    finder = PathFinder(table.file, sample=table.column("path")[:20])
    homes = [folder_of(min(finder.find(cell), default="")) for cell in table.column("path")]
    folders = {each.label for each in placed.values() if each.label and each.split not in (*EVALUATED, UNUSED)}
    are_batches = all(_BATCH.search(name) for name in set(homes) if name)
    may_be_classes = len(folders) > 1 and not (options.multi_label or are_batches)
    columns = name_columns(table, options, folders)
    if may_be_classes and columns.is_guess:
        _refuse_rivals(table, columns.labels, homes)
        columns = columns._replace(labels=[])
    records = records_of(table, columns, replace(options, root=None))
    names = [folder_of(each.path) for each in records]
    if columns.labels and not (may_be_classes and _labels_follow(table, records, names)):
        return records, any(each.label for each in records)
    return [
        replace(each, label=name, votes=()) if name else each for each, name in zip(records, names, strict=True)
    ], False


def _refuse_rivals(table: Table, columns: Sequence[str], homes: Sequence[str | None]) -> None:
    """Unless one column is the folders under other names, those whose values repeat may be the labels as well."""
    sizes = {name: len(set(table.column(name))) for name in columns}
    if any(len({*zip(homes, table.column(name), strict=True)}) == sizes[name] == len({*homes}) for name in columns):
        return
    if rivals := [name for name in columns if 2 * sizes[name] <= len(homes) + 1]:
        folders = first_few(sorted(filter(None, set(homes))))
        raise DataError(
            f"the labels may be the folders ({folders}) or, in {table.file}, the column {first_few(rivals)}. {_REMEDY}"
        )


def _labels_follow(table: Table, records: Sequence[Record], folders: Sequence[str | None]) -> bool:
    """Whether the labels are the images' folders, by name or because they mostly go with them. Then all must."""
    pairs = [(each, name) for each, name in zip(records, folders, strict=True) if each.label and name]
    tally = Counter((name, each.label or "") for each, name in pairs)
    usual = dict(pair for pair, _ in reversed(tally.most_common()))
    labels = {label_key(label): label for _, label in tally}
    namesakes = {name: labels[label_key(name)] for name in usual if label_key(name) in labels}
    odd = [(each, name) for each, name in pairs if each.label != namesakes.get(name, usual[name])]
    follow = bool(namesakes) or (len(set(usual.values())) == len(usual) > 1 and 5 * len(odd) <= len(pairs))
    if follow and odd:
        each, name = odd[0]
        raise DataError(f"{table.place(each.line)}: {each.path} is '{each.label}', but lies in '{name}'. {_REMEDY}")
    return follow
