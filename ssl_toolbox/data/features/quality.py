"""How bright, contrasty and sharp images are. These measures are cached as features are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

from ssl_toolbox.data.features.cache import cached_features
from ssl_toolbox.data.features.reading import Reading
from ssl_toolbox.data.images.deep_pixels import PixelRange

BRIGHTNESS, HIGHLIGHTS, CONTRAST, SHARPNESS = range(4)
_SIDE = 224  # about what a backbone sees


def quality_of(images: Sequence[Any], pixel_range: PixelRange | None, keep: bool = True) -> Tensor:
    """The logarithms of the four measures, in a row for each image. That of an unreadable one is NaN."""
    reading = Reading(_SIDE // 2, None, pixel_range)
    found = cached_features(
        images,
        lambda image: _measured(reading.load(image)),
        lambda rows: rows,
        f"quality at {_SIDE}",
        batch_size=256,
        treatment=reading.treatment,
        keep=keep,
    )
    return torch.full((len(images), 4), torch.nan).index_copy_(0, found.positions, found.values.view(-1, 4).float())


def _measured(image: Image.Image) -> Tensor:
    """Sharpness is that of the strongest edges, for their contrast, so a soft background does not count as blur."""
    (image := image.convert("F")).thumbnail((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    levels = np.asarray(image)
    darkest, highlights = np.percentile(levels, [0.5, 99.5])
    edges, contrast = np.percentile(np.abs(ndimage.laplace(levels)), 99.5), highlights - darkest
    return torch.tensor([levels.mean() + 1, highlights + 1, contrast + 1, (edges + 1) / (contrast + 4)]).float().log()
