"""What a data set hands over: samples with their labels, before any split, noise or augmentation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError


class Items(Protocol):
    """Inputs by position: one stacked tensor, or anything that loads an item when asked.

    A stacked uint8 tensor of shape (N, C, H, W) is images; any other tensor is passed on as it is. A loaded item
    is a PIL image, a tensor, or a dict with one of those under "input" and tensors under other names, which
    become the batch's extras.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> Any: ...


class Samples:
    """A set of samples. Subsets share the inputs of the set they came from.

    Args:
        items: the inputs.
        labels: each sample's given class, `NO_LABEL` where there is none (the default).
        truth: each sample's real class where that is known, for diagnostics only.
        extras: tensors with a row per sample, which batches carry along by name.
        names: what to call each item in messages and reports, usually its path.
        rows: which item each sample is; by default all of them, in order.
    """

    def __init__(
        self,
        items: Items,
        labels: Any = None,
        *,
        truth: Any = None,
        extras: Mapping[str, Tensor] | None = None,
        names: Sequence[str] | None = None,
        rows: Tensor | None = None,
    ) -> None:
        self.items, self.names = items, names
        self.rows = torch.arange(len(items)) if rows is None else rows
        self.labels, self.truth = self._classes(labels), self._classes(truth)
        self.extras = dict(extras or {})
        for name, values in {"labels": self.labels, "truth": self.truth, **self.extras}.items():
            if len(values) != len(self):
                raise DataError(f"the data set has {len(self)} inputs but {len(values)} rows of '{name}'.")

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, positions: Any) -> "Samples":
        """The samples at `positions`, which is a list of positions or a boolean mask."""
        return Samples(
            self.items,
            self.labels[positions],
            truth=self.truth[positions],
            extras={name: values[positions] for name, values in self.extras.items()},
            names=self.names,
            rows=self.rows[positions],
        )

    def relabeled(self, labels: Any) -> "Samples":
        """The same samples and truth under other given labels, or under none."""
        return Samples(self.items, labels, truth=self.truth, extras=self.extras, names=self.names, rows=self.rows)

    def item(self, position: int) -> Any:
        return self.items[int(self.rows[position])]

    def input(self, position: int) -> Any:
        """The item without the extras that it may bring."""
        item = self.item(position)
        return item["input"] if isinstance(item, Mapping) else item

    def name(self, position: int) -> str:
        row = int(self.rows[position])
        return str(row) if self.names is None else self.names[row]

    def _classes(self, values: Any) -> Tensor:
        if values is None:
            return torch.full((len(self),), NO_LABEL)
        classes = torch.as_tensor(values)
        if classes.is_floating_point() and not classes.equal(classes.round()):
            raise DataError("labels must be class numbers. Give other targets to Samples as extras.")
        return classes.long()


def concatenate(first: Samples, second: Samples) -> Samples:
    """The samples of both sets, with the extras that both have."""
    if not second:
        return first
    parts = (first, second)
    items: Items = _Chain(first, second)
    if isinstance(first.items, Tensor) and isinstance(second.items, Tensor):
        items = torch.cat([first.items[first.rows], second.items[second.rows]])
    return Samples(
        items,
        torch.cat([part.labels for part in parts]),
        truth=torch.cat([part.truth for part in parts]),
        extras={name: torch.cat([part.extras[name] for part in parts]) for name in first.extras.keys() & second.extras},
        names=[part.name(position) for part in parts for position in range(len(part))],
    )


@dataclass
class _Chain:
    first: Samples
    second: Samples

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def __getitem__(self, position: int) -> Any:
        in_first = position < len(self.first)
        return self.first.item(position) if in_first else self.second.item(position - len(self.first))


@dataclass
class Source:
    """What an entry of `DATASETS` returns.

    Attributes:
        train: the training samples. Those without a label are used as unlabelled data.
        classes: the class names, in label order.
        test: the samples that the reported figures come from.
        val: the source's own validation samples, if it has any.
        unlabeled: the unlabelled pool, if the source has its own. Otherwise the pool is all of `train`.
        pipelines: defaults for the `data` keys "labeled_pipelines", "unlabeled_pipelines" and "eval_pipeline".
        unseen_test_classes: the labels of `test` and `val` number identities of their own, not `classes`.
        unreadable: why each skipped file was skipped, by path.
        dropped: the training samples that corrections removed, by name.
    """

    train: Samples
    classes: Sequence[str]
    test: Samples | None = None
    val: Samples | None = None
    unlabeled: Samples | None = None
    pipelines: dict[str, Any] = field(default_factory=dict)
    unseen_test_classes: bool = False
    unreadable: dict[str, str] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
