"""Feature vectors that were computed elsewhere."""

from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.files import require_fetched
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.tables.corrections import apply_corrections
from ssl_toolbox.data.tables.label_sets import split_cells
from ssl_toolbox.data.tables.label_texts import refuse_continuous, refuse_joined
from ssl_toolbox.data.tables.paths import Files
from ssl_toolbox.data.tables.rows import Record, class_indices, class_names, join_labels, mapped, multi_hot


@DATASETS.register_module(name="Features")
def features(
    train: str | Path,
    test: str | Path | None = None,
    corrections: Files = (),
    classes: Sequence[str] | None = None,
    multi_label: bool = False,
    label_map: dict[str, str] | None = None,
    exact_labels: bool = False,
) -> Source:
    """Your own feature vectors, in .npz files with `features` (N, D) and `labels` (N texts; empty if unlabelled).

    Args:
        corrections: review files, which name a sample by its row number.
        classes: further classes, which need no sample yet.
        multi_label: a sample has a set of labels, as joined names.
        label_map: as for `ImageFolder`.
        exact_labels: every label is one class, even if it looks like several or like a measurement.
    """
    values, records = read_vectors(train, multi_label, exact=exact_labels)
    encode = multi_hot if multi_label else class_indices
    kept, dropped = apply_corrections(
        mapped(records, label_map or {}, multi_label), corrections, classes or (), multi_label
    )
    classes = class_names(kept, train, more=classes, multi_label=multi_label)
    rows = torch.tensor([record.line for record in kept])
    extras = {"confirmed": torch.tensor([record.confirmed for record in kept])} if corrections else {}
    source = Source(Samples(values, encode(kept, classes, train), extras=extras, rows=rows), classes, dropped=dropped)
    if test is not None:
        test_values, test_records = read_vectors(test, multi_label, classes, values.shape[1])
        test_records = mapped(test_records, label_map or {}, multi_label)
        source.test = Samples(test_values, encode(test_records, classes, test))
    return source


def read_vectors(
    path: str | Path, multi_label: bool, known: Sequence[str] = (), width: int | None = None, exact: bool = False
) -> tuple[torch.Tensor, list[Record]]:
    """`known` and `width` are the classes and the number of columns of the training vectors."""
    require_fetched(Path(path).expanduser())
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
    if width not in (None, values.shape[1]):
        raise DataError(f"{path} has {values.shape[1]} features a row, but the training data has {width}.")
    if len(broken := np.flatnonzero(~np.isfinite(values).all(1))):
        raise DataError(f"{path}: row {broken[0]} has a feature that is NaN or infinite. Remove it.")
    tensor = torch.from_numpy(values.astype(np.float32) if values.itemsize > 4 else values)
    texts = labels.tolist()
    places = {text: f"{path}, row {row}" for row, text in reversed(list(enumerate(texts))) if text}
    if multi_label:
        joined = {text: join_labels(names) for text, names in split_cells(places, known).items()}
        texts = [joined.get(text) for text in texts]
    elif not exact and width is None:
        refuse_joined(places, places.__getitem__, ())
        refuse_continuous(texts, places.__getitem__)
    return tensor, [Record(Path(str(row)), text or None, line=row) for row, text in enumerate(texts)]
