"""Going through sequences, torch data sets however they are wrapped, and Hugging Face data sets."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import ConcatDataset, DataLoader, Subset

from ssl_toolbox.core.arrays import is_missing
from ssl_toolbox.core.errors import UserError, first_few
from ssl_toolbox.data.images.decoding import load_image
from ssl_toolbox.data.in_memory.columns import input_column
from ssl_toolbox.data.in_memory.labels import class_label_names, plain


class Entry(NamedTuple):
    """One item, which is `row` of the innermost data set `part`. A record has `fields` and as yet no `label`."""

    input: Any
    label: Any
    fields: Mapping[Any, Any]
    part: "Part"
    row: int


def entries_of(data: Any, what: str) -> Iterator[Entry]:
    parts: dict[int, Part] = {}
    for position, item in enumerate(_items(data, what)):
        (inner, row), label, fields = _innermost(data, position), None, {}
        if isinstance(item, Mapping) and set(item) != {"bytes", "path"}:
            item = (fields := dict(item)).pop(input_column(item, what))
        elif isinstance(item, tuple | list) and item and not isinstance(item[0], Real):
            item, label = itertools.islice([*item, None], 2)
        yield Entry(_opened(item), label, fields, parts.setdefault(id(inner), Part(inner)), row)


def _items(data: Any, what: str) -> Iterable[Any]:
    if isinstance(data, DataLoader):
        raise UserError(f"{what} is a DataLoader. Give its .dataset.")
    if isinstance(data, Mapping):
        raise UserError(f"{what} is a mapping with the keys {first_few(list(data))}. Give one split, or a pair.")
    if isinstance(data, Iterable) and not isinstance(data, bytes):
        return data
    if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        return (data[position] for position in range(len(data)))
    raise UserError(f"{what} must be a path, a pair (inputs, labels), a data frame or a data set of such pairs.")


def _innermost(data: Any, position: int) -> tuple[Any, int]:
    while isinstance(data, Subset | ConcatDataset):
        if isinstance(data, Subset):
            data, position = data.dataset, int(data.indices[position])
        else:
            starts = [0, *data.cumulative_sizes]
            position %= starts[-1]
            part = int(np.searchsorted(starts, position, side="right")) - 1
            data, position = data.datasets[part], position - starts[part]
    return data, position


class Part:
    """A data set that wraps no other. `column` is that of its labels, if it has records."""

    def __init__(self, data: Any) -> None:
        self.data, self.column = data, None

    def is_changed(self, label: Any, row: int) -> bool:
        """Whether this may be another label than the one that it holds."""
        if self.classes is None or label is None or is_missing(label):
            return False
        if self._targets is None or row >= len(self._targets):
            return getattr(self.data, "target_transform", None) is not None
        return bool(label != plain(self._targets[row]))

    @property
    def features(self) -> Mapping[Any, Any]:
        features = getattr(self.data, "features", None)
        return features if isinstance(features, Mapping) else {}

    @cached_property
    def classes(self) -> list[str] | None:
        if names := class_label_names(self.features.get(self.column)):
            return names
        classes = getattr(self.data, "classes", None)
        return None if classes is None else [str(classes[number]) for number in range(len(classes))]

    @cached_property
    def _targets(self) -> Any:
        """The labels as they are stored, before any transform."""
        if self.column in self.features and hasattr(self.data, "__len__"):
            return list(self.data.with_format(None)[self.column])
        if (samples := getattr(self.data, "samples", None)) is not None and hasattr(self.data, "class_to_idx"):
            return [sample[1] for sample in samples]  # people edit these, and `targets` does not follow
        targets = getattr(self.data, "targets", None)
        return None if targets is None else list(targets)


def _opened(item: Any) -> Any:
    """Hugging Face gives an image that it has not decoded as its bytes or its path."""
    if isinstance(item, Mapping) and set(item) == {"bytes", "path"}:
        return load_image(item["path"] or "in the data set", content=item["bytes"]) if item["bytes"] else item["path"]
    return item
