"""Finding the images in folders, as records."""

import logging
import os
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.images import IMAGE_SUFFIXES
from ssl_toolbox.data.lists.rows import Record, is_clutter

logger = logging.getLogger(__name__)

_SPLIT_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("unlabeled", "unlabelled"), "unlabeled"),
}


def find_splits(root: str | Path) -> dict[str, Path]:
    """The folders for "train" and, where `root` has them, for "unlabeled", "val" and "test".

    A folder called train, val or test is a split only if it holds class folders; otherwise it is a class.
    """
    root = Path(root).expanduser()
    folders = _subfolders(root)
    classes = {folder.name for folder in folders if folder.name.lower() not in _SPLIT_OF}
    splits: dict[str, Path] = {}
    for folder in folders:
        if (split := _SPLIT_OF.get(folder.name.lower())) is None:
            continue
        inside = {subfolder.name for subfolder in _subfolders(folder)}
        holds_classes = bool(inside & classes if classes else inside)
        if (split == "unlabeled" or holds_classes) and splits.setdefault(split, folder) != folder:
            raise DataError(f"{root} has two {split} folders, {splits[split].name} and {folder.name}. Merge them.")
    if "train" in splits and (unused := [folder for folder in folders if folder not in splits.values()]):
        logger.warning("Not used, since the classes are in %s: %s.", splits["train"], first_few(unused))
    return {"train": root} | splits


def scan_classes(
    root: str | Path, nested: bool = False, skip: Collection[str | Path] = (), unsorted: bool = False
) -> list[Record]:
    """The images under each class folder of `root`, in sorted order, leaving out the folders in `skip`.

    The label is the top folder's name or, if `nested`, the whole path of the folder that holds the image. If
    `unsorted`, the images in `root` itself are there too, without a label.
    """
    root = Path(root).expanduser()
    skipped = {Path(folder).expanduser().resolve() for folder in skip}
    records, loose, used = [], [], set()
    for path in _images(root, skipped):
        if folders := path.parts[len(root.parts) : -1]:
            label = "/".join(folders) if nested else folders[0]
            records.append(Record(path, unicodedata.normalize("NFC", label)))
            used.add(folders[0])
        elif unsorted:
            records.append(Record(path))
        else:
            loose.append(path.name)
    if unsorted:
        return records
    if not records:
        raise DataError(f"{root} has no class folders with images. Arrange them as {root / 'CLASS' / 'IMAGE.jpg'}.")
    if loose:
        logger.warning(
            "%s: skipped images outside any class folder: %s. Move them to unlabeled/.", root, first_few(loose)
        )
    if empty := [each.name for each in _subfolders(root) if each.name not in used and each.resolve() not in skipped]:
        logger.warning("%s: folders without images are not classes: %s.", root, first_few(empty))
    return records


def class_folders(root: str | Path) -> list[Path]:
    """The folders that name classes, whether or not they hold an image."""
    splits = find_splits(root)
    return [folder for folder in _subfolders(splits["train"]) if folder not in splits.values()]


def holds_sorted_images(root: str | Path) -> bool:
    files = (path for folder in class_folders(root) for path in _files(folder, frozenset()))
    return any(path.name.lower().endswith(IMAGE_SUFFIXES) for path in files)


def scan_unlabeled(root: str | Path) -> list[Record]:
    """Every image under `root`, at any depth, in sorted order."""
    return [Record(path) for path in _images(Path(root).expanduser(), set())]


def _images(root: Path, skipped: Collection[Path]) -> list[Path]:
    images: list[Path] = []
    others: list[Path] = []
    for path in _files(root, frozenset(skipped) - {root.resolve()}):
        (images if path.name.lower().endswith(IMAGE_SUFFIXES) else others).append(path)
    if others:
        logger.info("%s: skipped files not named as images: %s.", root, first_few(p.relative_to(root) for p in others))
    return images


def _files(folder: Path, closed: frozenset[Path]) -> Iterator[Path]:
    """Follows links, except into `closed`, which gains each ancestor so that a loop of links ends."""
    if (real := folder.resolve()) in closed:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files(folder / entry.name, closed | {real})
        else:
            yield folder / entry.name


def _subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _entries(folder) if entry.is_dir()]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise DataError(f"cannot read the folder {folder}: {error.strerror}. Check the path.") from error
    return [entry for entry in entries if not entry.name.startswith(".") and not is_clutter(entry.name)]
