"""Brings the features of one layer to one scale and to few dimensions, whatever backbone made them."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.directions import FARTHEST, directions

CHUNK_ROWS = 8192
_EQUALISED_AXES, _EQUALISING = 30, 0.18  # an exponent of 0.5 would whiten them
_OUTLIER = 10  # times the usual distance


@dataclass(frozen=True)
class PCABasis:
    """The principal axes of the features' `directions`, strongest first.

    Attributes:
        radius: the usual distance of a sample from `center`.
        mean: of the directions.
        stretch: a factor for each axis, which keeps the few strongest from deciding every distance.
    """

    center: Tensor
    radius: float
    height: float
    mean: Tensor
    axes: Tensor
    stretch: Tensor

    @classmethod
    def of(cls, sample: Tensor, width: int) -> Self:
        center, radius, height = viewpoint(sample)
        seen = directions(sample, center, height)
        mean = seen.mean(0)
        variances, axes = principal_axes(seen - mean, width)
        floor = variances[min(_EQUALISED_AXES, len(variances) // 2, len(sample) // 2)] + 1e-4 * variances[0] + 1e-12
        stretch = (variances + floor) ** -_EQUALISING
        stretch /= (variances * stretch**2).sum().clamp_min(1e-6).sqrt()
        return cls(center, radius, height, mean, axes, stretch)

    def project(self, features: Tensor) -> Tensor:
        """Coordinates along the axes, in half precision."""
        coordinates = torch.empty(len(features), self.axes.shape[1], dtype=torch.float16)
        for rows, into in zip(features.split(CHUNK_ROWS), coordinates.split(CHUNK_ROWS), strict=True):
            into.copy_((directions(rows, self.center, self.height) - self.mean) @ self.axes)
        return coordinates

    def locate(self, features: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """Coordinates that keep distances, in radii, along the first `width` axes; and the squared length left over."""
        axes = torch.linalg.qr(self.axes[:-1, :width]).Q
        places, remainders = [], []
        for rows in features.split(CHUNK_ROWS):
            offsets = ((rows.float() - self.center) / self.radius).clamp_(-FARTHEST, FARTHEST)
            places.append(offsets @ axes)
            remainders.append((offsets.square().sum(1) - places[-1].square().sum(1)).clamp_min(0))
        return torch.cat(places), torch.cat(remainders)


def viewpoint(sample: Tensor) -> tuple[Tensor, float, float]:
    """The features' centre, their usual distance from it, and the height from which to take their `directions`.

    The height is that distance along one of their effective dimensions: with many, length hardly counts.
    """
    sample = sample.double()
    distances = (sample - sample[:1000].median(0).values).norm(dim=1)
    if (distances > 0).any():
        sample = sample[distances <= _OUTLIER * distances[distances > 0].median()]
    center = sample.mean(0)
    offsets = sample[:1000] - center
    if not (radius := float(offsets.square().sum(1).mean().sqrt())):
        return center.float(), 1.0, 1.0
    scaled = (offsets / radius).float()
    dimensions = len(scaled) ** 2 / float((scaled @ scaled.T).square().sum())  # the participation ratio
    return center.float(), radius, radius / dimensions**0.5


def principal_axes(centered: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` largest variances, and their axes as columns."""
    if len(centered) < count:  # so few samples span few axes, which are quick to find
        _, lengths, rows = torch.linalg.svd(centered, full_matrices=False)
        return lengths.square() / len(centered), rows.T
    variances, axes = torch.linalg.eigh((centered.T @ centered).double() / len(centered))
    return variances.flip(0)[:count].clamp_min(0).float(), axes.flip(1)[:, :count].float()


def unit_rows(coordinates: Tensor) -> Tensor:
    return F.normalize(coordinates.float())
