"""The two-dimensional sets of MedMNIST (Yang et al., 2023), such as TissueMNIST, from their .npz files."""

import zipfile
from pathlib import Path

import numpy as np
import torch

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.sources.pipelines import benchmark_pipelines


@DATASETS.register_module(name="MedMNIST")
def medmnist(file: str | Path, rgb: bool = False) -> Source:
    """A MedMNIST set with one class an image, and its own validation and test sets.

    Args:
        file: as downloaded from medmnist.com, such as tissuemnist.npz.
        rgb: give grey images three channels, for a pretrained network.
    """
    try:
        with np.load(Path(file).expanduser()) as arrays:
            splits = [(arrays[f"{name}_images"], arrays[f"{name}_labels"]) for name in ("train", "val", "test")]
    except (OSError, KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"cannot read {file}: {error}. Download one of the .npz files from medmnist.com.") from error
    if any(images.shape[3:] not in ((), (3,)) or labels.shape != (len(images), 1) for images, labels in splits):
        raise DataError(f"{file} holds volumes, or several labels an image. Choose another set of MedMNIST.")

    def samples(images: np.ndarray, labels: np.ndarray) -> Samples:
        pixels = torch.from_numpy(images).view(*images.shape[:3], -1).permute(0, 3, 1, 2)
        classes = labels[:, 0].astype(np.int64)
        return Samples(pixels.expand(-1, 3 if rgb else -1, -1, -1), classes, truth=classes)

    (train, val, test), (images, labels) = (samples(*split) for split in splits), splits[0]
    halves = [0.5] * (3 if rgb or images.ndim == 4 else 1)
    classes = [str(number) for number in range(int(labels.max()) + 1)]
    return Source(train, classes, val=val, test=test, pipelines=benchmark_pipelines(images.shape[1], halves, halves))
