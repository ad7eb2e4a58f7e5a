"""Going through sequences, torch data sets however they are wrapped, and Hugging Face data sets."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import ConcatDataset, DataLoader, Subset

from ssl_toolbox.core.arrays import is_missing
from ssl_toolbox.core.errors import UserError, first_few
from ssl_toolbox.data.images.decoding import load_image
from ssl_toolbox.data.in_memory.columns import extra_columns, input_column, label_column
from ssl_toolbox.data.in_memory.labels import class_label_names, plain

logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    """One item.

    Attributes:
        classes: the class names of the innermost data set that it came from.
        changed: whether its label may be another than that data set holds.
    """

    input: Any
    label: Any = None
    classes: Sequence[str] | None = None
    changed: bool = False
    extras: Mapping[str, Any] = {}


def entries_of(data: Any, what: str, with_labels: bool = True) -> Iterator[Entry]:
    parts: dict[int, _Part] = {}
    for position, item in enumerate(_items(data, what)):
        inner, row = _innermost(data, position)
        yield parts.setdefault(id(inner), _Part(inner, what, with_labels)).entry(item, row)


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


class _Part:
    """A data set that wraps no other."""

    def __init__(self, data: Any, what: str, with_labels: bool) -> None:
        self.data, self.what, self.with_labels = data, what, with_labels
        self.columns: tuple[Any, Any] | None = None

    def entry(self, item: Any, row: int) -> Entry:
        label, extras = None, {}
        if isinstance(item, Mapping) and set(item) != {"bytes", "path"}:
            self.columns = inputs, labels = self.columns or self._columns_of(item)
            extras = {name: plain(item[column]) for name, column in extra_columns(list(item)).items()}
            item, label = item[inputs], item.get(labels)
        elif isinstance(item, tuple | list) and item and not isinstance(item[0], Real):
            item, label = itertools.islice([*item, None], 2)
        if not self.with_labels:
            return Entry(_opened(item))
        label = plain(label)
        return Entry(_opened(item), label, self._classes, self._is_changed(label, row), extras)

    def _columns_of(self, record: Mapping[Any, Any]) -> tuple[Any, Any]:
        inputs = input_column(record, self.what)
        if not self.with_labels:
            return inputs, None
        others = [column for column in record if column not in (inputs, *extra_columns(list(record)).values())]
        of_classes = [column for column in others if class_label_names(self._features.get(column))]
        if (labels := label_column(others, of_classes, self.what)) is None and others:
            logger.warning(
                "No labels were found in %s. If they are among %s, call their column 'label'.",
                *(self.what, first_few(others)),
            )
        return inputs, labels

    def _is_changed(self, label: Any, row: int) -> bool:
        if self._classes is None or label is None or is_missing(label):
            return False
        if self._targets is None or row >= len(self._targets):
            return getattr(self.data, "target_transform", None) is not None
        return bool(label != plain(self._targets[row]))

    @property
    def _features(self) -> Mapping[Any, Any]:
        features = getattr(self.data, "features", None)
        return features if isinstance(features, Mapping) else {}

    @cached_property
    def _classes(self) -> list[str] | None:
        if self.columns and (names := class_label_names(self._features.get(self.columns[1]))):
            return names
        classes = getattr(self.data, "classes", None)
        return None if classes is None else [str(classes[number]) for number in range(len(classes))]

    @cached_property
    def _targets(self) -> Any:
        """The labels as they are stored, before any transform."""
        if self.columns and self.columns[1] in self._features and hasattr(self.data, "__len__"):
            return list(self.data.with_format(None)[self.columns[1]])
        if (samples := getattr(self.data, "samples", None)) is not None and hasattr(self.data, "class_to_idx"):
            return [sample[1] for sample in samples]  # people edit these, and `targets` does not follow
        targets = getattr(self.data, "targets", None)
        return None if targets is None else list(targets)


def _opened(item: Any) -> Any:
    """Hugging Face gives an image that it has not decoded as its bytes or its path."""
    if isinstance(item, Mapping) and set(item) == {"bytes", "path"}:
        return load_image(item["path"] or "in the data set", content=item["bytes"]) if item["bytes"] else item["path"]
    return item
