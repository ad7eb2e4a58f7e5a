"""A list of transforms, split into a part that runs per image in loader workers and a part that runs batched."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ssl_toolbox.core.config.bounds import Spec
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.inputs import map_inputs
from ssl_toolbox.core.transfer import layout_on
from ssl_toolbox.data.transforms.base import is_8bit_image, to_float, to_pil, to_tensor
from ssl_toolbox.data.transforms.building import Transform, apply_to_one, build_transforms, is_batched, output_size_of
from ssl_toolbox.data.transforms.compose import Compose
from ssl_toolbox.data.transforms.values import Normalize


class Pipeline:
    """Makes one view of the data: `prepare` each item if `per_image` says so, stack them, and `finish` the batch.

    Args:
        specs: the transforms, as a config lists them.
        stacked: the items are rows of one tensor, so they have one size from the start.

    Attributes:
        per_image: whether items must go through `prepare`.
        normalization: the mean and standard deviation, per channel of the result, that Normalize applies to values
            in [0, 1]; None without a Normalize.
    """

    def __init__(self, specs: Sequence[Spec], stacked: bool) -> None:
        transforms = list(_flattened(build_transforms(specs)))
        split = _per_image_length(transforms, stacked)
        self._per_image_part: list[Transform] = transforms[:split]
        self._batched_part: list[Any] = transforms[split:]
        self.per_image = split > 0 or not stacked
        self.normalization = _normalization(transforms)

    def prepare(self, item: Any) -> Any:
        """Runs the per-image part on one input, drawing from the global generators. An image comes out as a tensor."""
        if isinstance(item, Image.Image):
            item = _grey_or_rgb(item)
        elif self._per_image_part:  # either way a copy, which a transform may overwrite
            item = map_inputs(lambda each: each.clone() if isinstance(each, Tensor) else copy.copy(each), item)
            item = to_pil(item) if isinstance(item, Tensor) and is_8bit_image(item) else item
        for transform in self._per_image_part:
            try:
                item = apply_to_one(transform, item)
            except ValueError as error:
                raise _unfit(transform, error) from error
        if isinstance(item, Image.Image):
            return to_tensor(_grey_or_rgb(item))
        return item.as_subclass(Tensor) if isinstance(item, Tensor) else item

    def finish(self, batch: Any, generator: torch.Generator) -> Any:
        """Runs the batched part on the batch's device, drawing from the CPU `generator` and leaving `batch` as it is.

        Images come out as floats in the device's layout.
        """
        for transform in self._batched_part:
            try:
                if not isinstance(batch, Tensor) and type(transform).__module__.startswith("ssl_toolbox."):
                    raise ValueError("it takes one tensor, but these inputs are dicts. Remove it.")
                batch = transform(batch, generator)
            except ValueError as error:
                raise _unfit(transform, error) from error
        if not isinstance(batch, Tensor) or batch.ndim != 4 or batch.shape[1] not in (1, 3):
            return batch
        return to_float(batch).contiguous(memory_format=layout_on(batch.device))


def _flattened(transforms: Sequence[Transform]) -> Iterator[Transform]:
    for transform in transforms:
        if isinstance(transform, Compose):
            yield from _flattened(transform.transforms)
        else:
            yield transform


def _per_image_length(transforms: Sequence[Transform], stacked: bool) -> int:
    """How many leading transforms run per image: all without a batched form, and those that make sizes equal."""
    length = max((end for end, transform in enumerate(transforms, 1) if not is_batched(transform)), default=0)
    sizes = [output_size_of(transform) for transform in transforms]
    one_size = stacked
    for size in sizes[:length]:
        one_size = size == "fixed" or (one_size and size == "same")
    if one_size:
        return length
    if "fixed" in sizes[length:]:
        return sizes.index("fixed", length) + 1
    # Nothing guarantees one size, but resizing the shorter side gives it to images of one aspect ratio.
    return max([length, *(end for end, size in enumerate(sizes, 1) if size == "varies")])


def _normalization(transforms: Sequence[Transform]) -> tuple[list[float], list[float]] | None:
    steps = [transform for transform in transforms if isinstance(transform, Normalize)]
    if not steps:
        return None
    mean, std = np.zeros(1), np.ones(1)
    for step in steps:
        mean, std = mean + std * step.mean, std * step.std
    return mean.tolist(), std.tolist()


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # converting would clip at 255
        raise DataError(
            f"an image has more than 8 bits a pixel (mode {image.mode}). Convert it, or load it as a tensor."
        )
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _unfit(transform: Transform, error: ValueError) -> DataError:
    function = getattr(transform, "func", transform)
    name = getattr(function, "name", None) or getattr(function, "__name__", type(function).__name__)
    return DataError(f"the transform {name} does not fit the data: {error}")
