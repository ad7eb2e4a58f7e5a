"""Whether two grey thumbnails show one picture, by phase correlation (Kuglin and Hines, 1975).

A backbone's features cannot tell: they change more when a picture is turned than between two photos of open sea.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.probe.pca import unit_rows

_FINEST = 0.3  # cycles a pixel. Finer detail does not survive compression and resizing
_NOISE = 15.0  # a frequency as weak as this, in a flat picture, may be due to compression
_RINGS, _ANGLES, _CHUNK = 8, 48, 2048
_TILTS, _ZOOMS = (-0.42, -0.28, -0.14, 0.0, 0.14, 0.28, 0.42), (0.75, 0.87, 1.0, 1.15, 1.33)  # radians, and factors


class Thumbnails:
    """Square images with all frequencies made equally strong, so that a shared layout or light is no likeness."""

    def __init__(self, pixels: Tensor) -> None:
        self._pixels, side = pixels, pixels.shape[1]
        axis = (2 * torch.arange(side) + 1) / side - 1
        edge = ((1.05 - torch.hypot(axis[:, None], axis)) / 0.4).clamp(0, 1)
        self._window = edge.square() * (3 - 2 * edge)  # round, so that it turns with the picture
        frequencies = torch.hypot(torch.fft.fftfreq(side)[:, None], torch.fft.rfftfreq(side))
        self._gains = (-((frequencies / _FINEST) ** 2)).exp()
        self._radii, angles = torch.linspace(0.15, 0.8, _RINGS)[:, None], torch.arange(_ANGLES) * 2 * torch.pi / _ANGLES
        self._grid = self._radii[..., None] * torch.stack([angles.cos(), angles.sin()], 1)

    def keys(self) -> Tensor:
        """Unit vectors that stay the same when a picture is turned or mirrored, to search among."""
        chunks = torch.arange(len(self._pixels)).split(_CHUNK)
        keys = torch.cat([self._rings(self._spectra(self._pixels[rows])).abs().flatten(1) for rows in chunks])
        return unit_rows(keys - keys.mean(0))

    def distances(self, rows: Tensor, others: Tensor) -> Tensor:
        """One minus the correlation of each of `rows` with each in its row of `others`, at the best shift or turn."""
        found, side = [], self._pixels.shape[1]
        for own, theirs in zip(*(each.split(_CHUNK // others.shape[1]) for each in (rows, others)), strict=True):
            one, other = self._spectra(self._pixels[own]), self._spectra(self._pixels[theirs.flatten()])
            # Both are transformed back at twice the size, which finds shifts and turns of half a step.
            products = one[:, None] * other.unflatten(0, theirs.shape).conj()
            padded = torch.cat([products[:, :, : side // 2], 0 * products, products[:, :, side // 2 :]], 2)
            shifted = 4 * torch.fft.irfft2(padded, (2 * side, 2 * side)).amax((2, 3))
            one, other = self._rings(one)[:, None], self._rings(other).unflatten(0, theirs.shape)
            products = torch.stack([(one * other.conj()).sum(2), (one * other).sum(2)])  # as it is, and mirrored
            found.append(1 - shifted.maximum(2 * torch.fft.irfft(products, 2 * _ANGLES).amax((0, 3))))
        return torch.cat(found).clamp_min(0)

    def warped_distances(self, rows: Tensor, others: Tensor) -> Tensor:
        """The same at the best shift, tilt, zoom and mirror image together, as augmentation makes them. It is slow."""
        mirror, zoom, tilt = torch.cartesian_prod(*map(torch.tensor, ((1.0, -1.0), _ZOOMS, _TILTS))).T
        cos, sin, side = zoom * tilt.cos(), zoom * tilt.sin(), self._pixels.shape[1]
        maps = torch.stack([mirror * cos, -sin, 0 * sin, mirror * sin, cos, 0 * sin], 1).view(-1, 2, 3)
        grid, found = F.affine_grid(maps, [len(maps), 1, side, side], align_corners=False).flatten(0, 1)[None], []
        for own, theirs in zip(rows.split(8), others.split(8), strict=True):
            warped = F.grid_sample(self._pixels[own][None].float(), grid, "bilinear", "reflection", False)
            one, other = self._spectra(warped.view(len(own), 1, -1, side, side)), self._spectra(self._pixels[theirs])
            found.append(1 - torch.fft.irfft2(one * other[:, :, None].conj()).flatten(2).amax(2))
        return torch.cat(found).clamp_min(0)

    def _spectra(self, pixels: Tensor) -> Tensor:
        pixels = pixels.float() - (pixels * self._window).sum((-2, -1), keepdim=True) / self._window.sum()
        spectra = torch.fft.rfft2(pixels * self._window)
        spectra *= self._gains / (spectra.abs() + _NOISE)
        return spectra / torch.fft.irfft2(spectra).norm(dim=(-2, -1), keepdim=True).clamp_min(1e-3)

    def _rings(self, spectra: Tensor) -> Tensor:
        """The spectrum along each of some circles around the centre."""
        grid = self._grid.expand(len(spectra), -1, -1, -1)
        rings = F.grid_sample(torch.fft.irfft2(spectra)[:, None], grid, "bicubic", align_corners=False)[:, 0]
        return torch.fft.rfft(F.normalize((rings * self._radii.sqrt()).flatten(1), eps=0.01).view_as(rings))
