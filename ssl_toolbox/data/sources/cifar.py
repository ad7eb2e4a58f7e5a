"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009) from their "python version" batches."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.sources.download import Benchmark, damaged
from ssl_toolbox.data.sources.pipelines import benchmark_pipelines
from ssl_toolbox.data.splits import balanced_split
from ssl_toolbox.data.unpickling import ArrayUnpickler

_TRAIN_10 = [f"data_batch_{number}" for number in range(1, 6)]
_CIFAR10 = Benchmark(
    "CIFAR10", "cifar-10-batches-py", [*_TRAIN_10, "test_batch", "batches.meta"], "cifar-10-python.tar.gz"
)
_CIFAR100 = Benchmark("CIFAR100", "cifar-100-python", ["train", "test", "meta"], "cifar-100-python.tar.gz")


@DATASETS.register_module(name="CIFAR10")
def cifar10(root: str | Path = "data", download: bool = True) -> Source:
    """CIFAR-10: 50,000 training and 10,000 test photos of 32x32 pixels in 10 classes."""
    pipelines = benchmark_pipelines(32, mean=(0.4914, 0.4822, 0.4465), std=(0.2471, 0.2435, 0.2616))
    return _read_cifar(_CIFAR10.locate(root, download), _CIFAR10.files, "label", pipelines)


@DATASETS.register_module(name="CIFAR10SSL")
def cifar10_ssl(
    root: str | Path = "data",
    download: bool = True,
    lanno_file: str | Path | None = None,
    uanno_file: str | Path | None = None,
    split_size: PositiveInt | None = None,
    seed: int = 0,
) -> Source:
    """CIFAR-10 as SemiCLS reads it: .npy files may replace the labelled images, the unlabelled ones, or both.

    Args:
        split_size: as `num_labeled`, but the other training images do not join those of `uanno_file`.
    """
    source = cifar10(root, download)
    labeled = _read_annotations(lanno_file, labeled=True) if lanno_file else source.train
    if split_size:
        labeled = labeled.subset(balanced_split(labeled.labels, source.classes, split_size, seed).sort().values)
    if labeled is source.train and not uanno_file:
        return source
    pool = _read_annotations(uanno_file, labeled=False) if uanno_file else source.train.relabeled(None)
    return replace(source, train=labeled, unlabeled=pool)


@DATASETS.register_module(name=["CIFAR100", "CIFAR100SSL"])
def cifar100(root: str | Path = "data", download: bool = True) -> Source:
    """CIFAR-100: 50,000 training and 10,000 test photos of 32x32 pixels in 100 classes."""
    pipelines = benchmark_pipelines(32, mean=(0.5071, 0.4867, 0.4408), std=(0.2675, 0.2565, 0.2761))
    return _read_cifar(_CIFAR100.locate(root, download), _CIFAR100.files, "fine_label", pipelines)


def _read_cifar(folder: Path, files: Sequence[str], label_key: str, pipelines: dict[str, Any]) -> Source:
    *train, test, meta = (folder / name for name in files)
    (names,) = _unpickle(meta, f"{label_key}_names")
    classes = [_text(name) for name in names]

    def read(batches: Sequence[Path]) -> Samples:
        images, labels = zip(*(_read_batch(file, f"{label_key}s", len(classes)) for file in batches), strict=True)
        joined = np.concatenate(labels)
        return Samples(torch.from_numpy(np.concatenate(images)), joined, truth=joined)

    return Source(read(train), classes, test=read([test]), pipelines=pipelines)


def _read_batch(file: Path, label_key: str, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    rows, labels = map(np.asarray, _unpickle(file, "data", label_key))
    if rows.dtype != np.uint8 or labels.ndim != 1 or rows.shape != (len(labels), 3 * 32 * 32):
        raise damaged(
            file, f"expected a row of 3072 bytes for each of {labels.size} labels, not {rows.dtype} {rows.shape}"
        )
    if not np.isin(labels, np.arange(num_classes)).all():
        raise damaged(file, f"its labels are not all between 0 and {num_classes - 1}")
    return rows.reshape(-1, 3, 32, 32), labels.astype(np.int64)


def _read_annotations(file: str | Path, labeled: bool) -> Samples:
    """What `numpy.save` makes of a dict: a header, then a pickle."""
    layout = "numpy.save of dict(data=uint8 images (N, 32, 32, 3), label=N classes from 0 to 9)"
    try:
        with Path(file).expanduser().open("rb") as stream:
            is_first_version = np.lib.format.read_magic(stream) == (1, 0)
            (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(stream)
            content = ArrayUnpickler(stream, encoding="latin1").load().item()
        images, labels = np.asarray(content["data"]), np.asarray(content["label"])
    except Exception as error:  # a broken pickle can raise nearly anything
        raise DataError(f"cannot read {file}: {error}. It should be {layout}.") from error
    known = np.isin(labels, np.arange(10))
    fits = images.dtype == np.uint8 and labels.ndim == 1 and images.shape == (labels.size, 32, 32, 3)
    if not fits or not labels.size or (labeled and not known.all()):
        raise DataError(f"{file} has data {images.dtype} {images.shape} and {labels.size} labels. Write {layout}.")
    pixels = torch.from_numpy(images.transpose(0, 3, 1, 2).copy())
    if labeled:
        return Samples(pixels, labels)
    return Samples(pixels, truth=labels if known.all() and len(set(labels)) > 1 else None)  # else they are dummies


def _unpickle(file: Path, *keys: str) -> list[Any]:
    try:
        with file.open("rb") as stream:
            content = {_text(key): value for key, value in ArrayUnpickler(stream, encoding="latin1").load().items()}
    except Exception as error:  # a broken pickle can raise nearly anything
        raise damaged(file, error) from error
    if missing := [key for key in keys if key not in content]:
        raise damaged(file, f"it has no entry '{missing[0]}'")
    return [content[key] for key in keys]


def _text(name: Any) -> str:
    return name.decode("latin1") if isinstance(name, bytes) else str(name)
