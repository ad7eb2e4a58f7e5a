"""Finding the images in folders, as records."""

import logging
import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.images.decoding import IMAGE_SUFFIXES
from ssl_toolbox.data.tables.rows import Record, is_clutter

logger = logging.getLogger(__name__)

_SPLIT_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("unlabeled", "unlabelled"), "unlabeled"),
}
_LISTINGS = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")


def split_named(name: str) -> str | None:
    return _SPLIT_OF.get(name.lower())


def listings(folder: Path) -> list[Path]:
    """The lists that Hugging Face and Roboflow put among the images."""
    return [folder / name for name in _LISTINGS if (folder / name).is_file()]


def listing_in(folder: Path) -> Path | None:
    """The list that labels a folder's images, unless they are sorted into class folders."""
    if not (files := listings(folder)):
        return None
    filled = [each for each in _subfolders(folder) if not split_named(each.name) and _holds_images(each)]
    return files[0] if len(filled) < 2 else None


def find_shards(root: Path, default: str = "train") -> dict[str, list[Path]]:
    """The Parquet files of each split, in a folder without images: `data/train-00000-of-00002.parquet` and so on."""
    files = sorted([*root.glob("*.parquet"), *root.glob("data/*.parquet")]) if root.is_dir() else []
    if not files or listings(root) or _holds_images(root):
        return {}
    shards: dict[str, list[Path]] = {}
    for file in files:
        named = [split for word in re.split(r"[\W_]", file.stem) if (split := split_named(word))]
        shards.setdefault(named[-1] if named else default, []).append(file)
    return {default: shards.pop(default)} | shards if default in shards else {}


def find_splits(root: str | Path) -> dict[str, Path]:
    """The folders for "train" and, where `root` has them, for "unlabeled", "val" and "test".

    A folder called train, val or test is a split if it holds class folders or a list of labels, and else a class.
    """
    root = Path(root).expanduser()
    folders = _subfolders(root)
    classes = {folder.name for folder in folders if folder.name.lower() not in _SPLIT_OF}
    splits: dict[str, Path] = {}
    for folder in folders:
        if (split := _SPLIT_OF.get(folder.name.lower())) is None:
            continue
        inside = set() if split == "unlabeled" else {subfolder.name for subfolder in _subfolders(folder)}
        holds_classes = (
            split == "unlabeled" or bool(inside & classes if classes else inside) or _is_listed(folder, bool(classes))
        )
        if holds_classes and splits.setdefault(split, folder) != folder:
            raise DataError(f"{root} has two {split} folders, {splits[split].name} and {folder.name}. Merge them.")
    if "train" in splits and listings(root) and not listings(splits["train"]) and len(_subfolders(splits["train"])) < 2:
        del splits["train"]  # train/images/, which the list in the root labels
    if "train" in splits and (unused := [folder for folder in folders if folder not in splits.values()]):
        logger.warning("Not used, since the classes are in %s: %s.", splits["train"], first_few(unused))
    return {"train": root} | splits


def _is_listed(folder: Path, beside_classes: bool) -> bool:
    """Beside class folders, one called train is a class whatever else it holds."""
    is_class = beside_classes and split_named(folder.name) == "train"
    return not is_class and bool(listings(folder) or find_shards(folder, split_named(folder.name) or ""))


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
    if _has_list(splits["train"]):
        return []
    return [folder for folder in _subfolders(splits["train"]) if folder not in splits.values()]


def folder_classes(root: str | Path, skip: Collection[str | Path]) -> list[str]:
    """The names of those, leaving out the folders in `skip`."""
    skipped = {Path(folder).expanduser().resolve() for folder in skip}
    return [unicodedata.normalize("NFC", each.name) for each in class_folders(root) if each.resolve() not in skipped]


def holds_sorted_images(root: str | Path) -> bool:
    """Whether class folders or a list label any image."""
    return _has_list(find_splits(root)["train"]) or any(map(_holds_images, class_folders(root)))


def _has_list(folder: Path) -> bool:
    return bool(listing_in(folder) or find_shards(folder))


def _holds_images(folder: Path) -> bool:
    return any(path.name.lower().endswith(IMAGE_SUFFIXES) for path in _files(folder, frozenset()))


def scan_unlabeled(root: str | Path, skip: Collection[Path] = (), quiet: bool = False) -> list[Record]:
    """Every image under `root`, at any depth, in sorted order. Unless `quiet`, other files are logged."""
    return [Record(path) for path in _images(Path(root).expanduser(), {each.resolve() for each in skip}, quiet)]


def _images(root: Path, skipped: Collection[Path], quiet: bool = False) -> list[Path]:
    images: list[Path] = []
    others: list[Path] = []
    for path in _files(root, frozenset(skipped) - {root.resolve()}):
        (images if path.name.lower().endswith(IMAGE_SUFFIXES) else others).append(path)
    if others and not quiet:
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
