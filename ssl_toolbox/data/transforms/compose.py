"""Transforms made of other transforms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.config.bounds import Probability
from ssl_toolbox.core.registry import TRANSFORMS
from ssl_toolbox.data.transforms.base import BatchTransform, Item, apply_by_chance, to_tensor
from ssl_toolbox.data.transforms.building import (
    apply_to_one,
    build_transforms,
    is_batched,
    output_size_of,
    require_same_type,
)


@TRANSFORMS.register_module()
class Compose(BatchTransform):
    """Applies a list of transforms in order."""

    def __init__(self, transforms: Sequence[Any]) -> None:
        self.transforms: Sequence[Any] = build_transforms(transforms, "transforms")
        self.batched = all(map(is_batched, self.transforms))
        if not self.batched or any(output_size_of(transform) != "same" for transform in self.transforms):
            self.output_size = "varies"

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        for transform in self.transforms:
            batch = transform(batch, generator)
        return batch

    def apply_to_one(self, item: Item) -> Item:
        for transform in self.transforms:
            item = apply_to_one(transform, item)
        return item


@TRANSFORMS.register_module()
class RandomApply(BatchTransform):
    """Applies a list of transforms, all or none, with probability `p`."""

    def __init__(self, transforms: Sequence[Any], p: Probability = 0.5) -> None:
        self.body, self.p = Compose(transforms), p
        self.output_size = self.body.output_size
        self.batched = self.output_size == "same"  # resizing some images would leave a batch of two sizes

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        def apply(chosen: Tensor) -> Tensor:
            return to_tensor(require_same_type(chosen, self.body(chosen, generator)))

        return apply_by_chance(batch, self.p, generator, apply)

    def apply_to_one(self, item: Item) -> Item:
        return require_same_type(item, self.body.apply_to_one(item)) if torch.rand(()) < self.p else item
