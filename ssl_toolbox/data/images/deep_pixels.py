"""Pixels of more than 8 bits: reading them whole, and scaling them to 8."""

import re
from typing import IO

import numpy as np
from PIL import Image

PixelRange = tuple[float, float]
"""The values that become black and white."""

_NO_DATA = (-9999, -32767, -32768, -99999)
_GDAL_NO_DATA_TAG = 42113


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def is_deep_colour(opened: Image.Image) -> bool:
    """Of an image that has not been loaded yet. Pillow gives only the upper byte of such a one."""
    stored_as = [str(tile.args) for tile in getattr(opened, "tile", ())]
    return opened.mode in ("RGB", "RGBA") and any(re.search("RGB.?;16[BLN]", each) for each in stored_as)


def colour_values(file: IO[bytes]) -> np.ndarray:
    """Upright, as (H, W, 3)."""
    import cv2

    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    return np.asarray(values)[..., ::-1]  # OpenCV 4.11's own IMREAD_COLOR_RGB garbles a 16-bit TIFF


def grey_values(image: Image.Image) -> np.ndarray:
    """With NaN wherever there is no data, by the file's own mark or a customary one."""
    values = np.array(image, dtype=np.float32)
    declared = float(getattr(image, "tag_v2", {}).get(_GDAL_NO_DATA_TAG, "nan"))
    marks = np.array([*_NO_DATA, declared]).clip(-1e30, 1e30).astype(np.float32)
    values[np.isin(values, marks) | (abs(values) > 1e30)] = np.nan
    return values


def own_range(image: Image.Image, values: np.ndarray) -> PixelRange:
    """For want of a data set's range: that of the type, or the image's own if it goes beyond that."""
    white = 1.0 if image.mode == "F" else 65535.0
    if (values < 0).any() or (values > white).any():
        return float(np.nanmin(values)), float(np.nanmax(values))
    return 0.0, white


def scaled(values: np.ndarray, pixel_range: PixelRange) -> Image.Image:
    """NaN becomes black."""
    black, white = pixel_range
    levels = (values.astype(np.float64) - black) * 255 / (white - black or 1)
    return Image.fromarray(np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8))
