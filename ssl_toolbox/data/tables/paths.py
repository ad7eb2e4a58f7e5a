"""Finding the file that a list's path stands for, and writing paths that survive a move."""

import filecmp
import glob
import operator
import os
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from ssl_toolbox.data.images.decoding import IMAGE_SUFFIXES
from ssl_toolbox.data.tables.split_names import split_in

Files = str | Path | Sequence[str | Path]

# Label Studio's two prefixes, perhaps behind a host, and then any other address.
_SERVED = re.compile(
    r"(?:\w+://.*?)?(?:/data/local-files/?\?d=(?P<local>.+)|(?:/data/|^)(?P<upload>upload/.+))"
    r"|[\w-]{2,}://(?P<remote>[^?]+).*"
)


def as_list(files: Files | None) -> list[str | Path]:
    return [] if not files else [files] if isinstance(files, str | Path) else list(files)


def is_served(written: str) -> bool:
    """Whether this is an image's address in a labelling tool or on a server. Nothing is ever fetched."""
    return _SERVED.fullmatch(written) is not None


class PathFinder:
    """Looks for paths in `root` or, without one, beside the list and in the working directory.

    Args:
        ids: a path may lack its extension.
        sample: some of the list's paths. If none is found, the folders beside the list are searched, as Kaggle needs.
    """

    def __init__(
        self, list_file: Path, root: str | Path | None = None, ids: bool = True, sample: Sequence[str] = ()
    ) -> None:
        self.ids, self._split, self._searches = ids, split_in(list_file.stem), False
        if root is not None:
            self.bases = [str(Path(root).expanduser())]
        else:
            self.bases = ["."] if os.path.samefile(list_file.parent, ".") else [str(list_file.parent), "."]
        self._listings: dict[str, dict[tuple[str, str], list[str]]] = {}
        self._searches = any(sample) and not any(map(self.find, filter(None, sample)))

    def find(self, written: str) -> list[Path]:
        """The different files that `written` may mean. If none is spelt so, it is read as Windows or macOS would."""
        if sys.getfilesystemencoding() == "ascii":  # a bare locale, under which file names are still UTF-8
            written = os.fsdecode(written.encode())
        if self._searches and (paths := self._search(_folded(written.replace("\\", "/")))):
            return paths
        bases = [os.sep] if os.path.isabs(written) else self.bases
        found = [path for base in bases if os.path.isfile(path := os.path.join(base, written))]
        if not found:
            portable = os.path.expanduser(written.replace("\\", "/"))
            bases = [os.sep] if os.path.isabs(portable) else self.bases
            found = [path for base in bases for path in self._spelt_alike(base, portable) if os.path.isfile(path)]
        if not found and (served := _SERVED.fullmatch(written)):
            forms = _local_forms(served)
            if (paths := next(filter(None, map(self.find, forms)), [])) or not served["upload"]:
                return paths
            found = self._beneath.get(_as_uploaded(forms[-1]), [])
        if not found and self.ids:
            folder, stem = os.path.split(portable)
            folders = [each for base in bases for each in self._spelt_alike(base, folder)]
            found = [
                os.path.join(each, name) for each in folders for name in self._listing(each)[_folded(stem), "stem"]
            ]
            found = [path for path in found if Path(path).stem == stem] or found
        return [Path(path) for n, path in enumerate(found) if not any(os.path.samefile(path, p) for p in found[:n])]

    def _search(self, ending: str) -> list[Path]:
        """Of several, that in the folder of the list's own split."""
        ending = f"/{ending.removeprefix('./')}"
        alike = {
            path: _folded(path).replace(os.sep, "/")
            for path in self._beneath.get(_as_uploaded(os.path.basename(ending)), ())
        }
        found = [
            Path(path) for path, own in alike.items() if own.endswith(ending) or own.rpartition(".")[0].endswith(ending)
        ]
        return [
            path for path in found if found[1:] and self._split and self._split == split_in(path.parent.name)
        ] or found

    @cached_property
    def _beneath(self) -> dict[str, list[str]]:
        """The images in the first folder and down to three levels below it, by their names and by their stems."""
        images = defaultdict(list)
        for depth in range(4):
            for path in glob.glob(os.path.join(glob.escape(self.bases[0]), *["*"] * depth, "*.*")):
                name = os.path.basename(path)
                for key in (name, os.path.splitext(name)[0]) if name.lower().endswith(IMAGE_SUFFIXES) else ():
                    images[_as_uploaded(key)].append(path)
        return images

    def _spelt_alike(self, base: str, path: str) -> list[str]:
        """The paths under `base` that differ from `path` at most in case and in how accents are encoded."""
        drive, path = os.path.splitdrive(path)
        found = [drive + base]
        for name in filter(None, path.split("/")):
            found = [os.path.join(folder, match) for folder in found for match in self._names_like(folder, name)]
        return found

    def _names_like(self, folder: str, name: str) -> list[str]:
        if os.path.exists(os.path.join(folder, name)):
            return [name]
        return self._listing(folder)[_folded(name), "name"]

    def _listing(self, folder: str) -> dict[tuple[str, str], list[str]]:
        """A folder's entries by their names, and its images by their stems too."""
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for name in sorted(os.listdir(folder)) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
                listing[_folded(name), "name"].append(name)
                listing[_folded(os.path.splitext(name)[0]), "stem"] += [name] * name.lower().endswith(IMAGE_SUFFIXES)
        return self._listings[folder]


def _as_uploaded(name: str) -> str:
    """Label Studio keeps only these characters of a file's name."""
    return re.sub(r"[^-\w.]", "", _folded(name).replace(" ", "_"))


def _local_forms(served: re.Match[str]) -> list[str]:
    """Where an address may lie on disk, likeliest first: ever shorter ends of it, then an upload's original name."""
    parts = [part for part in re.split(r"[/\\]", unquote(served[served.lastgroup or 0])) if part]
    forms = ["/".join(parts[start:]) for start in range(len(parts))]
    if served["local"] and len(parts) > 1:
        forms.insert(1, f"/{forms[0]}")
    if served["upload"]:
        forms.append(re.sub(r"^[0-9a-f]{8}-", "", parts[-1]))
    return [form for form in forms if not is_served(form)]


class MovedImages:
    """Finds which of the given images a path meant, when the images or the file that names them have moved."""

    def __init__(self, images: Sequence[str]) -> None:
        self._images, self._identity = images, identities()
        self._known = set(map(self._identity, images))
        self.matched = 0

    def now(self, path: str) -> str:
        """The one image whose path ends most like this one, in its folder and name at least; else the path itself."""
        if not self._known or self._identity(path) in self._known:
            return path
        parts = _backwards(path)
        alike = {image: _shared_length(parts, _backwards(image)) for image in self._by_ending[parts[:2]]}
        best = [image for image, length in alike.items() if length == max(alike.values())]
        if len(best) != 1 or (os.path.isfile(path) and not filecmp.cmp(path, best[0], shallow=False)):
            return path
        self.matched += 1
        return self._identity(best[0])

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[str]]:
        images = defaultdict(list)
        for image in self._images:
            images[_backwards(os.path.abspath(image))[:2]].append(image)
        return images


def identities() -> Callable[[str | Path], str]:
    """Gives the one spelling of a path, whichever linked folders lead to it."""
    real_folder = cache(os.path.realpath)

    def identity(path: str | Path) -> str:
        folder, name = os.path.split(path)
        return str(path) if str(path).isdecimal() else os.path.join(real_folder(folder), name)

    return identity


def relative_if_possible(path: str | Path, start: str | Path) -> str:
    """No relative path leads to another Windows drive."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)


def paths_from(folder: Path) -> Callable[[str], str]:
    """Writes a path as seen from `folder`, if the two share more than the root. Anything else stays as it is."""
    base = Path(os.path.realpath(folder))

    @cache
    def way_to(parent: str) -> str:
        if Path(parent).parts[:2] != base.parts[:2]:
            return parent
        return Path(os.path.relpath(parent, base)).as_posix()

    def relative(path: str) -> str:
        if not os.path.isabs(path):
            return path
        parent, name = os.path.split(path)
        return f"{way_to(parent)}/{name}"

    return relative


def _shared_length(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(1 for _ in takewhile(bool, map(operator.eq, one, other)))


def _backwards(path: str) -> tuple[str, ...]:
    return tuple(reversed(re.split(r"[/\\]", unicodedata.normalize("NFC", path))))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
