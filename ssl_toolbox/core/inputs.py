"""What a network takes: one tensor with a row for each sample, or a dict of such tensors, as text and audio need."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

Inputs = Any
"""A `Tensor` or a `dict[str, Tensor]`. A model knows which it gets."""


def map_inputs(function: Callable[..., Any], *inputs: Inputs) -> Any:
    """`function` of the tensors themselves, or of those under each name."""
    if isinstance(inputs[0], Mapping):
        return {name: function(*(each[name] for each in inputs)) for name in inputs[0]}
    return function(*inputs)


def count_rows(inputs: Inputs) -> int:
    return _any_tensor(inputs).shape[0]


def filled_labels(inputs: Inputs, label: int) -> Tensor:
    """The same label for every row, on the inputs' device."""
    return torch.full((count_rows(inputs),), label, device=_any_tensor(inputs).device)


def _any_tensor(inputs: Inputs) -> Tensor:
    return next(iter(inputs.values())) if isinstance(inputs, Mapping) else inputs


def sample_shape(inputs: Inputs) -> Any:
    return map_inputs(lambda values: tuple(values.shape[1:]), inputs)


def is_continuous(inputs: Inputs) -> bool:
    """Whether the inputs themselves can be blended or nudged. Where they cannot, methods do that to the features."""
    return isinstance(inputs, Tensor) and inputs.is_floating_point()


def joined(views: Sequence[Inputs]) -> list[Inputs]:
    """The views as one batch; or each alone if their lengths differ, since only a collate function knows how to pad."""
    if len(views) == 1 or any(sample_shape(view) != sample_shape(views[0]) for view in views):
        return list(views)
    return [map_inputs(lambda *parts: torch.cat(parts), *views)]


def concatenate_padded(batches: Sequence[Inputs]) -> Inputs:
    """The rows of all batches, with zeros at the end of each dimension in which one is shorter than another."""

    def concatenate(*parts: Tensor) -> Tensor:
        shape = [max(sizes) for sizes in zip(*(part.shape[1:] for part in parts), strict=True)]
        missing = ([n for d in range(len(shape), 0, -1) for n in (0, shape[d - 1] - part.shape[d])] for part in parts)
        return torch.cat([torch.nn.functional.pad(*pair) for pair in zip(parts, missing, strict=True)])

    return map_inputs(concatenate, *batches)
