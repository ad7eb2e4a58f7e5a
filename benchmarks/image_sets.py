"""The labelled sets that prepare_data.py writes, and their features under `fit`'s default backbone at 112 px."""

import csv
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import torch

from ssl_toolbox.data.features.extraction import extracted
from ssl_toolbox.data.features.reading import Reading
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.project.recipe import backbones_for, encoder_for

FOLDERS = {"flowers": "flower_photos", "eurosat": "eurosat", "labelme": "labelme_crowd", "steel": "neu_steel"}
IMAGE_SIZE, SAMPLE_SIZE = 112, 1000
READING = Reading(IMAGE_SIZE, squash_beyond=None, pixel_range=None)


@dataclass(frozen=True)
class ImageSet:
    """`truth` numbers the classes in sorted order. `features` holds layers of the given `widths` side by side."""

    paths: np.ndarray
    truth: np.ndarray
    features: np.ndarray
    widths: list[int]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, paths=self.paths[rows], truth=self.truth[rows], features=self.features[rows])

    def __add__(self, other: Self) -> Self:
        columns = ("paths", "truth", "features")
        return replace(self, **{name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in columns})

    @property
    def last_layer(self) -> np.ndarray:
        return self.features[:, -self.widths[-1] :]


def shuffled(root: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """All of a set's paths in a fixed order, and their classes. Defaults are chosen on the first `SAMPLE_SIZE`."""
    folder = root / FOLDERS[name]
    if name == "labelme":
        with (folder / "truth.csv").open(newline="") as file:
            class_of = {folder / row["path"]: row["label"] for row in csv.DictReader(file)}
    else:
        class_of = {path: path.parent.name for path in folder.glob("*/*.jpg")}
    if not class_of:
        raise FileNotFoundError(f"{folder} holds no images. Run prepare_data.py first.")
    paths = np.array(sorted(class_of))[np.random.default_rng(12345).permutation(len(class_of))]
    return paths, np.array([class_of[path] for path in paths])


@cache
def sample(root: Path, name: str) -> ImageSet:
    """The images to measure on: the last of that order."""
    paths, classes = shuffled(root, name)
    return encoded(paths[-SAMPLE_SIZE:], classes[-SAMPLE_SIZE:])


@cache
def cifar(root: Path, split: str, count: int) -> ImageSet:
    """The first images of CIFAR-10's official order."""
    paths = sorted((root / "cifar10_files" / split).glob("*/*.jpg"), key=lambda path: int(path.stem))[:count]
    return encoded(np.array(paths), np.array([path.parent.name for path in paths]))


@cache
def whole(root: Path, name: str) -> ImageSet:
    return encoded(*shuffled(root, name))


def encoded(paths: np.ndarray, classes: np.ndarray, joined: bool = False) -> ImageSet:
    """In fp32. Reads and fills the same feature cache as `fit`."""
    found = extracted([str(path) for path in paths], lambda: backbone(joined), READING, may_reduce=False)
    if found.unreadable:
        raise OSError(f"some images are unreadable: {found.unreadable}")
    return ImageSet(paths, np.unique(classes, return_inverse=True)[1], found.values.numpy(), backbone(joined).widths)


@cache
def backbone(joined: bool = False) -> Encoder:
    """If `joined`, with the companion that `--finetune auto` gives it."""
    return encoder_for(backbones_for(None, "auto" if joined else 0), IMAGE_SIZE, SAMPLE_SIZE, torch.device("cpu"))
