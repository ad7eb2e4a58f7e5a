"""What goes into a network and what comes out of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.inputs import Inputs, concatenate_padded, map_inputs
from ssl_toolbox.core.precision import full_precision

NO_LABEL = -1
_NO_ROWS = torch.zeros(0, dtype=torch.long)


@dataclass(frozen=True)
class Batch:
    """Samples on the training device. It holds the labels that were given, never the hidden truth.

    Attributes:
        views: one tensor per configured pipeline, with a row per sample; or one dict of such tensors.
        labels: the given labels; `NO_LABEL` for unlabelled samples.
        indices: each sample's position in its split, for per-sample memories.
        extras: whatever else the data set provides, by name.
        split: "labeled", "unlabeled", "val" or "test".
    """

    views: list[Inputs]
    labels: Tensor
    indices: Tensor
    extras: dict[str, Tensor] = field(default_factory=dict)
    split: str = "labeled"

    @classmethod
    def empty(cls) -> "Batch":
        """What a trainer gets as `data_u` when no unlabelled data is loaded. It is falsy."""
        return cls([], _NO_ROWS, _NO_ROWS, split="unlabeled")

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        return Batch(
            [concatenate_padded(views) for views in zip(*(batch.views for batch in batches), strict=True)],
            torch.cat([batch.labels for batch in batches]),
            torch.cat([batch.indices for batch in batches]),
            {name: torch.cat([batch.extras[name] for batch in batches]) for name in batches[0].extras},
            batches[0].split,
        )

    def views_as_rows(self) -> "Batch":
        """A batch with one view, which lists the samples once for each of these views."""
        return Batch.concatenate([replace(self, views=[view]) for view in self.views])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        return self.map(lambda tensor: tensor[rows])

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """The batch with `function` applied to each of its tensors."""
        return replace(
            self,
            views=[map_inputs(function, view) for view in self.views],
            labels=function(self.labels),
            indices=function(self.indices),
            extras={name: function(extra) for name, extra in self.extras.items()},
        )


@dataclass(frozen=True)
class Output:
    """A network's answer for one view. Logits, features and projection are fp32 under any precision.

    Attributes:
        logits: class scores, with the head's margin on rows whose label was given.
        features: the embedding that the head read.
        projection: the unit-length projection, if the model has that head.
        maps: whatever else the network exposes, by name: intermediate maps, offsets.
        network: the network that answered, for terms that need another pass.
        rivals: only from a head that does not compute all logits: each row's likeliest wrong class. `logits` then has
            two columns, the given class's and the log-sum-exp of the others, whose softmax is that class's probability.
    """

    logits: Tensor
    features: Tensor
    projection: Tensor | None = None
    maps: dict[str, Tensor] = field(default_factory=dict)
    network: Any = None
    rivals: Tensor | None = None

    def columns_of(self, labels: Tensor) -> Tensor:
        """Where in `logits` the given labels stand."""
        return labels if self.rivals is None else torch.zeros_like(labels)


@dataclass
class Scores:
    """How a network did on each sample of a labelled batch: what reweighting, terms and samplers work from.

    Attributes:
        losses: the criterion's value for each sample.
        keep: which samples the trainer selected to learn from, as a mask or as weights.
        label_losses: for a reweighting of multi-label data, the loss of each label of each sample.
    """

    output: Output
    batch: Batch
    losses: Tensor
    keep: Tensor
    label_losses: Tensor | None = None

    def kept_mean(self, values: Tensor) -> Tensor:
        """The mean of a value per sample over those kept."""
        return masked_mean(values, self.keep)

    @cached_property
    def gradient_norms(self) -> Tensor:
        """Each sample's ‖∂loss/∂features‖. It crosses the head only, which is cheap and always in fp32."""
        with full_precision(self.losses):  # autocast also reaches a backward pass that starts inside it
            (gradient,) = torch.autograd.grad(self.losses.sum(), self.output.features, retain_graph=True)
        return gradient.flatten(1).norm(dim=1)


def masked_mean(values: Tensor, keep: Tensor) -> Tensor:
    """The mean under a mask or weights. With nothing kept it is a zero that still has a gradient."""
    total = keep.sum()
    return (keep * values).sum() / torch.where(total > 0, total, 1)
