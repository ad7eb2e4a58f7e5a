"""Showing a teacher the student's views in the form that it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.transfer import layout_on

Normalization = tuple[Sequence[float], Sequence[float]] | None
"""The mean and standard deviation that were applied to values in [0, 1], as `Pipeline.normalization` gives them."""

_LUMA = [0.299, 0.587, 0.114]  # Pillow's weights, so that grey means what it does in a data set


@dataclass(frozen=True)
class InputFormat:
    """One sample's shape and its normalisation."""

    shape: tuple[int, ...]
    normalization: Normalization

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] in (1, 3)


class Conversion:
    """Turns views of one format into another: normalisation, channels and size. Equal formats cost nothing."""

    def __init__(self, given: InputFormat, wanted: InputFormat, device: torch.device) -> None:
        self.shape, self.needed = wanted.shape, given != wanted
        if given.shape != wanted.shape and not (given.is_image and wanted.is_image):
            raise ConfigError(
                f"the teacher takes inputs of shape {wanted.shape} and the student {given.shape}. Only grey and "
                "colour images can be converted. Choose a teacher that was trained on this kind of data."
            )
        self._given, self._wanted = (_statistics(one.normalization, device) for one in (given, wanted))
        self._luma = torch.tensor(_LUMA, device=device)[:, None, None]

    def __call__(self, views: Tensor) -> Tensor:
        if not self.needed:
            return views
        (mean, std), (channels, *size) = self._given, self.shape
        images = views * std + mean
        if images.shape[1] > channels:
            images = (images * self._luma).sum(1, keepdim=True)
        if list(images.shape[2:]) != size:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        mean, std = self._wanted
        return ((images.expand(-1, channels, -1, -1) - mean) / std).contiguous(memory_format=layout_on(views.device))


def _statistics(normalization: Normalization, device: torch.device) -> Tensor:
    return torch.tensor(normalization or ([0.0], [1.0]), dtype=torch.float32, device=device)[:, :, None, None]
