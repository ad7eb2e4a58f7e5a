"""Images as the page shows them: decoded as the model saw them, and encoded anew, so no file's own bytes are served."""

import io

from PIL import Image

from ssl_toolbox.data.images.decoding import load_image
from ssl_toolbox.data.images.deep_pixels import PixelRange

SIDES = {"tiny": 96, "small": 320, "large": 4096, "heat": 1024}


def picture(path: str, side: int, pixel_range: PixelRange | None = None) -> Image.Image:
    """Its sides are at most that long. Raises `DataError` if the file has gone or is damaged."""
    image = load_image(path, at_least=side, pixel_range=pixel_range)
    image.thumbnail((side, side))
    return image


def as_jpeg(image: Image.Image) -> bytes:
    image.info.clear()
    # Small images are shown enlarged, where compression would pass for content.
    quality = {"quality": 85} if max(image.size) == SIDES["small"] else {"quality": 95, "subsampling": 0}
    image.save(encoded := io.BytesIO(), "JPEG", **quality)
    return encoded.getvalue()
