"""Following pictures through the user's folders: what has been moved to another class, and which folder renamed."""

import json
import logging
import os
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_toolbox.core.errors import counted
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.images.identity import ImageFile
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.paths import paths_from
from ssl_toolbox.data.tables.rows import split_labels
from ssl_toolbox.project.answer_log import Answer, AnswerLog
from ssl_toolbox.project.classes import find
from ssl_toolbox.project.collection import Collection

logger = logging.getLogger(__name__)

INVENTORY, VIA = "inventory.json", "your files"


class Place(NamedTuple):
    """Where a file was last seen, and the classes that its folder or list gave it."""

    path: str
    label: list[int] | None
    present: bool
    inode: int = 0  # only where identical files must be told apart


class Inventory:
    """Compares the training images with those of the last visit, and logs what that means for the classes.

    Attributes:
        places: for each picture, one for each of its identical files. A file keeps its position, `copy`, for good.
        copies, rows_of: that position for each row, and the rows of each picture.
        given: the class numbers that the files give each row. `given_codes` are its positions in `given_labels`.
        moved: the rows that have come under another label.
    """

    def __init__(self, out: Path, collection: Collection, log: AnswerLog, same_data: bool) -> None:
        self._collection, self._log, self.relative = collection, log, paths_from(out)
        self._file, before = out / INVENTORY, {}
        with suppress(OSError, ValueError, TypeError, AttributeError):  # without it, no move is noticed
            before = {key: [Place(*each) for each in own] for key, own in json.loads(self._file.read_bytes()).items()}
        self._stored = self._before = before
        self._former, self._renamed_at = log.classes.current(), 0.0
        self.rows_of: dict[str, list[int]] = {}
        for row, file in enumerate(collection.files[: collection.count]):
            self.rows_of.setdefault(file.key, []).append(row)
        texts = [record.label or "" for record in collection.records[: collection.count]]
        self._names = {text: split_labels(text) if collection.multi_label else [text] for text in set(texts) - {""}}

        self._follow_renamed_folders(before)
        self._number_new_labels()
        given = {
            text: sorted(log.classes.of_source[name] for name in self._names[text]) for text in sorted(self._names)
        }
        codes = {text: code for code, text in enumerate(given)}
        self.given_labels, self.given_codes = list(given.values()), np.array([codes.get(text, -1) for text in texts])
        self.given = [given.get(text) for text in texts]
        self.copies, self.moved = [0] * collection.count, list[int]()
        self.places = {
            key: [each._replace(present=False) for each in before[key]] for key in before.keys() & log.history
        }
        for key, rows in self.rows_of.items():
            self._place(key, rows, before.get(key, []))
        self.moved = self._refiled(same_data) if self.moved else []

    @cached_property
    def seen(self) -> dict[str, Answer]:
        """The picture that lay at each path on the last visit."""
        places = ((key, copy, place) for key, own in self._before.items() for copy, place in enumerate(own))
        return {
            (path := self.relative(at.path)): Answer(key, copy, path, None) for key, copy, at in places if at.present
        }

    @cached_property
    def held_out(self) -> dict[int, Answer]:
        """The validation and test images by row. Their moves are not followed, so identical ones go by their names."""
        files = self._collection.files[self._collection.count :] if self._collection.has_images else []
        twins = Counter(file.key for file in files)

        def copy_of(file: ImageFile) -> int:
            name = "/".join(Path(file.path).parts[-3:]) if twins[file.key] > 1 else "only"
            return zlib.crc32(os.fsencode(name))  # never that of a training copy, whose drop must not reach it

        about = (Answer(file.key, copy_of(file), self.relative(file.path), None) for file in files)
        return dict(enumerate(about, self._collection.count))

    def names_until(self, file: Path | None) -> dict[str, int]:
        """The classes as they were called, if this file was saved before their folders were renamed."""
        return self._former if file and file.stat().st_mtime < self._renamed_at else {}

    @cached_property
    def paths(self) -> list[str]:
        """Of each row, as the project's files write them."""
        return [self.relative(path) for path in self._collection.paths[: self._collection.count]]

    def answer(self, row: int, label: list[int] | str | None = None) -> Answer:
        if row >= self._collection.count:
            return self.held_out[row]._replace(label=label)
        return Answer(self._collection.files[row].key, self.copies[row], self.paths[row], label)

    @cached_property
    def copies_of(self) -> dict[str, dict[int, int]]:
        """The row of each copy of each picture, in every split."""
        rows = {key: {self.copies[row]: row for row in own} for key, own in self.rows_of.items()}
        for row, about in self.held_out.items():
            rows.setdefault(about.key, {})[about.copy] = row
        return rows

    def last_path(self, answer: Answer) -> str:
        places = self.places.get(answer.key, [])[answer.copy :]
        return self.relative(places[0].path) if places else answer.path

    def log_moves(self, until: float = float("inf")) -> None:
        """Filing an answered picture under another class is a later answer. These are the moves before that time."""
        files, log = self._collection.files, self._log
        due = {row for row in self.moved if not files[row].header or os.stat(files[row].path).st_ctime < until}
        self.moved = [row for row in self.moved if row not in due]
        rows = [row for row in sorted(due) if log.label_of(files[row].key) not in (None, self.given[row])]
        if rows := [row for row in rows if not log.is_dropped(files[row].key, self.copies[row])]:
            logger.info("Your files have since relabelled %s, which now counts.", counted(len(rows), "answered image"))
            log.append(VIA, (self.answer(row, self.given[row]) for row in rows))

    def write(self) -> None:
        if self.places != self._stored:
            with atomic_write(self._file) as file:
                file.write(json.dumps(self.places, sort_keys=True).encode())
            self._stored = self.places

    def _place(self, key: str, rows: list[int], before: list[Place]) -> None:
        paths, has_twins = self._collection.paths, len(rows) > 1 or len(before) > 1
        if not has_twins and before == [(paths[rows[0]], self.given[rows[0]], True, 0)]:  # as nearly all are
            self.places[key] = before
            return
        now = {row: Place(paths[row], self.given[row], True, _inode(paths[row]) if has_twins else 0) for row in rows}
        dropped = [self._log.is_dropped(key, copy) for copy in range(len(before))]
        free = sorted(range(len(before)), key=lambda copy: (not before[copy].present, dropped[copy]))
        places = self.places[key] = [each._replace(present=False) for each in before]
        for likeness in _LIKENESS if has_twins else _LIKENESS[-1:]:
            alike = defaultdict(list)
            for copy in free:
                if not places[copy].present:
                    alike[likeness(before[copy])].append(copy)
            for row in [row for row in now if likeness(now[row]) in alike]:
                if waiting := alike[likeness(now[row])]:
                    self.copies[row] = copy = waiting.pop(0)
                    places[copy] = now.pop(row)
                    if self.given[row] not in (None, before[copy].label) and not self._collection.records[row].votes:
                        self.moved.append(row)
        for row, place in now.items():
            self.copies[row] = len(places)
            places.append(place)
        if dropped and all(dropped):  # so the picture itself is unwanted
            self._log.append(VIA, (self.answer(row, DROP) for row in now))

    def _refiled(self, same_data: bool) -> list[int]:
        """Of the rows under another label, those that are neither in other data nor have moved with their folder."""
        files, went = self._collection.files, defaultdict[str, Counter[str]](Counter)
        olds = {
            row: own[copy].path
            for row, copy in enumerate(self.copies)
            if len(own := self._before.get(files[row].key, ())) > copy
        }
        for row, old in olds.items():
            went[os.path.dirname(old)][os.path.dirname(files[row].path)] += 1

        def is_refiled(old: str, new: str) -> bool:
            before, now = os.path.dirname(old), os.path.dirname(new)
            is_whole = now != before and went[before][now] == went[before].total() > 1 and not went[now][now]
            return old == new or (same_data and not is_whole)

        return [row for row in self.moved if is_refiled(olds[row], files[row].path)]

    def _follow_renamed_folders(self, before: dict[str, list[Place]]) -> None:
        """A folder was renamed if none of its pictures is left in it, and most are in one that is new to them."""
        classes, records = self._log.classes, self._collection.records
        sizes, found, stayed = Counter[int](), Counter[int](), set[int]()
        went: dict[int, Counter[str]] = defaultdict(Counter)
        for key, (place, *twins) in before.items():
            sizes.update(label := place.label or [])
            if label and not twins and len(rows := self.rows_of.get(key, [])) == 1:
                names = {
                    name: classes.of_source.get(name) for name in self._names.get(records[rows[0]].label or "", [])
                }
                stayed.update(set(label) & set(names.values()))
                for number in set(label) - stayed:
                    found[number] += 1
                    went[number].update(name for name in names if names[name] not in label)
        in_use, renamed = {classes.of_source.get(name) for name in self._collection.source_labels}, dict[int, str]()
        for number in sorted(went.keys() - stayed):
            for name, count in went[number].most_common(1):
                if 2 * count > (sizes if number in in_use else found)[number]:
                    renamed[number] = name
        # Pictures that have joined a class which stays where it is were moved.
        while joined := [
            n
            for n, name in renamed.items()
            if ((to := classes.of_source.get(name, -1)) in stayed or found[to]) and to not in renamed
        ]:
            renamed = {number: name for number, name in renamed.items() if number not in joined}
        holders = {name: number for name, number in classes.current().items() if number not in renamed}
        new_names = [(number, name) for number, name in renamed.items() if number not in classes.merged]
        # A class whose folder is gone gives up its name, but its answers do not join the folder that has taken it.
        ousted = [
            (holders.pop(name), f"{name} (former)")
            for name in {name for _, name in new_names}
            if name in holders and holders[name] == classes.of_source.get(name)
        ]
        merged = [(number, holders[name]) for number, name in new_names if holders.setdefault(name, number) != number]
        sources = {text: None for text, number in classes.of_source.items() if number in renamed}
        homes = (
            {each.path.parent for each in records if each.line is None and each.label in renamed.values()}
            if renamed
            else ()
        )
        self._renamed_at = max((home.stat().st_ctime for home in homes), default=0.0)
        for number, name in (each for each in new_names if each[1] != classes.names[each[0]]):
            logger.info(
                "The images of the class '%s' are now under '%s', so it has that name.", classes.names[number], name
            )
        self._log.append(
            VIA, names=[*ousted, *new_names], merged=merged, sources=sources | {name: n for n, name in renamed.items()}
        )

    def _number_new_labels(self) -> None:
        classes, labels = self._log.classes, [*self._collection.source_labels, *self._collection.empty_classes]
        current, in_use = classes.current(), {classes.of_source.get(name) for name in labels}
        # Folders called a and A are two classes, but a new one may spell a class of the answers otherwise.
        unused = {name: number for name, number in current.items() if number not in in_use and name not in labels}
        found = {name: current.get(name, find(name, unused)) for name in labels if name not in classes.of_source}
        new = classes.numbered(name for name in sorted(found) if found[name] is None)
        self._log.append(VIA, names=[(number, name) for name, number in new.items()], sources=found | new)


def _inode(path: str) -> int:
    """Mixed with the time of writing, which a move keeps: a new file often gets a deleted one's inode."""
    status = os.stat(path) if os.path.isabs(path) and os.path.exists(path) else None
    return status.st_ino ^ status.st_mtime_ns if status else 0


# Identical files are told apart by these, the surest first.
_LIKENESS = (
    lambda place: place.path,
    lambda place: place.inode or place.path,
    lambda place: (os.path.basename(place.path), str(place.label)),
    lambda place: os.path.basename(place.path),
    lambda place: str(place.label),
    lambda place: None,
)
