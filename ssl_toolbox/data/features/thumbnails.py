"""Small grey copies of images, by which near-duplicates are found. They are cached as features are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ssl_toolbox.data.features.cache import cached_features
from ssl_toolbox.data.features.reading import Reading
from ssl_toolbox.data.images.deep_pixels import PixelRange

SIDE = 32


def thumbnails_of(images: Sequence[Any], pixel_range: PixelRange | None) -> Tensor:
    """(N, SIDE, SIDE) grey levels of the whole pictures. That of an unreadable image is black."""
    reading = Reading(SIDE, None, pixel_range)

    def load(image: Any) -> Tensor:
        grey = reading.load(image).convert("F")  # a flat picture's texture lies between the levels
        return torch.from_numpy(np.array(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR)))

    found = cached_features(
        images, load, lambda each: each.flatten(1), f"thumbnails of {SIDE}", batch_size=256, treatment=reading.treatment
    )
    blank = torch.zeros(len(images), SIDE, SIDE, dtype=torch.float16)
    return blank.index_copy_(0, found.positions, found.values.view(-1, SIDE, SIDE))
