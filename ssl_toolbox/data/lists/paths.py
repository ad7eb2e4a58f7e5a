"""Finding the file that a list's path stands for."""

import os
import sys
import unicodedata
from pathlib import Path


class PathFinder:
    """Looks for paths in `root` or, without one, beside the list and in the working directory."""

    def __init__(self, list_file: Path, root: str | Path | None = None) -> None:
        if root is not None:
            self.bases = [str(Path(root).expanduser())]
        else:
            self.bases = ["."] if os.path.samefile(list_file.parent, ".") else [str(list_file.parent), "."]
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find(self, written: str) -> list[Path]:
        """The different files that `written` may mean. If none is spelt so, it is read as Windows or macOS would."""
        if sys.getfilesystemencoding() == "ascii":  # a bare locale, under which file names are still UTF-8
            written = os.fsdecode(written.encode())
        bases = [os.sep] if os.path.isabs(written) else self.bases
        found = [path for base in bases if os.path.isfile(path := os.path.join(base, written))]
        if not found:
            portable = os.path.expanduser(written.replace("\\", "/"))
            bases = [os.sep] if os.path.isabs(portable) else self.bases
            found = [path for base in bases for path in self._spelt_alike(base, portable) if os.path.isfile(path)]
        return [Path(path) for n, path in enumerate(found) if not any(os.path.samefile(path, p) for p in found[:n])]

    def _spelt_alike(self, base: str, path: str) -> list[str]:
        """The paths under `base` that differ from `path` at most in case and in how accents are encoded."""
        found = [base]
        for name in filter(None, path.split("/")):
            found = [os.path.join(folder, match) for folder in found for match in self._names_like(folder, name)]
        return found

    def _names_like(self, folder: str, name: str) -> list[str]:
        if os.path.exists(os.path.join(folder, name)):
            return [name]
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            if os.path.isdir(folder) and os.access(folder, os.R_OK):
                for entry in sorted(os.listdir(folder)):
                    listing.setdefault(_folded(entry), []).append(entry)
        return self._listings[folder].get(_folded(name), [])


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
