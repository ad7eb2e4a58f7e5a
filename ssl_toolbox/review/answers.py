"""The answers given since the last fit, in the file that `fit` reads."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ssl_toolbox.core.files import atomic_write, remove
from ssl_toolbox.data.tables.corrections import read_corrections
from ssl_toolbox.data.tables.spreadsheets import csv_lines
from ssl_toolbox.project.folder import ANSWERS
from ssl_toolbox.project.tables import seen_from

_COLUMNS = ("path", "label")


class AnswerFile:
    """`labels` holds a class or "drop" for each answered path, oldest first. It never runs ahead of the disk."""

    def __init__(self, out: Path, images: Sequence[str]) -> None:
        self._out, self.path = out, out / ANSWERS
        found = read_corrections(self.path, images) if self.path.exists() else {}
        self.labels = {image: answer.label for image, answer in found.items()}
        self._header, self._lines = next(csv_lines(_COLUMNS, [])), self._encoded(self.labels)

    def change(self, changes: Mapping[str, str | None]) -> None:
        """None takes an answer back. If the file cannot be written, nothing changes."""
        given = {image: label for image, label in changes.items() if label is not None}
        lines = self._lines.copy()
        for image in changes:
            lines.pop(image, None)
        self._write(lines := lines | self._encoded(given))
        self._lines = lines
        for image in changes:
            self.labels.pop(image, None)
        self.labels |= given

    def _encoded(self, labels: Mapping[str, str]) -> dict[str, str]:
        _, *lines = csv_lines(_COLUMNS, seen_from(self._out, labels.items()))
        return dict(zip(labels, lines, strict=True))

    def _write(self, lines: Mapping[str, str]) -> None:
        if lines:
            text = self._header + "".join(lines.values())
            with atomic_write(self.path) as file:
                file.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))
        else:
            remove(self.path)
