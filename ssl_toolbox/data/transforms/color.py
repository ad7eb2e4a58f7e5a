"""Colour jitter, greyscale and blur."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.config.bounds import Positive, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRANSFORMS
from ssl_toolbox.data.transforms import pixels
from ssl_toolbox.data.transforms.arguments import Range, Size, Spread, height_and_width, ordered, range_around
from ssl_toolbox.data.transforms.base import BatchTransform, apply_by_chance, apply_by_choice, image_shape, uniform
from ssl_toolbox.data.transforms.from_torchvision import TorchvisionTwin
from ssl_toolbox.data.transforms.sampling import pad


@TRANSFORMS.register_module()
class ColorJitter(TorchvisionTwin):
    """Changes brightness, contrast, saturation and hue by random amounts, in random order."""

    def __init__(self, brightness: Spread = 0, contrast: Spread = 0, saturation: Spread = 0, hue: Spread = 0) -> None:
        super().__init__("ColorJitter", dict(brightness=brightness, contrast=contrast, saturation=saturation, hue=hue))
        turns = range_around(0, hue, "hue")
        if turns[0] < -0.5 or turns[1] > 0.5:
            raise ConfigError(f"got {hue}, but it should stay within ±0.5.", "hue")
        jitters = [
            (pixels.brightness, _factors(brightness, "brightness"), 1),
            (pixels.contrast, _factors(contrast, "contrast"), 1),
            (pixels.saturation, _factors(saturation, "saturation"), 1),
            (pixels.hue, turns, 0),
        ]
        self.jitters = [(change, bounds) for change, bounds, neutral in jitters if tuple(bounds) != (neutral, neutral)]

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        count = image_shape(images)[0]
        amounts = [uniform(generator, count, low=low, high=high) for _, (low, high) in self.jitters]
        for choice in uniform(generator, len(self.jitters), count).argsort(0):
            images = apply_by_choice(images, choice, partial(self._jitter, amounts))
        return images

    def _jitter(self, amounts: list[np.ndarray], which: int, images: Tensor, rows: np.ndarray) -> Tensor:
        return self.jitters[which][0](images, amounts[which][rows])


@TRANSFORMS.register_module()
class RandomGrayscale(TorchvisionTwin):
    """Removes the colour with probability `p`, keeping the number of channels."""

    def __init__(self, p: Probability = 0.1) -> None:
        super().__init__("RandomGrayscale", dict(p=p))
        self.p = p

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        image_shape(images)
        return apply_by_chance(images, self.p, generator, lambda chosen: pixels.luminance(chosen).expand_as(chosen))


@TRANSFORMS.register_module()
class GaussianBlur(BatchTransform):
    """Blurs with a random σ and reflected borders. As in SemiCLS, an even `kernel_size` grows by one."""

    def __init__(self, kernel_size: Size, sigma: Positive | tuple[Positive, Positive] = (0.1, 2.0)) -> None:
        width, height = height_and_width(kernel_size)  # torchvision's order, for this argument alone
        self.radius_x, self.radius_y = width // 2, height // 2
        self.sigma = (sigma, sigma) if isinstance(sigma, int | float) else ordered(sigma, "sigma")

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        sigma = uniform(generator, image_shape(images)[0], low=self.sigma[0], high=self.sigma[1])
        blurred = pad(images, (self.radius_x, self.radius_y, self.radius_x, self.radius_y), "reflect").float()
        for dim, radius in ((2, self.radius_y), (3, self.radius_x)):
            kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1)[:, None] / sigma) ** 2)
            weights = pixels.per_image(kernel / kernel.sum(0), images).split(len(images))
            source, blurred = blurred, blurred.narrow(dim, 0, images.shape[dim]) * weights[0]
            for offset in range(1, len(weights)):
                blurred.addcmul_(source.narrow(dim, offset, images.shape[dim]), weights[offset])
        return pixels.cast_like(blurred, images)


def _factors(spread: Spread, key: str) -> Range:
    low, high = range_around(1, spread, key)
    if low < 0 and not isinstance(spread, int | float):
        raise ConfigError(f"got {spread}, but factors cannot be negative.", key)
    return max(low, 0), high
