"""Keeping the edges of wide and tall images, which a central crop would cut off."""

from collections.abc import Sequence
from typing import Annotated

from PIL import Image
from pydantic import Field

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.registry import TRANSFORMS

AspectRatio = Annotated[float, Field(ge=1)]
USUAL_LIMIT = 1.6  # between a camera's 3:2 and a screen's 16:9


@TRANSFORMS.register_module()
class SquashElongated:
    """Resizes an image to a square of `size` if one side is more than `beyond` times the other."""

    def __init__(self, size: PositiveInt, beyond: AspectRatio = USUAL_LIMIT) -> None:
        self.size, self.beyond = size, beyond

    def __call__(self, image: Image.Image) -> Image.Image:
        if not isinstance(image, Image.Image):
            raise ValueError("it works on 8-bit images. Put it first.")
        return squashed(image, self.size) if is_elongated(image.size, self.beyond) else image


def is_elongated(sides: Sequence[int], beyond: float) -> bool:
    return max(sides) / min(sides) > beyond


def squashed(image: Image.Image, size: int) -> Image.Image:
    return image.resize((size, size), Image.Resampling.BICUBIC)
