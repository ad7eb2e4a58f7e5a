"""Transforms that treat every value alike: scaling, normalising and noise."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.config.bounds import NonNegative, Positive
from ssl_toolbox.core.registry import TRANSFORMS
from ssl_toolbox.data.transforms.base import BatchTransform, image_shape, send, to_float
from ssl_toolbox.data.transforms.pixels import cast_like

PerChannel = float | Annotated[tuple[float, ...], Field(min_length=1)]
PositivePerChannel = Positive | Annotated[tuple[Positive, ...], Field(min_length=1)]


@TRANSFORMS.register_module()
class ToTensor(BatchTransform):
    """Turns 8-bit images into floats in [0, 1]. Normalize and the end of a pipeline do so too."""

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        return to_float(batch) if batch.ndim == 4 else batch


@TRANSFORMS.register_module()
class Normalize(BatchTransform):
    """Subtracts `mean` and divides by `std`, per channel, on the scale of [0, 1].

    `inplace` is torchvision's way to save memory. It changes no result, and the input is never overwritten here.
    """

    def __init__(self, mean: PerChannel, std: PositivePerChannel, inplace: bool = False) -> None:
        means, stds = np.ravel(mean).astype(float), np.ravel(std).astype(float)
        if len({len(means), len(stds)} - {1}) > 1:
            raise ValueError(f"mean has {len(means)} values but std has {len(stds)}. Give one per channel.")
        self.mean, self.std = np.stack(np.broadcast_arrays(means, stds))

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        channels = image_shape(images)[1]
        if len(self.mean) not in (1, channels):
            raise ValueError(
                f"mean and std have {len(self.mean)} values, but the images have {channels} channel(s). "
                "Give one value per channel."
            )
        mean, std = send(self.mean[:, None, None], images), send(self.std[:, None, None], images)
        return (to_float(images) - mean).div_(std)


@TRANSFORMS.register_module()
class GaussianNoise(BatchTransform):
    """Adds normal noise to images, on the scale of [0, 1], or to any float tensor.

    8-bit images always stay within their range. Unlike in torchvision, floats are held to [0, 1] only with
    `clip=True`, since that would destroy features and normalised images.
    """

    def __init__(self, mean: float = 0.0, sigma: NonNegative = 0.1, clip: bool | None = None) -> None:
        self.mean, self.sigma, self.clip = mean, sigma, clip

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        if not batch.is_cpu:  # a value per pixel is too much to draw on the host
            seed = int(torch.randint(2**62, (), generator=generator))
            generator = torch.Generator(batch.device).manual_seed(seed)
        noise = torch.empty(batch.shape, device=batch.device).normal_(self.mean, self.sigma, generator=generator)
        if batch.is_floating_point():
            noisy = noise.add_(batch).to(batch.dtype)
            return noisy.clamp_(0, 1) if self.clip else noisy
        if batch.dtype != torch.uint8 or batch.ndim != 4:
            raise ValueError(f"it works on images and floats, but the inputs are {batch.dtype}. Remove it.")
        if self.clip is False:
            raise ValueError("clip=False needs floats. Put ToTensor before it.")
        return cast_like(noise.mul_(255).add_(batch), batch)
