"""The append-only log of all that people have said about a project's pictures. `docs/formats.md` describes it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from ssl_toolbox.core.errors import DataError, RunFolderError
from ssl_toolbox.core.files import append_to, atomic_write
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.project.classes import Classes, checked_name, find

FORMAT_VERSION = 1

Entry = dict[str, Any]


class Answer(NamedTuple):
    """A label holds for the picture `key`, and so for all files of that content. A drop holds for the file `copy`.

    Attributes:
        copy: which of the identical files it was given for.
        path: where that file lay, for people to read.
        label: class numbers, "drop", or None to take the latest answer back.
        cell: the path and the label as they were typed into a file.
    """

    key: str
    copy: int
    path: str
    label: Sequence[int] | str | None
    cell: Sequence[str] | None = None


class AnswerLog:
    """An entry is one action. With a `file`, it is on disk before it counts.

    Attributes:
        history: the answers that stand for each picture, oldest first, each with the number of its entry.
        cells: what has been read of each file already: by the written path, the answer and its entry.
    """

    def __init__(self, source: Path) -> None:
        self.file: Path | None = None
        self.entries: list[Entry] = []
        lines = source.read_bytes().split(b"\n")[:-1] if source.exists() else []  # a kill may have cut the last short
        self._size, self._read = sum(len(line) + 1 for line in lines), len(lines[1:])
        try:
            if lines and (version := json.loads(lines[0])["format_version"]) > FORMAT_VERSION:
                raise RunFolderError(f"{source} has format version {version}. Upgrade ssl_toolbox to read it.")
            for line in lines[1:]:
                self.entries.append(json.loads(line))
            self._replay(self.entries)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise RunFolderError(f"{source} is damaged ({error!r}), and holds your answers. Restore it.") from error

    def write_to(self, file: Path) -> None:
        """All entries so far, and from now on. A new file appears whole."""
        if not file.exists():
            content = b"".join(map(_line, [{"format_version": FORMAT_VERSION}, *self.entries]))
            with atomic_write(file) as stream:
                stream.write(content)
            self._size = len(content)
        elif not self.file and (content := b"".join(map(_line, self.entries[self._read :]))):
            append_to(file, content, self._size)
            self._size += len(content)
        self.file = file

    def append(self, via: str, answers: Iterable[Answer] = (), **fields: Any) -> None:
        """Nothing is written for an action that has no content."""
        rows = [{name: value for name, value in each._asdict().items() if name != "cell" or value} for each in answers]
        if not (
            fields := {name: value for name, value in {**fields, "answers": rows}.items() if value or name == "undo"}
        ):
            return
        entry = json.loads(line := _line({"time": datetime.now(UTC).isoformat(), "via": via, **fields}))
        if self.file:
            append_to(self.file, line, self._size)
            self._size += len(line)
        self.entries.append(entry)
        self._replay(self.entries) if "undo" in entry else self._apply(len(self.entries) - 1, entry)

    def undo(self, via: str, number: int) -> None:
        """Later answers stay as they are."""
        trial = Classes()
        for _, entry in _standing([*self.entries, {"undo": number}]):
            trial.apply(entry)
        if len(trial.current()) < len(trial.names) - len(trial.merged):
            raise DataError("another class has taken that name since, so the classes stay as they are.")
        self.append(via, undo=number)

    def declare(self, via: str, names: Iterable[str]) -> None:
        """Makes sure of these classes, whether or not they have an image."""
        for name in map(checked_name, names):
            if (number := find(name, self.classes.current())) is None:
                (number,) = self.classes.numbered([name]).values()
                self.append(via, names=[(number, name)], declared=[number])
            elif number not in self.classes.declared:
                self.append(via, declared=[number])

    def label_of(self, key: str) -> Sequence[int] | None:
        labels = (each.label for each, _ in reversed(self.history.get(key, ())))
        return next((label for label in labels if not isinstance(label, str)), None)

    def is_dropped(self, key: str, copy: int) -> bool:
        return [each.label for each, _ in self.history.get(key, ()) if each.copy == copy][-1:] == [DROP]

    def standing(self) -> list[tuple[int, Entry]]:
        """The entries that have not been undone, with their numbers."""
        return _standing(self.entries)

    def _replay(self, entries: list[Entry]) -> None:
        self.classes = Classes()
        self.history: dict[str, list[tuple[Answer, int]]] = {}
        self.cells: dict[str, dict[str, tuple[Answer, int]]] = defaultdict(dict)
        for number, entry in _standing(entries):
            self._apply(number, entry)

    def _apply(self, number: int, entry: Entry) -> None:
        self.classes.apply(entry)
        for answer in (Answer(**fields) for fields in entry.get("answers", ())):
            history = self.history.setdefault(answer.key, [])
            if answer.cell:
                self.cells[entry["file"]][answer.cell[0]] = answer, number
            if answer.label is not None:
                history.append((answer, number))
            elif own := [each for each in history if each[0].copy == answer.copy or each[0].label != DROP]:
                history.remove(own[-1])


def _standing(entries: list[Entry]) -> list[tuple[int, Entry]]:
    undone = {entry["undo"] for entry in entries if "undo" in entry}
    return [(number, entry) for number, entry in enumerate(entries) if number not in undone]


def _line(entry: Entry) -> bytes:
    return json.dumps(entry).encode() + b"\n"
