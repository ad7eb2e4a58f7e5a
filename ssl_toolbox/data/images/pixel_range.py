"""One range for all the deep images of a data set, so that a brighter image stays the brighter one."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal

import numpy as np

from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.data.images.decoding import ImageFiles, each_or_error, open_image, stack_images
from ssl_toolbox.data.images.deep_pixels import PixelRange, colour_values, grey_values, is_deep_grey
from ssl_toolbox.data.images.identity import header_of
from ssl_toolbox.data.samples import Source

logger = logging.getLogger(__name__)

_DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pnm", ".jp2")
_HEADERS_READ, _IMAGES_MEASURED, _PIXELS_MEASURED = 1000, 100, 20_000
_CUSTOMARY_WHITES = (1, *(2**bits - 1 for bits in range(8, 17)))


def apply_pixel_range(source: Source, wanted: PixelRange | Literal["auto"], preloaded: bool) -> PixelRange | None:
    """Has the source's files decoded with that range, and returns it. "auto" gives None for 8-bit images."""
    splits = {name: samples for name in ("train", "unlabeled", "val", "test") if (samples := getattr(source, name))}
    if not preloaded and not all(isinstance(samples.items, ImageFiles) for samples in splits.values()):
        if wanted == "auto":
            return None
        raise ConfigError("needs a folder or list of image files. Remove it.", "pixel_range")
    paths = {name: [samples.name(row) for row in range(len(samples))] for name, samples in splits.items()}
    training = paths.pop("train", []) + paths.pop("unlabeled", [])
    if not (chosen := choose_range(training, paths, wanted)):
        return None
    for samples in splits.values():
        if preloaded:  # only now is the range known
            samples.items = stack_images(samples.names, samples.items.shape[2], samples.items.shape[1] == 1, chosen)[0]
        else:
            samples.items.pixel_range = chosen
    return chosen


def choose_range(
    training: Sequence[str], others: Mapping[str, Sequence[str]], wanted: PixelRange | Literal["auto"]
) -> PixelRange | None:
    """A range that is measured must suit the `others` too, which are the validation and test images."""
    if wanted != "auto":
        if wanted[0] >= wanted[1]:
            raise ConfigError(f"got {list(wanted)}, but it should be [black, white], the lower first.", "pixel_range")
        return wanted
    if chosen := next(filter(None, map(measure_range, [training, *others.values()])), None):
        logger.info("The images have more than 8 bits: %g becomes black and %g white (data.pixel_range).", *chosen)
        for name, paths in others.items():
            require_suitable(chosen, paths, name)
    return chosen


def require_suitable(pixel_range: PixelRange, paths: Sequence[str], kind: str) -> None:
    """Refuses deep images that the range would clip or leave nearly black, such as those of another bit depth."""
    (black, white), values = pixel_range, _inner(_sampled_values(paths))
    if not len(values):
        return
    low, high = np.quantile(values, [0.001, 0.999]).tolist()
    if ((values < black) | (values > white)).mean() > 0.1 or high - black < (white - black) / 10:
        raise DataError(
            f"the {kind} images have values from {low:g} to {high:g}, but the others are shown from {black:g} as black "
            f"to {white:g} as white. Convert them to one scale. If they are on one, give its ends, as in "
            f"--other-args 'data pixel_range [{min(black, low):g},{max(white, high):g}]'."
        )


def measure_range(paths: Sequence[str]) -> PixelRange | None:
    """From a sample of the deep images, leaving out the rarest extremes. No 8-bit image is decoded."""
    if not len(values := _sampled_values(paths)):
        return None
    low, high = np.quantile(inner, [0.001, 0.999]).tolist() if len(inner := _inner(values)) else (0, 0)
    if low == high:
        low, high = float(values.min()), float(values.max())
    for white in _CUSTOMARY_WHITES:
        if low >= 0 and high <= white <= 3 * (high - low):
            return 0.0, float(white)
    margin = (high - low) / 10 or 1
    return low - margin, high + margin


def _sampled_values(paths: Sequence[str]) -> np.ndarray:
    candidates = _spread([path for path in paths if path.lower().endswith(_DEEP_SUFFIXES)], _HEADERS_READ)
    deep = _spread(list(filter(_is_deep, candidates)), _IMAGES_MEASURED)
    drawn = each_or_error(lambda position: _some_values(deep[position]), len(deep), "Measuring images")
    return np.concatenate([np.zeros(0), *(each for each in drawn if not isinstance(each, DataError))])


def _inner(values: np.ndarray) -> np.ndarray:
    return values[(values != 0) & (values != 65535)]  # the ends of the type fill borders and dead pixels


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
