"""From the folders and lists that a user names to the records of each split."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import ConfigError, DataError, first_few
from ssl_toolbox.data.tables import folders
from ssl_toolbox.data.tables.label_lists import read_list
from ssl_toolbox.data.tables.paths import Files, as_list, relative_if_possible
from ssl_toolbox.data.tables.rows import Record, mapped, names_in

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    """Records, and the folder or list that they came from."""

    origin: str | Path
    records: Sequence[Record]


def read_splits(
    train: str | Path,
    others: Mapping[str, Files | None],
    nested: bool = False,
    unsorted: bool = False,
    more: Sequence[str | Path] = (),
    exclude: Sequence[str | Path] = (),
    label_map: Mapping[str, str] | None = None,
    **list_options: Any,
) -> dict[str, Split]:
    """The records of each split, from a folder or a list alike. A training folder may hold the other splits."""
    root, batches = Path(train).expanduser(), [Path(each).expanduser() for each in more]
    given = [(name, Path(each).expanduser()) for name, origins in others.items() for each in as_list(origins)]
    found = folders.find_splits(root) if root.is_dir() else {"train": root}
    reader = _Reader([*found.values(), *(origin for _, origin in given), *batches], nested, unsorted, list_options)
    if shards := folders.find_shards(root):
        splits = {name: Split(files[0], reader.lists(files)) for name, files in shards.items()}
    elif found["train"] == root and root.is_dir() and (listing := folders.listing_in(root)):
        splits = _by_top_folder(root, listing, reader.listed_folder(root, listing))
    else:
        splits = {"train": reader.split("train", found["train"])}
    splits |= {name: reader.split(name, origin) for name, origin in found.items() if name not in splits}
    for name, origin in given:
        if name not in splits:
            splits[name] = reader.split(name, origin)
        elif Path(splits[name].origin).resolve() == origin.resolve():
            continue
        elif name == "unlabeled":
            splits[name] = _added(splits[name], reader.split(name, origin))
        else:
            raise ConfigError(
                f"names {origin}, but there is {splits[name].origin} too. Remove the key or the folder.", name
            )
    for folder in {root, found["train"]} if root.is_dir() else ():
        _warn_of_unused_listing(folder, reader.read)
    for batch in batches:
        for name, split in read_splits(batch, {}, nested, unsorted=True, **list_options).items():
            if split.records:
                splits[name] = _added(splits[name], split) if name in splits else split
    left_out = tuple(os.path.join(os.path.abspath(Path(each).expanduser()), "") for each in exclude)
    for name, split in list(splits.items()) if left_out or label_map else ():
        kept = [each for each in split.records if not (os.path.abspath(each.path) + os.sep).startswith(left_out)]
        splits[name] = Split(split.origin, mapped(kept, label_map or {}, list_options.get("multi_label", False)))
        if name != "train" and not kept:
            del splits[name]
    return splits


class _Reader:
    """Reads the training split first, whose classes then help to read the others' label sets."""

    def __init__(self, origins: Collection[Path], nested: bool, unsorted: bool, options: Mapping[str, Any]) -> None:
        self.origins, self.nested, self.unsorted, self.options = origins, nested, unsorted, options
        self.read: list[Path] = []
        self._known: set[str] = set()

    def split(self, name: str, origin: Path) -> Split:
        if not origin.exists():
            raise DataError(f"there is no folder or list {origin}. Check the path.")
        if not origin.is_dir():
            _warn_of_other_shards(origin)
            return Split(origin, self.lists([origin]))
        if name == "unlabeled":
            return Split(origin, folders.scan_unlabeled(origin))
        if shards := folders.find_shards(origin, name).get(name):
            return Split(shards[0], self.lists(shards))
        if listing := folders.listing_in(origin):
            return Split(listing, self.listed_folder(origin, listing))
        records = folders.scan_classes(origin, self.nested, self.origins, self.unsorted and name == "train")
        if name == "train":
            _warn_of_flat_splits(origin, records)
        return Split(origin, records)

    def lists(self, files: Iterable[Path]) -> list[Record]:
        records = []
        for file in files:
            records += read_list(file, known=self._known, **self.options)
            self.read.append(file)
            if self.options.get("multi_label"):
                self._known |= names_in(records, multi_label=True)
        return records

    def listed_folder(self, folder: Path, listing: Path) -> list[Record]:
        logger.info("The labels of %s come from %s.", folder, listing.name)
        records = self.lists([listing])
        listed = {os.path.abspath(record.path) for record in records}
        inner = [origin for origin in self.origins if origin != folder]
        images = (record.path for record in folders.scan_unlabeled(folder, skip=inner, quiet=True))
        if left := [path.relative_to(folder) for path in images if os.path.abspath(path) not in listed]:
            logger.warning("Not used, since %s does not list them: %s.", listing, first_few(left))
        return records


def _by_top_folder(root: Path, listing: Path, records: Sequence[Record]) -> dict[str, Split]:
    """One metadata file may list the images of train/ and of test/."""
    parts = defaultdict(list, train=list[Record]())
    for record in records:
        top = Path(relative_if_possible(record.path, root)).parts[0]
        name = folders.split_named(top)
        parts[name if name in ("val", "test") else "train"].append(record)
    return {name: Split(listing, own) for name, own in parts.items()}


def _added(first: Split, second: Split) -> Split:
    """Of an image that both name, the later label counts."""
    records = {os.path.abspath(record.path): record for record in first.records}
    for record in second.records:
        if record.label or os.path.abspath(record.path) not in records:
            records[os.path.abspath(record.path)] = record
    if not second.records:
        logger.warning("%s holds no images.", second.origin)
    return Split(f"{first.origin} with {second.origin}", list(records.values()))


def _warn_of_flat_splits(root: Path, records: Sequence[Record]) -> None:
    for label in sorted(names_in(records)):
        if folders.split_named(label) in ("val", "test"):
            logger.warning(
                "%s has no class folders in it, so it is trained on as the class '%s'. If it is a split, sort it into "
                "class folders; if it has no labels, move it away or call it unlabeled.",
                *(root / label, label),
            )


def _warn_of_unused_listing(folder: Path, read: Collection[Path]) -> None:
    for file in folders.listings(folder):
        if file not in read:
            logger.warning("The labels do not come from %s. To use it, give that file instead of the folder.", file)


def _warn_of_other_shards(file: Path) -> None:
    for shards in folders.find_shards(file.parent).values() if file.suffix == ".parquet" else ():
        if file in shards and len(shards) > 1:
            logger.warning("%s is one of %d parts. To read them all, give their folder.", file, len(shards))
