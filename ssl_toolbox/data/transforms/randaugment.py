"""FixMatch's strong augmentation."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.config.bounds import NonNegativeInt, PositiveInt
from ssl_toolbox.core.registry import TRANSFORMS
from ssl_toolbox.data.transforms import pixels
from ssl_toolbox.data.transforms.arguments import Fill
from ssl_toolbox.data.transforms.base import BatchTransform, apply_by_choice, image_shape, send, uniform
from ssl_toolbox.data.transforms.sampling import affine_matrices, fill_where, warp

_MAX_LEVEL = 10
_RECOLORINGS: dict[str, Callable[[Tensor, np.ndarray], Tensor]] = {
    "AutoContrast": lambda images, level: pixels.autocontrast(images),
    "Equalize": lambda images, level: pixels.equalize(images),
    "Brightness": lambda images, level: pixels.brightness(images, 0.05 + 0.09 * level),
    "Color": lambda images, level: pixels.saturation(images, 0.05 + 0.09 * level),
    "Contrast": lambda images, level: pixels.contrast(images, 0.05 + 0.09 * level),
    "Sharpness": lambda images, level: pixels.sharpness(images, 0.05 + 0.09 * level),
    "Posterize": lambda images, level: pixels.posterize(images, (4 + 4 * level // 10).astype(np.int64)),
    "Solarize": lambda images, level: pixels.solarize(images, 256 - 256 * level // 10),
}
_COLORFUL = ("AutoContrast", "Color", "Contrast", "Posterize", "Solarize")
_WARPS = ("Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY")
OPERATIONS = (*_RECOLORINGS, *_WARPS, "Identity")
_FIRST_WARP, _IDENTITY = OPERATIONS.index(_WARPS[0]), OPERATIONS.index("Identity")


@TRANSFORMS.register_module()
class Cutout(BatchTransform):
    """Paints over a square at a random place (DeVries and Taylor, 2017), in FixMatch's variant.

    The square spans `size` + 1 pixels, as both corners are included. `fill` defaults to grey on 8-bit images, and
    on floats to 0, which is the mean colour after Normalize.
    """

    def __init__(self, size: PositiveInt, fill: Fill | None = None) -> None:
        self.size, self.fill = size, fill

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return _cut_out(images, np.full(len(images), self.size), self.fill, generator)


def _cut_out(images: Tensor, sizes: np.ndarray, fill: Fill | None, generator: torch.Generator) -> Tensor:
    count, _, height, width = image_shape(images)
    corners = np.maximum(uniform(generator, count, 2) * (height, width) - sizes[:, None] / 2, 0).astype(np.int64)
    offsets = np.arange(max(height, width)) - corners[..., None]
    covered = send((offsets >= 0) & (offsets <= sizes[:, None, None]), images).view(torch.uint8)
    square = (covered[:, :1, :height, None] & covered[:, 1:, None, :width]).view(torch.bool)
    default = 127 if images.dtype == torch.uint8 else 0
    return fill_where(square, default if fill is None else fill, images)


@TRANSFORMS.register_module()
class RandAugmentMC(BatchTransform):
    """RandAugment as FixMatch uses it (Sohn et al., 2020): `n` random operations below level `m`, then Cutout.

    Each operation is drawn from 14, with a level from 1 to `m` - 1, and applied with probability 1/2. `cutout` is
    the size of the Cutout; 0 leaves it out.
    """

    def __init__(
        self, n: PositiveInt, m: Annotated[int, Field(ge=1, le=_MAX_LEVEL)], cutout: NonNegativeInt = 16
    ) -> None:
        self.n, self.levels = n, max(m - 1, 1)
        self.cutout = Cutout(cutout) if cutout else None

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        count, outcomes = image_shape(images)[0], np.array([len(OPERATIONS), self.levels, 2, 2])[:, None]
        for operation, level, applied, negative in (uniform(generator, self.n, 4, count) * outcomes).astype(np.int64):
            images = apply_operations(images, np.where(applied, operation, _IDENTITY), level + 1, 1 - 2 * negative)
        return images if self.cutout is None else self.cutout(images, generator)


@TRANSFORMS.register_module()
class RandAugmentUSB(BatchTransform):
    """RandAugment as the USB benchmark uses it (Wang et al., 2022): `n` operations at any level, then Cutout.

    Every operation that is drawn applies. The Cutout's side is drawn up to half the width. `color=False` leaves out
    AutoContrast, Color, Contrast, Posterize and Solarize.
    """

    def __init__(self, n: PositiveInt = 3, color: bool = True) -> None:
        self.n, self.choices = n, np.array([k for k, name in enumerate(OPERATIONS) if color or name not in _COLORFUL])

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        count, channels, _, width = image_shape(images)
        for choice, level, side in uniform(generator, self.n, 3, count):
            operation = self.choices[(choice * len(self.choices)).astype(np.int64)]
            images = apply_operations(images, operation, _MAX_LEVEL * level, np.where(side < 0.5, 1, -1))
        fill = (125, 123, 114) if channels == 3 else None
        return _cut_out(images, uniform(generator, count) * width / 2, fill, generator)


def apply_operations(images: Tensor, operation: np.ndarray, level: np.ndarray, sign: np.ndarray) -> Tensor:
    """Gives each image its own entry of `OPERATIONS`, at its own level. `sign` is the direction of a warp."""
    if images.dtype != torch.uint8 or images.shape[1] not in (1, 3):
        raise ValueError("it works on 8-bit grey or RGB images. Put it before ToTensor and Normalize.")
    choice = np.where(operation == _IDENTITY, -1, np.minimum(operation, _FIRST_WARP))  # all warps share one call
    return apply_by_choice(images, choice, partial(_apply_group, operation, level, sign))


def _apply_group(
    operation: np.ndarray, level: np.ndarray, sign: np.ndarray, group: int, images: Tensor, rows: np.ndarray
) -> Tensor:
    if group < _FIRST_WARP:
        return _RECOLORINGS[OPERATIONS[group]](images, level[rows])
    matrices = _warp_matrices(sign[rows] * level[rows], *images.shape[2:])
    return warp(images, matrices[operation[rows] - _FIRST_WARP, np.arange(len(images))])


def _warp_matrices(level: np.ndarray, height: int, width: int) -> np.ndarray:
    """The matrix of each of `_WARPS` at each signed level."""
    matrices = np.tile(np.eye(2, 3), (len(_WARPS), len(level), 1, 1))
    rotate, shear_x, shear_y, translate_x, translate_y = matrices
    rotate[:] = affine_matrices((width / 2, height / 2), -3.0 * level)
    shear_x[:, 0, 1] = shear_y[:, 1, 0] = 0.03 * level
    translate_x[:, 0, 2] = np.trunc(3 * level * width / 100)
    translate_y[:, 1, 2] = np.trunc(3 * level * height / 100)
    return matrices
