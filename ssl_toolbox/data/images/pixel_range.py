"""One range for all the deep images of a data set, so that a brighter image stays the brighter one."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np

from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.data.images.decoding import ImageFiles, each_or_error, open_image
from ssl_toolbox.data.images.deep_pixels import PixelRange, colour_values, grey_values, is_deep_grey
from ssl_toolbox.data.images.identity import header_of
from ssl_toolbox.data.samples import Source

logger = logging.getLogger(__name__)

_DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pnm", ".jp2")
_HEADERS_READ, _IMAGES_MEASURED, _PIXELS_MEASURED = 1000, 100, 20_000
_CUSTOMARY_WHITES = (1, *(2**bits - 1 for bits in range(8, 17)))


def apply_pixel_range(source: Source, wanted: PixelRange | Literal["auto"]) -> PixelRange | None:
    """Has the source's files decoded with that range, and returns it. "auto" gives None for 8-bit images."""
    training = [samples for samples in (source.train, source.unlabeled) if samples]
    chosen = choose_range([samples.name(row) for samples in training for row in range(len(samples))], wanted)
    for samples in filter(None, [*training, source.val, source.test] if chosen else []):
        if not isinstance(samples.items, ImageFiles):
            raise ConfigError("needs a folder or list of image files, without preload. Remove either.", "pixel_range")
        samples.items.pixel_range = chosen
    return chosen


def choose_range(paths: Sequence[str], wanted: PixelRange | Literal["auto"]) -> PixelRange | None:
    if wanted != "auto" and wanted[0] >= wanted[1]:
        raise ConfigError(f"got {list(wanted)}, but it should be [black, white], the lower first.", "pixel_range")
    measured = measure_range(paths)
    if (chosen := measured if wanted == "auto" else wanted) is None:
        return None
    if wanted == "auto":
        logger.info("The images have more than 8 bits: %g becomes black and %g white (data.pixel_range).", *chosen)
    elif measured and _barely_overlap(chosen, measured):
        logger.warning(
            "data.pixel_range is %g to %g, but these images would take %g to %g. Unless that is meant, change it, "
            "or fit into a new folder.",
            *chosen,
            *measured,
        )
    return chosen


def measure_range(paths: Sequence[str]) -> PixelRange | None:
    """From a sample of the deep images, leaving out the rarest extremes. No 8-bit image is decoded."""
    candidates = _spread([path for path in paths if path.lower().endswith(_DEEP_SUFFIXES)], _HEADERS_READ)
    deep = _spread(list(filter(_is_deep, candidates)), _IMAGES_MEASURED)
    drawn = each_or_error(lambda position: _some_values(deep[position]), len(deep), "Measuring images")
    values = np.concatenate([np.zeros(0), *(each for each in drawn if not isinstance(each, DataError))])
    if not len(values):
        return None
    inner = values[(values != 0) & (values != 65535)]  # the ends of the type fill borders and dead pixels
    low, high = np.quantile(inner, [0.001, 0.999]).tolist() if len(inner) else (0, 0)
    if low == high:
        low, high = float(values.min()), float(values.max())
    for white in _CUSTOMARY_WHITES:
        if low >= 0 and high <= white <= 3 * (high - low):
            return 0.0, float(white)
    margin = (high - low) / 10 or 1
    return low - margin, high + margin


def _spread(paths: list[str], count: int) -> list[str]:
    return paths[:: max(1, -(-len(paths) // count))]


def _is_deep(path: str) -> bool:
    with suppress(DataError):  # an unreadable file is reported where it is loaded
        return (header := header_of(path)).deep_grey or header.deep_colour
    return False


def _some_values(path: str) -> np.ndarray:
    with open_image(path) as (image, file):
        values = (grey_values(image) if is_deep_grey(image) else colour_values(file)).ravel()
    if len(values) > _PIXELS_MEASURED:
        values = np.random.default_rng(0).choice(values, _PIXELS_MEASURED)
    return values[~np.isnan(values)]


def _barely_overlap(one: PixelRange, other: PixelRange) -> bool:
    return 4 * (min(one[1], other[1]) - max(one[0], other[0])) < max(one[1], other[1]) - min(one[0], other[0])
