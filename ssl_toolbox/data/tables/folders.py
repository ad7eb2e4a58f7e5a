"""What a folder holds: its images, the classes and splits that its subfolders stand for, and its tables."""

import itertools
import logging
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.grids import is_image
from ssl_toolbox.data.tables.rows import Record, is_clutter, label_key
from ssl_toolbox.data.tables.split_names import EVALUATED, split_in, split_named

logger = logging.getLogger(__name__)

Parts = tuple[str, ...]
UNUSED = "unused"


class Folder:
    """Is read once, leaving out the files and folders in `skip`. `classes` settles what a subfolder's name leaves open.

    Attributes:
        records: each image, with the label and the split that its place gives it. That split may be `UNUSED`.
        files: the other files, each with the folders that lead to it.
        doubt: why the subfolders do not show the classes. It does not matter if a table gives the labels.
    """

    def __init__(
        self, root: Path, skip: Iterable[Path] = (), nested: bool = False, classes: Collection[str] = ()
    ) -> None:
        self.root, self._nested, self._classes, self.doubt = root, nested, classes, ""
        entries = list(_walk(root, (), frozenset(each.resolve() for each in skip) - {root.resolve()}))
        places = {parts for parts, path in entries if path and is_image(path.name)}
        while not nested and (top := _wrapper(places, classes)):
            entries = [(parts[parts[:1] == (top,) :], path) for parts, path in entries]
            places = {parts[parts[:1] == (top,) :] for parts in places}
        self._below = _below(places)
        self._doubled = {top for top, own in self._below.items() if own == {top} and split_in(top)}
        self._below |= _below(parts[1:] for parts in places if len(parts) > 1 and parts[0] in self._doubled)
        self._splits = self._top_splits()
        self._names = _below(own for split, own in map(self._within, places) if split == "train")
        self._inner_splits = self._check_classes()
        role = cache(self._role)
        self.records = [Record(path, *role(parts)) for parts, path in entries if path and is_image(path.name)]
        self.files = [(parts, path) for parts, path in entries if path and not is_image(path.name)]
        roles = {role(parts) for parts, path in entries if not path}
        filled = {role(parts)[0] for parts in places}
        self.empty = sorted(label for label, split in roles if label and split == "train" and label not in filled)

    def _top_splits(self) -> dict[str, str]:
        """For each top folder that is no class."""
        below = self._below
        tops = [top for top in below if below[top] or top not in self._classes]
        # "bullet train" and "test tube" are classes, unless they hold folders or nothing else is there.
        kinds = {split_in(top) for top in tops if below[top] or all(map(split_in, below))}
        loose = {"unlabeled", *(kinds if "train" in kinds and kinds & set(EVALUATED) else ())}
        loose -= {"train"} & set(map(split_named, tops))  # beside train, a train_masks is something else
        is_split = {
            top: split_named(top) or split_in(top) in loose or below[top] & below.keys() - {top} for top in tops
        }
        splits = {top: split for top in tops if is_split[top] and (split := split_in(top))}
        others = [top for top in below if top not in splits]
        training, evaluated = ([top for top in splits if splits[top] in own] for own in (["train"], EVALUATED))
        inside = {name for top in training for name in below[top]}
        alike = [top for top in others if inside & {top, *below[top]}]
        if training and (not others or alike or (inside and any(below[top] for top in evaluated))):
            if alike:
                self.doubt = (
                    f"{self.root / alike[0]} has the classes of {training[0]}, but not the name of a split. Call it "
                    f"val or test, or merge it into {training[0]}. Or give it as `test` or in `more`, or `exclude` it."
                )
            return splits | dict.fromkeys(others, UNUSED)
        classes = {label_key(top) for top in (*others, *training)}
        unclear = [top for top in training if len(below[top]) > 1]
        unclear += [top for top in evaluated if not classes & set(map(label_key, below[top]))]
        unclear += [top for top in others if len(below[top] & set(others) - {top}) > 1]
        for top in (top for top in unclear if top not in self._classes):
            self.doubt = (
                f"{self.root / top} may be a split or a class. If it is a split, it needs the same class folders as "
                "the others. If its images have no labels, call it unlabeled. If it is a class, name it in `classes`."
            )
        return {top: split for top, split in splits.items() if split != "train" and top not in self._classes}

    def _check_classes(self) -> bool:
        """Tells whether each class has a folder for each split."""
        below = {top: own for top, own in self._names.items() if own}
        splits = {split_named(name) for own in below.values() for name in own}
        if "train" in splits and None not in splits:
            return True
        shared = {name for name, count in Counter(itertools.chain(*below.values())).items() if count > 1}
        alike = sorted(top for top, own in below.items() if len(own & shared) > max(1, len(own) // 2))
        if len(alike) > 1 and not self._nested and not set(alike) & set(self._classes):
            self.doubt = (
                f"in {self.root}, {first_few(alike)} hold the same folders ({first_few(sorted(shared))}), so either "
                "may be the classes. Put the classes at the top. If the outer folders are the classes, name one in "
                "`classes`. If the inner ones are, give one outer folder as the data and the others in `more`. "
                "If each inner folder is a class of its own, use `nested`."
            )
        return False

    def _within(self, parts: Parts) -> tuple[str, Parts]:
        """The split of a folder, and its place in that."""
        if parts and parts[0] in self._splits:
            return self._splits[parts[0]], parts[2 if parts[0] in self._doubled else 1 :]
        return UNUSED if "train" in self._splits.values() else "train", parts

    def _role(self, parts: Parts) -> tuple[str | None, str]:
        split, parts = self._within(parts)
        if self._inner_splits and len(parts) > 1 and split == "train":
            split, parts = split_named(parts[1]) or split, (parts[0], *parts[2:])
        if not parts or split == "unlabeled":
            return None, split
        is_alone = split in EVALUATED and parts[0] in ("images", "unknown") and parts[0] not in self._names
        if parts[0] not in self._classes and (is_alone or split_named(parts[0]) == "unlabeled"):
            return None, split
        return "/".join(parts) if self._nested else parts[0], split


def scan_classes(root: str | Path, unsorted: bool = False) -> list[Record]:
    """The images under `root`, each labelled by its top folder. Unless `unsorted`, each must have one."""
    entries = _walk(Path(root).expanduser(), (), frozenset())
    records = [Record(path, parts[0] if parts else None) for parts, path in entries if path and is_image(path.name)]
    if not unsorted and (not records or (loose := [each.path.name for each in records if not each.label])):
        problem = f"images outside its folders: {first_few(loose)}" if records else "no folders with images"
        raise DataError(f"{root} has {problem}. Arrange them as {Path(root, 'NAME', 'IMAGE.jpg')}.")
    return records


def scan_unlabeled(root: str | Path) -> list[Record]:
    """Every image under `root`, at any depth, in sorted order."""
    files = [path for _, path in _walk(Path(root).expanduser(), (), frozenset()) if path]
    log_other_files(root, [path for path in files if not is_image(path.name)])
    return [Record(path) for path in files if is_image(path.name)]


def log_other_files(root: str | Path, files: Collection[Path]) -> None:
    if files:
        logger.info("%s: skipped files not named as images: %s.", root, first_few(path.name for path in files))


def _wrapper(places: Collection[Parts], classes: Collection[str]) -> str | None:
    """The only folder that could be a class, if it rather holds the classes, as an unpacked archive does."""
    tops = [top for top in _below(places) if split_named(top) in (None, "train") and split_in(top) != "unlabeled"]
    if len(tops) != 1 or split_named(top := tops[0]) or top in classes or (top,) in places:
        return None
    return top if len({parts for parts in places if parts[:1] == (top,)}) > 1 else None


def _below(places: Iterable[Parts]) -> dict[str, set[str]]:
    """The folders in each top folder."""
    below = defaultdict[str, set[str]](set)
    for parts in sorted(filter(None, places)):
        below[parts[0]].update(name for name in parts[1:2] if split_named(name) != "unlabeled")
    return dict(below)


def _walk(folder: Path, parts: Parts, closed: frozenset[Path]) -> Iterator[tuple[Parts, Path | None]]:
    """Each folder, as None, and each file. It follows links, except into `closed`, which gains each ancestor."""
    if (real := folder.resolve()) in closed:
        return
    yield parts, None
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise DataError(f"cannot read the folder {folder}: {error.strerror}. Check the path.") from error
    for entry in (entry for entry in entries if not entry.name.startswith(".") and not is_clutter(entry.name)):
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*parts, unicodedata.normalize("NFC", entry.name)), closed | {real})
        elif is_image(entry.name) or real / entry.name not in closed:
            yield parts, folder / entry.name
