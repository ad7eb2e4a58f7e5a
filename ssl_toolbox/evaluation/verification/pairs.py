"""The pairs of images that verification is scored on: read from a list, or drawn."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.faces.pair_lists import ListedPair, read_pairs
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.data.tables.paths import PathFinder


class Pairs(NamedTuple):
    """Two positions among the samples, and whether they show one identity, for each pair."""

    first: np.ndarray
    second: np.ndarray
    same: np.ndarray


def generate_pairs(labels: np.ndarray, most: int, folds: int) -> Pairs:
    """Up to `most` different pairs, half of each fold being of one identity. They depend on nothing but the labels."""
    order = np.argsort(labels, kind="stable")
    following = np.arange(len(labels)) + 1
    identity_ends = np.searchsorted(labels[order], labels[order], side="right")
    # In sorted order, an image's later partners are one range of its own identity and then one of the others.
    ranges = [(following, identity_ends - following), (identity_ends, len(labels) - identity_ends)]
    available = [int(lengths.sum()) for _, lengths in ranges]
    count = min(most // 2, *available) // folds * folds
    if not count:
        raise DataError(
            f"verification in {folds} folds needs {folds} pairs of one identity and {folds} of two, but the "
            f"{len(labels)} images make {available[0]} and {available[1]}. Add images, or lower 'folds'."
        )
    rng, firsts, seconds = np.random.default_rng(0), [], []
    for starts, lengths in ranges:
        ends = np.cumsum(lengths)
        numbers = rng.choice(ends[-1], count, replace=False)
        owners = np.searchsorted(ends, numbers, side="right")
        firsts.append(order[owners])
        seconds.append(order[starts[owners] + numbers - (ends - lengths)[owners]])
    return Pairs(np.stack(firsts, 1).ravel(), np.stack(seconds, 1).ravel(), np.tile([True, False], count))


def check_pairs(pairs: Pairs, folds: int, file: Path) -> None:
    if len(pairs.same) < folds or pairs.same.all() or not pairs.same.any():
        raise DataError(
            f"{file} has {pairs.same.sum()} same and {(~pairs.same).sum()} different pairs. "
            f"List both kinds, and at least {folds} pairs, one for each fold."
        )


class PairList:
    """Pairs of image files. Paths start from `root`, or else from the list or the working directory.

    Attributes:
        people: those whom a list in LFW's form names, or else the folders that hold its images.
    """

    def __init__(self, files: str | Path | Sequence[str | Path], root: str | Path | None = None) -> None:
        paths = [Path(file).expanduser() for file in ([files] if isinstance(files, str | Path) else files)]
        self.file, self.people = paths[0], set[str]()
        self._rows: list[tuple[ListedPair, list[str]]] = []
        for file in paths:
            finder, found = PathFinder(file, root), dict[str, str]()
            for row in read_pairs(file, root):
                for path in row.paths:
                    if path not in found:
                        found[path] = _find(path, row, finder)
                self._rows.append((row, [found[path] for path in row.paths]))
                self.people.update(row.people or (Path(found[path]).parent.name for path in row.paths))

    def images(self) -> list[str]:
        """The real path of each image, once."""
        return list(dict.fromkeys(image for _, images in self._rows for image in images))

    def overlap(self, positions: dict[str, int]) -> int:
        """How many of its images are among `positions`, which is what `image_positions` returns."""
        return sum(image in positions for image in self.images())

    def pairs(self, positions: dict[str, int]) -> Pairs:
        for row, images in self._rows:
            for path, image in zip(row.paths, images, strict=True):
                if image not in positions:
                    raise DataError(
                        f"{row.place}: {path} is not in the evaluated set that has "
                        f"{next(iter(positions))}. A list pairs readable images of one set: with both val and test, "
                        "give 'pairs' a list for each."
                    )
        found = np.array([[positions[image] for image in images] for _, images in self._rows])
        return Pairs(found[:, 0], found[:, 1], np.array([row.same for row, _ in self._rows]))


def image_positions(samples: Samples) -> dict[str, int]:
    """Each sample's position, by the real path of its file."""
    return {os.path.realpath(samples.name(position)): position for position in range(len(samples))}


def _find(path: str, row: ListedPair, finder: PathFinder) -> str:
    found = finder.find(path)
    if not found and row.people:  # aligned copies of LFW are often PNG
        found = finder.find(path.removesuffix(".jpg") + ".png")
    if len(found) != 1:
        folders = " or ".join(map(os.path.abspath, finder.bases))
        problem = f"could be {found[0]} or {found[1]}" if found else f"is not in {folders}"
        remedy = "Correct it, or set the evaluator's 'root' to the folder that paths start from."
        raise DataError(f"{row.place}: '{path}' {problem}. {remedy}")
    return os.path.realpath(found[0])
