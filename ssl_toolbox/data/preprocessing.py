"""Giving new inputs the treatment that a run gave its evaluation samples."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ssl_toolbox.core.config.bounds import Spec
from ssl_toolbox.core.config.files import plain
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.images.colour import is_mask, without_extra_band
from ssl_toolbox.data.images.decoding import flattened, load_image
from ssl_toolbox.data.images.deep_pixels import PixelRange, scaled
from ssl_toolbox.data.loading import build_pipeline, stack_prepared
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.data.transforms.base import is_8bit_image, to_pil

Input = str | Path | Image.Image | Tensor | np.ndarray
_CHANNELS = (1, 3, 4)
COLLATED = (
    "this model takes batches that its data set collates, such as dicts of text or audio, so it cannot be given other "
    "inputs. Use test, or collate a batch yourself and give it to ssl_toolbox.load(…).run."
)


def describe_preprocessing(
    samples: Samples, eval_pipeline: Sequence[Spec], has_collate: bool = False
) -> dict[str, Any]:
    """What a checkpoint records: the pipeline, the images' mode, and their size if the data set fixes one."""
    item: Any = None
    for position in range(len(samples)):
        with suppress(DataError):  # a source need not have checked its files
            item = samples.input(position)
            break
    if has_collate or not isinstance(item, Tensor | Image.Image | None):
        return {"pipeline": plain(eval_pipeline), "mode": None, "size": None, "collated": True}
    item = to_pil(item) if isinstance(item, Tensor) and is_8bit_image(item) else item
    is_image = isinstance(item, Image.Image)
    return {
        "pipeline": plain(eval_pipeline),
        "mode": ("L" if item.mode == "L" else "RGB") if is_image else None,
        "size": [item.height, item.width] if is_image and isinstance(samples.items, Tensor) else None,
    }


class Preprocessing:
    """Turns files, PIL images, arrays or, for a model of other data, tensors into one batch of model inputs."""

    def __init__(
        self,
        pipeline: Sequence[Spec],
        mode: str | None,
        size: Sequence[int] | None,
        pixel_range: PixelRange | None = None,
        collated: bool = False,
    ) -> None:
        self.collated = collated
        self.specs, self.mode, self.size, self.pixel_range = plain(pipeline), mode, size, pixel_range
        self.pipeline = build_pipeline(pipeline, stacked=False, key="data.eval_pipeline")

    def __call__(self, inputs: Sequence[Input], device: torch.device) -> Tensor:
        if self.collated:
            raise DataError(COLLATED)
        prepared = [self.pipeline.prepare(self._as_stored(item)) for item in inputs]
        names = [str(item) if isinstance(item, str | Path) else f"input {n}" for n, item in enumerate(inputs)]
        return self.pipeline.finish(stack_prepared(prepared, names).to(device), torch.Generator())

    def _as_stored(self, item: Input) -> Image.Image | Tensor:
        if self.mode is None:
            if not isinstance(item, Tensor | np.ndarray | list):
                raise DataError("this model was trained on tensors, not on images. Give it tensors or arrays.")
            values = item.detach() if isinstance(item, Tensor) else torch.from_numpy(np.array(item))
            return values.float() if values.is_floating_point() else values
        image = as_image(item, self.pixel_range).convert(self.mode)
        if self.size is None or (image.height, image.width) == tuple(self.size):
            return image
        from torchvision.transforms import functional

        scale = max(self.size[0] / image.height, self.size[1] / image.width)
        covering = [max(side, int(own * scale)) for side, own in zip(self.size, image.size[::-1], strict=True)]
        return functional.center_crop(functional.resize(image, covering), list(self.size))


def as_image(item: Input, pixel_range: PixelRange | None = None) -> Image.Image:
    """As `load_image` would give it from a file. Arrays are (H, W) or (H, W, C), and tensors (C, H, W)."""
    if isinstance(item, str | Path):
        return load_image(item, pixel_range=pixel_range)
    if not isinstance(item, Image.Image):
        values = pixels_of(item, "an image", keep_deep=pixel_range is not None)
        if pixel_range and values.dtype != np.uint8:
            return flattened(scaled(values, pixel_range))
        return flattened(Image.fromarray(values))
    item = without_extra_band(item)
    with suppress(Exception):  # broken metadata is no reason to lose the pixels
        item = ImageOps.exif_transpose(item)
    return flattened(item, pixel_range)


def pixels_of(item: Any, what: str, keep_deep: bool) -> np.ndarray:
    """An array or tensor as (H, W) or (H, W, C) in uint8. With `keep_deep`, 16-bit integers stay as they are."""
    values = item
    if isinstance(item, Tensor):
        values = (item.float() if item.is_floating_point() else item).numpy(force=True)
    is_array = isinstance(values, np.ndarray) and values.dtype.kind in "buif" and values.size > 0
    if is_array and values.ndim == 3 and len(values) in _CHANNELS:
        channels_first = isinstance(item, Tensor) or values.shape[2] not in _CHANNELS
        values = values.transpose(1, 2, 0) if channels_first else values
    if not is_array or values.ndim < 2 or values.shape[2:] not in ((), (1,), (3,), (4,)):
        raise DataError(
            f"{what} is a {type(item).__name__} of shape {tuple(getattr(item, 'shape', ()))}. Give a path, a PIL "
            "image, an array (H, W) or (H, W, 3), or a tensor (C, H, W)."
        )
    values = values.squeeze(2) if values.shape[2:] == (1,) else values
    is_deep = values.dtype.name in {2: ("uint16", "int16"), 3: ("uint16",)}[values.ndim] and values.shape[2:] != (4,)
    if keep_deep and is_deep:
        return values
    values = values if values.dtype == np.uint8 else _in_8_bits(values, what, keep_deep)
    return values[..., :3] if values.shape[2:] == (4,) and not is_mask(values[..., 3]) else values


def _in_8_bits(values: np.ndarray, what: str, keep_deep: bool) -> np.ndarray:
    scale = 255 if values.dtype.kind in "fb" and values.max() <= 1 else 1
    if not 0 <= values.min() <= values.max() <= 255 or (scale == 1 and (values % 1).any()):
        deeper = ", or 16-bit integers" if keep_deep else ""
        raise DataError(
            f"{what} has values from {values.min():.3g} to {values.max():.3g}. "
            f"Give pixels from 0 to 255, or floats from 0 to 1{deeper}, without normalising them."
        )
    return np.rint(values.astype(np.float32) * scale).astype(np.uint8)
