"""From the folders and lists that a user names to the records of each split."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.tables.columns import ListOptions
from ssl_toolbox.data.tables.exports.roboflow import with_group
from ssl_toolbox.data.tables.folder_tables import read_folder
from ssl_toolbox.data.tables.folders import Folder, scan_unlabeled
from ssl_toolbox.data.tables.label_lists import read_list
from ssl_toolbox.data.tables.paths import Files, as_list
from ssl_toolbox.data.tables.rows import Record, mapped, names_in
from ssl_toolbox.data.tables.split_names import EVALUATED

READING_KEYS = (
    *("nested", "more", "exclude", "label_map", "classes", "multi_label", "exact_labels", "encoding", "sheet"),
    *("label_column", "group_column", "split_column"),
)
"""Those that `read_splits` takes from a config's `data` section, apart from `root`."""


@dataclass(frozen=True)
class Split:
    """Records, the folder or list that they came from, and its class folders that hold no image."""

    origin: str | Path
    records: Sequence[Record]
    empty: Sequence[str] = ()


def read_splits(
    train: str | Path,
    others: Mapping[str, Files | None],
    nested: bool = False,
    more: Sequence[str | Path] = (),
    exclude: Sequence[str | Path] = (),
    label_map: Mapping[str, str] | None = None,
    **keys: Any,
) -> dict[str, Split]:
    """The records of each split, from a folder or a list alike, whose `keys` are those of `ListOptions`.

    The training data, and each batch in `more`, may hold the other splits too.
    """
    given = [(name, Path(each).expanduser()) for name, origins in others.items() for each in as_list(origins)]
    batches, left_out = ([Path(each).expanduser() for each in paths] for paths in ([train, *more], exclude))
    skip = [*batches, *left_out, *(origin for name, origin in given)]
    keys["classes"], splits = [*(keys.get("classes") or ()), *(label_map or ())], dict[str, Split]()
    for batch in batches:
        for name, split in _read(batch, skip, nested, ListOptions(**keys)).items():
            name = "unlabeled" if name in EVALUATED and not names_in(split.records) else name  # as in a competition
            splits[name] = _added(splits.get(name), split)
        known = names_in(splits["train"].records, keys.get("multi_label", False))
        keys |= {"classes": {*keys["classes"], *known}, "is_training": False}
    for name, origin in given:
        records = _read_as(name, origin, skip, nested, ListOptions(**keys))
        if name in EVALUATED and name in splits and records != splits[name].records:
            raise DataError(f"there are two {name} sets, {origin} and {splits[name].origin}. Leave one of them out.")
        splits[name] = _added(splits.get(name), Split(origin, records))
    starts = tuple(os.path.join(os.path.abspath(each), "") for each in left_out)
    for name, split in splits.items() if starts or label_map else ():
        kept = [each for each in split.records if not (os.path.abspath(each.path) + os.sep).startswith(starts)]
        splits[name] = replace(split, records=mapped(kept, label_map or {}, keys.get("multi_label", False)))
    return {name: split for name, split in splits.items() if split.records or name == "train"}


def read_test_set(origin: Path, section: Mapping[str, Any]) -> Split:
    """As the `test` of a config with this `data` section would be read."""
    keys = {key: section[key] for key in READING_KEYS[4:] if section.get(key)}
    options = ListOptions(**keys, is_training=False)
    return Split(origin, _read_as("test", origin, (), bool(section.get("nested")), options))


def _read(origin: Path, skip: Iterable[Path], nested: bool, options: ListOptions) -> dict[str, Split]:
    if not origin.exists():
        raise DataError(f"there is no folder or list {origin}. Check the path.")
    folder = Folder(origin, skip, nested, options.classes) if origin.is_dir() else None
    parts = defaultdict(list, train=list[Record]())
    for record in read_folder(folder, options) if folder else read_list(origin, **vars(options)):
        parts[record.split or "train"].append(with_group(record))
    splits = {name: Split(f"the {name} part of {origin}", own) for name, own in parts.items()}
    return splits | {"train": Split(origin, parts["train"], folder.empty if folder and not nested else ())}


def _read_as(name: str, origin: Path, skip: Iterable[Path], nested: bool, options: ListOptions) -> Sequence[Record]:
    """All that `origin` holds or, if it has such a split, that one."""
    if name == "unlabeled" and origin.is_dir() and (images := scan_unlabeled(origin)):
        return list(map(with_group, images))
    # The labels of an unlabelled list may be anything.
    found = _read(origin, skip, nested, replace(options, exact_labels=True) if name == "unlabeled" else options)
    records = found[name].records if name in found else [each for own in found.values() for each in own.records]
    if not records and name in EVALUATED:
        raise DataError(f"{origin} holds no images. Check the path.")
    return records


def _added(first: Split | None, second: Split) -> Split:
    """Of an image that both name, the later label counts."""
    if not first or first.records == second.records:
        return first or second
    records = {os.path.abspath(record.path): record for record in first.records}
    for record in second.records:
        if record.label or os.path.abspath(record.path) not in records:
            records[os.path.abspath(record.path)] = record
    return Split(f"{first.origin} with {second.origin}", list(records.values()), first.empty)
