"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009) from their "python version" batches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.sources.download import Benchmark, damaged
from ssl_toolbox.data.sources.pipelines import benchmark_pipelines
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


@DATASETS.register_module(name="CIFAR100")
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
