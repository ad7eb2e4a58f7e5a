"""What a data set hands over: samples with their labels, before any split, noise or augmentation."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError


class Items(Protocol):
    """Inputs by position: one stacked tensor, or anything that loads an item when asked.

    A stacked uint8 tensor of shape (N, C, H, W) is images; any other tensor is passed on as it is. A loaded item
    is an input: a PIL image, a tensor, a dict of tensors, or whatever the source's `collate` takes. It may also be a
    dict with the input under "input", and tensors under other names, which become the batch's extras.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> Any: ...


Collate = Callable[[list[Any]], Any]


def unpacked(item: Any) -> tuple[Any, dict[str, Any]]:
    """A loaded item's input, and its extras."""
    if isinstance(item, Mapping) and "input" in item:
        return item["input"], {name: value for name, value in item.items() if name != "input"}
    return item, {}


class Samples:
    """A set of samples. Subsets share the inputs of the set they came from.

    Args:
        items: the inputs.
        labels: each sample's given class, `NO_LABEL` where there is none (the default). For several labels a
            sample, a row of 0 and 1 with a column for each class; that of an unlabelled sample is all `NO_LABEL`.
        truth: each sample's real labels where they are known, for diagnostics only.
        extras: tensors with a row per sample, which batches carry along by name. "votes" and "voters" are the
            class and the annotator of each vote, as numbers in (N, V) tensors padded with -1.
        names: what to call each item in messages and reports, usually its path.
        rows: which item each sample is; by default all of them, in order.
    """

    identities: Collection[str] = ()  # the names of those whom a set for verification shows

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
        self.labels, self.truth = _in_one_form(self.labels, self.truth)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def is_labeled(self) -> Tensor:
        """A boolean for each sample. An empty set of labels is a label too."""
        return is_known(self.labels)

    @property
    def noise_rate(self) -> float:
        """The share of the labels that are known to be wrong."""
        differs = (self.truth != self.labels).reshape(len(self), -1).any(1)
        return float((is_known(self.truth) & differs).double().mean())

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
        labels = torch.full_like(self.labels, NO_LABEL) if labels is None else labels
        return Samples(self.items, labels, truth=self.truth, extras=self.extras, names=self.names, rows=self.rows)

    def item(self, position: int) -> Any:
        return self.items[int(self.rows[position])]

    def input(self, position: int) -> Any:
        """The item without the extras that it may bring."""
        return unpacked(self.item(position))[0]

    def name(self, position: int) -> str:
        row = int(self.rows[position])
        return str(row) if self.names is None else self.names[row]

    def _classes(self, values: Any) -> Tensor:
        if values is None:
            return torch.full((len(self),), NO_LABEL)
        classes = torch.as_tensor(values)
        if classes.is_floating_point() and not classes.equal(classes.round()):
            raise DataError("labels must be class numbers. Give other targets to Samples as extras.")
        if classes.ndim > 2:
            raise DataError(f"labels have the shape {tuple(classes.shape)}. Give such targets to Samples as extras.")
        if classes.ndim == 2:
            _check_multi_hot(classes.long())
        return classes.long()


def is_known(labels: Tensor) -> Tensor:
    """Which samples have their class, or their multi-hot row."""
    return labels != NO_LABEL if labels.ndim == 1 else (labels != NO_LABEL).all(1)


def _check_multi_hot(labels: Tensor) -> None:
    is_valid = ((labels == 0) | (labels == 1)).all(1) | (labels == NO_LABEL).all(1)
    if not is_valid.all():
        row = int((~is_valid).nonzero()[0])
        raise DataError(
            f"row {row} of the labels holds {labels[row].unique().tolist()}. With multi-label data, a row "
            f"is made of 0 and 1, or is all {NO_LABEL} if the sample is unlabelled."
        )


def _in_one_form(*labels: Tensor) -> list[Tensor]:
    """The labels of one data set. Those that are wholly unknown take the form of the others."""
    known = {each.shape[1:] for each in labels if (each != NO_LABEL).any()}
    if len(known) > 1:
        forms = " and ".join(sorted(f"rows of {form[0]} labels" if form else "class numbers" for form in known))
        raise DataError(f"the data set mixes {forms}. Give all its labels in one form.")
    form = known.pop() if known else max((each.shape[1:] for each in labels), key=len)
    return [each if each.shape[1:] == form else each.new_full((len(each), *form), NO_LABEL) for each in labels]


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
        torch.cat(_in_one_form(first.labels, second.labels)),
        truth=torch.cat(_in_one_form(first.truth, second.truth)),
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
        changed_labels: how many of those in "val" and "test" the corrections changed or removed.
        annotators: the names that the extra "voters" numbers.
        targets: the extras that are ground truth, which unlabelled batches lack. By default that is all of them.
        collate: makes a tensor or a dict of tensors from a list of inputs, after their transforms. By default
            tensors are stacked, and those in dicts are first padded at their ends with zeros.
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
    annotators: list[str] = field(default_factory=list)
    targets: Sequence[str] | None = None
    changed_labels: dict[str, int] = field(default_factory=dict)
    collate: Collate | None = None
