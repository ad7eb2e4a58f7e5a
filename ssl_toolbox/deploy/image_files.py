"""What the commands that run a model over image files share: finding the files, reading them, and the CSV's place."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from ssl_toolbox.core.cores import usable_cores
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.outputs import check_replaceable
from ssl_toolbox.data.images.decoding import load_image, report_skipped, require_few_unreadable
from ssl_toolbox.data.in_memory.rows import each_input
from ssl_toolbox.data.preprocessing import Preprocessing, as_image
from ssl_toolbox.data.tables.folders import scan_unlabeled
from ssl_toolbox.data.tables.paths import PathFinder
from ssl_toolbox.data.tables.reading import EXPORT_SUFFIXES, read_table
from ssl_toolbox.data.tables.rows import is_clutter

Images = str | Path | Sequence[str | Path]

_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".list", *EXPORT_SUFFIXES)
BATCH_SIZE = 32
Held = Mapping[str, Callable[[], Any]]


class ImageBatches:
    """Paths with their model inputs on the CPU, in order. A file that cannot be read goes to `unreadable` instead.

    `held` gives the inputs that are no files, by their names among the `paths`.
    """

    def __init__(
        self, paths: Sequence[str], preprocessing: Preprocessing, title: str, held: Held | None = None
    ) -> None:
        self.paths, self.preprocessing, self.title, self.held = paths, preprocessing, title, held or {}
        self.unreadable: dict[str, str] = {}

    def __iter__(self) -> Iterator[tuple[Sequence[str], Tensor]]:
        for paths in self.in_parts(BATCH_SIZE):
            readable, unreadable = self.read(paths)
            self.skip(unreadable)
            yield from readable
        self.report_unreadable()

    def in_parts(self, size: int) -> Iterator[Sequence[str]]:
        """The paths, under a progress bar."""
        hidden = None if launcher.is_first() else True
        with tqdm(desc=self.title, total=len(self.paths), unit="image", leave=False, disable=hidden) as bar:
            for start in range(0, len(self.paths), size):
                yield (paths := self.paths[start : start + size])
                bar.update(len(paths))

    def read(self, paths: Sequence[str]) -> tuple[list[tuple[Sequence[str], Tensor]], dict[str, str]]:
        """Their batches, and why each of the other files cannot be read."""
        with ThreadPoolExecutor(min(8, usable_cores())) as threads:  # Pillow decodes without the GIL
            prepared = list(zip(paths, threads.map(self._prepare, paths), strict=True))
        readable = [(path, inputs) for path, inputs in prepared if isinstance(inputs, Tensor)]
        batches: list[tuple[Sequence[str], Tensor]] = []
        # A pipeline without a crop leaves images of several sizes.
        for _, alike in itertools.groupby(readable, key=lambda pair: pair[1].shape):
            names, inputs = zip(*alike, strict=True)
            batches.append((names, torch.cat(inputs)))
        return batches, {path: reason for path, reason in prepared if isinstance(reason, str)}

    def skip(self, unreadable: Mapping[str, str]) -> None:
        self.unreadable |= unreadable
        require_few_unreadable(self.unreadable, len(self.paths), "the input")

    def report_unreadable(self) -> None:
        report_skipped(self.unreadable, len(self.paths), "the input")

    def load(self, path: str, at_least: int | None = None) -> Image.Image:
        if path in self.held:
            return as_image(self.held[path](), self.preprocessing.pixel_range)
        return load_image(path, at_least=at_least, pixel_range=self.preprocessing.pixel_range)

    def _prepare(self, path: str) -> Tensor | str:
        """A batch of one, or why the file cannot be read. Shrinking each photo at once keeps memory small."""
        try:
            image = self.held[path]() if path in self.held else self.load(path)
        except DataError as error:
            return str(error)
        return self.preprocessing([image], torch.device("cpu"))


def checked_target(out: str | Path, images: Images, first_columns: Sequence[str]) -> Path:
    """`out`, if a CSV of results may be written there without losing anything."""
    out = Path(out).expanduser()
    if out.suffix.lower() != ".csv":
        raise ConfigError(f"got {out}, but it should be a file whose name ends in .csv.", "--out")
    if any(out.resolve() == source.resolve() for source in _as_paths(images)):
        raise ConfigError(f"{out} is also a list to read, and would be lost. Choose another name.", "--out")
    check_replaceable(out, first_columns)
    return out


def find_images(images: Images) -> list[str]:
    """Each image of some files, folders and lists once, in the order given."""
    found: dict[str, str] = {}
    for source in _as_paths(images if isinstance(images, str | Path) else list(images)):
        if source.is_dir():
            paths = [record.path for record in scan_unlabeled(source)]
        elif source.exists():
            paths = list(_listed(source)) if source.suffix.lower() in _LIST_SUFFIXES else [source]
        else:
            raise DataError(f"there is no file or folder {source}. Check the path.")
        if not paths:
            raise DataError(f"{source} has no images. Check the path.")
        for path in paths:
            found.setdefault(os.path.abspath(path), str(path))
    if not found:
        raise DataError("there is nothing to predict. Give an image, a folder or a list.")
    return list(found.values())


def expanded(inputs: Any) -> Iterator[Any]:
    """Each image of whatever a `Predictor` takes, with a folder's or a list's files in its place."""
    for each in each_input(inputs, are_images=True):
        is_many = isinstance(each, str | Path) and (
            Path(each).expanduser().is_dir() or Path(each).suffix.lower() in _LIST_SUFFIXES
        )
        yield from find_images(each) if is_many else [each]


def named_images(inputs: Any) -> tuple[list[str], Held]:
    """The paths for `ImageBatches`. An image in memory goes by its position."""
    given = list(each_input(inputs, are_images=True))
    if all(isinstance(each, str | Path) for each in given):
        return find_images(given), {}
    named = {str(each if isinstance(each, str | Path) else n): each for n, each in enumerate(expanded(given))}
    return list(named), {name: partial(named.get, name) for name in named if not isinstance(named[name], str | Path)}


def _as_paths(images: Any) -> list[Path]:
    given = images if isinstance(images, list | tuple) else [images]
    return [Path(each).expanduser() for each in given if isinstance(each, str | Path)]


def _listed(file: Path) -> Iterator[Path]:
    """Unlike `read_list`, this minds neither the labels nor a missing file, which is skipped later as unreadable."""
    finder = PathFinder(file)
    for row in read_table(file).rows:
        written = row.cells["path"]
        if not written:
            raise DataError(f"{file}, line {row.line}: the path is empty. Fill it in or remove the line.")
        found = finder.find(written) or [file.parent / written]
        if len(found) > 1:
            raise DataError(
                f"{file}, line {row.line}: '{written}' could be {found[0].absolute()} or {found[1].absolute()}. "
                "Write the path in full."
            )
        if not any(map(is_clutter, written.replace("\\", "/").split("/"))):
            yield found[0]
