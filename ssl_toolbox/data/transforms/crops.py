"""Flips, crops and resizes, with torchvision's arguments and distributions."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.config.bounds import NonNegative, Positive, PositiveInt, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRANSFORMS
from ssl_toolbox.data.transforms.arguments import (
    Fill,
    Interpolation,
    Size,
    height_and_width,
    interpolation_name,
    ordered,
)
from ssl_toolbox.data.transforms.base import apply_by_chance, image_shape, uniform
from ssl_toolbox.data.transforms.from_torchvision import TorchvisionTwin
from ssl_toolbox.data.transforms.sampling import RESAMPLING_MODES, crop, pad, resample


@TRANSFORMS.register_module()
class RandomHorizontalFlip(TorchvisionTwin):
    """Mirrors left and right with probability `p`."""

    def __init__(self, p: Probability = 0.5) -> None:
        super().__init__("RandomHorizontalFlip", dict(p=p))
        self.p = p

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        image_shape(images)
        return apply_by_chance(images, self.p, generator, lambda chosen: chosen.flip(3))


@TRANSFORMS.register_module()
class RandomVerticalFlip(TorchvisionTwin):
    """Mirrors top and bottom with probability `p`."""

    def __init__(self, p: Probability = 0.5) -> None:
        super().__init__("RandomVerticalFlip", dict(p=p))
        self.p = p

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        image_shape(images)
        return apply_by_chance(images, self.p, generator, lambda chosen: chosen.flip(2))


@TRANSFORMS.register_module()
class RandomCrop(TorchvisionTwin):
    """Pads, then cuts out a window of `size` at a random place."""

    output_size = "fixed"

    def __init__(
        self,
        size: Size,
        padding: int | tuple[int, ...] | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant",
    ) -> None:
        super().__init__(
            "RandomCrop",
            dict(size=size, padding=padding, pad_if_needed=pad_if_needed, fill=fill, padding_mode=padding_mode),
        )
        sides = [padding or 0] if padding is None or isinstance(padding, int) else list(padding)
        if len(sides) not in (1, 2, 4):
            raise ConfigError(f"got {padding}, but it should be 1, 2 or 4 numbers.", "padding")
        left, top, right, bottom = (sides * 4)[:4]
        self.size, self.padding, self.pad_if_needed = height_and_width(size), (left, top, right, bottom), pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode
        self.batched = min(sides) >= 0

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        image_shape(images)
        images = pad(images, self.padding, self.padding_mode, self.fill)
        if self.pad_if_needed:
            rows, columns = max(self.size[0] - images.shape[2], 0), max(self.size[1] - images.shape[3], 0)
            images = pad(images, (columns, rows, columns, rows), self.padding_mode, self.fill)
        room = np.subtract(images.shape[2:], self.size)
        if room.min() < 0:
            raise ValueError(
                f"it cannot cut {self.size} from padded images of {tuple(images.shape[2:])}. "
                "Lower its size, or set pad_if_needed=True."
            )
        top, left = (uniform(generator, len(images), 2) * (room + 1)).astype(np.int64).T
        return crop(images, top, left, self.size)


@TRANSFORMS.register_module()
class CenterCrop(TorchvisionTwin):
    """Cuts out the middle, padding with black where the image is smaller than `size`."""

    output_size = "fixed"

    def __init__(self, size: Size) -> None:
        super().__init__("CenterCrop", dict(size=size))
        self.size = height_and_width(size)

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        _, _, height, width = image_shape(images)
        rows, columns = max(self.size[0] - height, 0), max(self.size[1] - width, 0)
        images = pad(images, (columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2), "constant")
        top, left = round((images.shape[2] - self.size[0]) / 2), round((images.shape[3] - self.size[1]) / 2)
        return images[:, :, top : top + self.size[0], left : left + self.size[1]]


@TRANSFORMS.register_module()
class Resize(TorchvisionTwin):
    """Resizes to (height, width), or brings the shorter side to `size`."""

    def __init__(
        self,
        size: Size,
        interpolation: Interpolation = "bilinear",
        max_size: PositiveInt | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__("Resize", dict(size=size, interpolation=interpolation, max_size=max_size, antialias=antialias))
        self.size, self.max_size = height_and_width(size), max_size
        self.mode = interpolation_name(interpolation)
        self.output_size = "varies" if isinstance(size, int) or len(size) == 1 else "fixed"
        self.batched = self.mode in RESAMPLING_MODES and antialias is not False
        if max_size is not None and (self.output_size == "fixed" or max_size <= self.size[0]):
            raise ConfigError("needs a size that is one number, smaller than max_size.", "max_size")

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        _, _, height, width = image_shape(images)
        size = self.size if self.output_size == "fixed" else self._size_in_proportion(height, width)
        if size == (height, width):
            return images
        return resample(images, np.array([[0, 0, height, width]]), size, self.mode)

    def _size_in_proportion(self, height: int, width: int) -> tuple[int, int]:
        short, long = self.size[0], self.size[0] * max(height, width) // min(height, width)
        if self.max_size is not None and long > self.max_size:
            short, long = self.max_size * short // long, self.max_size
        return (short, long) if height < width else (long, short)


@TRANSFORMS.register_module()
class RandomResizedCrop(TorchvisionTwin):
    """Cuts out a box of random area and aspect ratio, and resizes it to `size`."""

    output_size = "fixed"
    _ATTEMPTS = 10

    def __init__(
        self,
        size: Size,
        scale: tuple[NonNegative, Positive] = (0.08, 1.0),
        ratio: tuple[Positive, Positive] = (3 / 4, 4 / 3),
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(
            "RandomResizedCrop",
            dict(size=size, scale=scale, ratio=ratio, interpolation=interpolation, antialias=antialias),
        )
        self.size, self.scale, self.ratio = height_and_width(size), ordered(scale, "scale"), ordered(ratio, "ratio")
        self.mode = interpolation_name(interpolation)
        self.batched = self.mode in RESAMPLING_MODES and antialias is not False

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        count, _, height, width = image_shape(images)
        return resample(images, self._draw_boxes(count, height, width, generator), self.size, self.mode)

    def _draw_boxes(self, count: int, height: int, width: int, generator: torch.Generator) -> np.ndarray:
        """Each image's first attempt that fits, or else the largest central box of an allowed ratio."""
        area = height * width * uniform(generator, count, self._ATTEMPTS, low=self.scale[0], high=self.scale[1])
        narrowest, widest = self.ratio
        ratio = np.exp(uniform(generator, count, self._ATTEMPTS, low=np.log(narrowest), high=np.log(widest)))
        attempts = np.sqrt(np.stack([area / ratio, area * ratio], axis=-1)).round()
        fits = ((attempts > 0) & (attempts <= (height, width))).all(-1)
        found = fits.any(1, keepdims=True)
        central = np.clip((round(width / narrowest), round(height * widest)), 1, (height, width))
        sizes = np.where(found, attempts[np.arange(count), fits.argmax(1)], central)
        room = (height, width) - sizes
        corners = np.where(found, uniform(generator, count, 2) * (room + 1), room / 2)
        return np.hstack([np.floor(corners), sizes])
