"""Feature vectors that were computed elsewhere."""

from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.lists.corrections import Files, apply_corrections
from ssl_toolbox.data.lists.rows import Record, class_indices, class_names
from ssl_toolbox.data.samples import Samples, Source


@DATASETS.register_module(name="Features")
def features(
    train: str | Path, test: str | Path | None = None, corrections: Files = (), classes: Sequence[str] | None = None
) -> Source:
    """Your own feature vectors, in .npz files with `features` (N, D) and `labels` (N texts; empty if unlabelled).

    Args:
        corrections: review files, which name a sample by its row number.
        classes: further classes, which need no sample yet.
    """
    values, records = _read(train)
    kept, dropped = apply_corrections(records, corrections, classes or ())
    classes = class_names(kept, train, more=classes)
    rows = torch.tensor([record.line for record in kept])
    extras = {"confirmed": torch.tensor([record.confirmed for record in kept])} if corrections else {}
    source = Source(
        Samples(values, class_indices(kept, classes, train), extras=extras, rows=rows), classes, dropped=dropped
    )
    if test is not None:
        test_values, test_records = _read(test)
        if test_values.shape[1] != values.shape[1]:
            raise DataError(f"{test} has {test_values.shape[1]} features a row, but {train} has {values.shape[1]}.")
        source.test = Samples(test_values, class_indices(test_records, classes, test))
    return source


def _read(path: str | Path) -> tuple[torch.Tensor, list[Record]]:
    try:
        with np.load(Path(path).expanduser(), allow_pickle=False) as stored:
            values, labels = stored["features"], stored["labels"]
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise DataError(f"cannot read {path} as an .npz file of `features` and `labels`: {error}") from error
    if values.ndim != 2 or values.dtype.kind != "f" or labels.shape != values.shape[:1] or labels.dtype.kind != "U":
        raise DataError(
            f"{path} has features {values.dtype}{values.shape} and labels {labels.dtype}{labels.shape}. "
            "Give floats (N, D) and N texts."
        )
    if len(broken := np.flatnonzero(~np.isfinite(values).all(1))):
        raise DataError(f"{path}: row {broken[0]} has a feature that is NaN or infinite. Remove it.")
    tensor = torch.from_numpy(values.astype(np.float32) if values.itemsize > 4 else values)
    return tensor, [Record(Path(str(row)), label or None, line=row) for row, label in enumerate(labels.tolist())]
