"""STL-10 (Coates, Lee and Ng, 2011) from its binary files."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.sources.download import Benchmark, damaged
from ssl_toolbox.data.sources.pipelines import benchmark_pipelines

Fold = Annotated[int, Field(ge=0, le=9)]

_SIDE = 96
_CLASSES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")
_FILES = ("train_X.bin", "train_y.bin", "test_X.bin", "test_y.bin", "unlabeled_X.bin", "fold_indices.txt")
_STL10 = Benchmark("STL10", "stl10_binary", _FILES, "stl10_binary.tar.gz")


@DATASETS.register_module(name="STL10")
def stl10(root: str | Path = "data", folds: Fold | None = None, download: bool = True) -> Source:
    """STL-10: 5,000 labelled, 100,000 unlabelled and 8,000 test photos of 96x96 pixels in 10 classes.

    `folds` picks one of the ten official sets of 1,000 labelled images; without it, all 5,000 are used.
    """
    folder = _STL10.locate(root, download)
    train = _read_labeled(folder, "train")
    if folds is not None:
        train = train.subset(_read_fold(folder / "fold_indices.txt", folds, len(train)))
    return Source(
        train,
        _CLASSES,
        test=_read_labeled(folder, "test"),
        unlabeled=Samples(_map_images(folder / "unlabeled_X.bin")),
        pipelines=benchmark_pipelines(_SIDE, mean=(0.4467, 0.4398, 0.4066), std=(0.2603, 0.2566, 0.2713)),
    )


def _map_images(file: Path) -> Tensor:
    """Maps the file instead of reading it, so that every process shares one copy of the 2.6 GiB."""
    try:
        columns_first = np.memmap(file, dtype=np.uint8, mode="c").reshape(-1, 3, _SIDE, _SIDE)
    except ValueError:
        raise damaged(file, f"its {file.stat().st_size} bytes are not a whole number of 96x96 images") from None
    return torch.from_numpy(columns_first).transpose(2, 3)


def _read_labeled(folder: Path, split: str) -> Samples:
    images, label_file = _map_images(folder / f"{split}_X.bin"), folder / f"{split}_y.bin"
    labels = np.fromfile(label_file, dtype=np.uint8).astype(np.int64) - 1
    if len(labels) != len(images) or not np.isin(labels, np.arange(len(_CLASSES))).all():
        raise damaged(
            label_file, f"expected a label from 1 to 10 for each of the {len(images)} images in {split}_X.bin"
        )
    return Samples(images, labels, truth=labels)


def _read_fold(file: Path, fold: int, num_images: int) -> list[int]:
    try:
        positions = [int(word) for word in file.read_text("utf-8").splitlines()[fold].split()]
    except (IndexError, ValueError):
        positions = []
    if not positions or not all(0 <= position < num_images for position in positions):
        raise damaged(file, f"line {fold + 1} should list image numbers from 0 to {num_images - 1}")
    return positions
