"""Rotations, shifts, zooms and shears, with torchvision's arguments and distributions."""

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.config.bounds import Positive, Probability
from ssl_toolbox.core.registry import TRANSFORMS
from ssl_toolbox.data.transforms.arguments import (
    Fill,
    Interpolation,
    Spread,
    interpolation_name,
    ordered,
    range_around,
)
from ssl_toolbox.data.transforms.base import image_shape, uniform
from ssl_toolbox.data.transforms.from_torchvision import TorchvisionTwin
from ssl_toolbox.data.transforms.sampling import WARPING_MODES, affine_matrices, warp


@TRANSFORMS.register_module()
class RandomAffine(TorchvisionTwin):
    """Turns, shifts, zooms and shears by random amounts."""

    def __init__(
        self,
        degrees: Spread,
        translate: tuple[Probability, Probability] | None = None,
        scale: tuple[Positive, Positive] | None = None,
        shear: Spread | tuple[float, float, float, float] | None = None,
        interpolation: Interpolation = "nearest",
        fill: Fill = 0,
        center: tuple[float, float] | None = None,
    ) -> None:
        amounts = dict(degrees=degrees, translate=translate, scale=scale, shear=shear)
        super().__init__("RandomAffine", dict(amounts, interpolation=interpolation, fill=fill, center=center))
        shears = (*shear, 0, 0) if isinstance(shear, tuple | list) else (-(shear or 0), shear or 0, 0, 0)
        across, down = translate or (0, 0)
        ranges = [
            range_around(0, degrees, "degrees"),
            (-across, across),
            (-down, down),
            ordered(scale or (1, 1), "scale"),
            ordered((shears[0], shears[1]), "shear"),
            ordered((shears[2], shears[3]), "shear"),
        ]
        self.lowest, self.highest = np.array(ranges, dtype=float).T
        self.mode, self.fill, self.center = interpolation_name(interpolation), fill, center
        self.batched = self.mode in WARPING_MODES

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        count, _, height, width = image_shape(images)
        draws = self.lowest + (self.highest - self.lowest) * uniform(generator, count, 6)
        degrees, _, _, scale, shear_x, shear_y = draws.T
        shift = (draws[:, 1:3] * (width, height)).round()
        matrices = affine_matrices(self.center or (width / 2, height / 2), degrees, shift, scale, shear_x, shear_y)
        return warp(images, matrices, self.mode, self.fill)


@TRANSFORMS.register_module()
class RandomRotation(TorchvisionTwin):
    """Turns anticlockwise by a random angle."""

    def __init__(
        self,
        degrees: Spread,
        interpolation: Interpolation = "nearest",
        expand: bool = False,
        center: tuple[float, float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__(
            "RandomRotation",
            dict(degrees=degrees, interpolation=interpolation, expand=expand, center=center, fill=fill),
        )
        self.degrees, self.center, self.fill = range_around(0, degrees, "degrees"), center, fill
        self.mode = interpolation_name(interpolation)
        self.output_size = "varies" if expand else "same"
        self.batched = self.mode in WARPING_MODES and not expand

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        count, _, height, width = image_shape(images)
        degrees = uniform(generator, count, low=self.degrees[0], high=self.degrees[1])
        return warp(images, affine_matrices(self.center or (width / 2, height / 2), -degrees), self.mode, self.fill)
