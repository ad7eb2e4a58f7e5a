"""Image files as people have them, decoded to 8-bit RGB or grey."""

import contextlib
import io
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, TypeVar

import torch
from PIL import Image, ImageOps, ImageStat, UnidentifiedImageError
from torch import Tensor
from tqdm import tqdm

from ssl_toolbox.core.cores import usable_cores
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.extras import import_extra
from ssl_toolbox.core.files import require_fetched
from ssl_toolbox.data.images.deep_pixels import (
    PixelRange,
    colour_values,
    grey_values,
    is_deep_colour,
    is_deep_grey,
    own_range,
    scaled,
)

logger = logging.getLogger(__name__)

# HEIC counts as an image even without its extra, so that such photos are reported, not overlooked.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif"),
)
# Only raster decoders: Pillow's EPS reader, for one, would hand the file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_HEIF_START = re.compile(rb".{4}ftyp(he[iv][cxms]|m[is]f1.{4,8}he[iv][cxms])", re.DOTALL)
_FAINT = 16  # a standard deviation, in levels of 255

Result = TypeVar("Result")


def load_image(
    path: str | Path,
    grayscale: bool = False,
    *,
    at_least: int | None = None,
    content: bytes | None = None,
    pixel_range: PixelRange | None = None,
) -> Image.Image:
    """The upright image in mode RGB (or L), as `flattened` makes it. Raises `DataError` if unreadable.

    Images of more than 178,956,970 pixels, twice `PIL.Image.MAX_IMAGE_PIXELS`, are refused. `at_least` lets a JPEG
    be decoded faster at a reduced size whose sides are no shorter than that. Given `content`, `path` only names it.
    """
    with open_image(path, content) as (image, file):
        in_deep_colour = is_deep_colour(image)
        if at_least:
            image.draft(None, (at_least, at_least))
        image.load()
        with contextlib.suppress(Exception):  # broken metadata is no reason to lose the pixels
            ImageOps.exif_transpose(image, in_place=True)
        if in_deep_colour and pixel_range:
            image = Image.merge(image.mode, scaled(colour_values(file), pixel_range).split() + image.split()[3:])
        return flattened(image, pixel_range).convert("L" if grayscale else "RGB")


@contextlib.contextmanager
def open_image(path: str | Path, content: bytes | None = None) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    """The image with only its header read, and its file. Whatever fails within becomes a `DataError`."""
    try:
        with open(path, "rb") if content is None else io.BytesIO(content) as file:
            is_heif = _HEIF_START.match(file.read(24))  # phones also give such photos the ending .jpg
            if is_heif:
                import_extra("pillow_heif", "heic", "a HEIC photo").register_heif_opener()
            yield Image.open(file, formats=("HEIF",) if is_heif else _FORMATS), file
    except ConfigError as error:
        raise DataError(f"cannot read the image {path}: {error}") from error
    except Exception as error:  # decoders raise nearly anything for a damaged file
        require_fetched(path)
        raise DataError(f"cannot read the image {path}: {_reason(error)}. Replace or remove it.") from error


def flattened(image: Image.Image, pixel_range: PixelRange | None = None) -> Image.Image:
    """In 8 bits and opaque: on white, or on black if white would hide the subject."""
    if is_deep_grey(image):  # Pillow's `convert` would clip it to white
        values = grey_values(image)
        return scaled(values, pixel_range or own_range(image, values))
    if not image.has_transparency_data:
        return image.convert("RGB") if image.mode == "LAB" else image  # LAB has no direct way to grey
    on_white = _on("white", image)
    if (contrast := _contrast(on_white)) > _FAINT:
        return on_white
    on_black = _on("black", image)
    return on_black if _contrast(on_black) > 8 * contrast else on_white


class ImageFiles:
    """`Items` that decode a file each time they are asked."""

    pixel_range: PixelRange | None = None

    def __init__(self, paths: Sequence[str | Path], grayscale: bool = False) -> None:
        self.paths, self.grayscale = [str(path) for path in paths], grayscale

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, position: int) -> Image.Image:
        return load_image(self.paths[position], self.grayscale, pixel_range=self.pixel_range)


def find_unreadable(paths: Sequence[str | Path]) -> dict[int, str]:
    """The message for each file that `load_image` would refuse, by position. Headers alone would miss truncation."""
    return _try_each(lambda position: load_image(paths[position], at_least=1), len(paths), "Checking images")


def report_skipped(unreadable: dict[int, str], count: int, origin: str | Path) -> None:
    """For a set that can do without some of its `count` images, but not without all."""
    if len(unreadable) == count:
        raise DataError(f"{origin} has no readable image: {unreadable[0]}")
    if unreadable:
        listing = "".join(f"\n  {message}" for message in unreadable.values())
        logger.warning("%s: skipped %d of %d images.%s", origin, len(unreadable), count, listing)


def require_readable(decode: Callable[[int], object], count: int) -> None:
    """For a set that cannot do without any of its images."""
    if problems := _try_each(decode, count, "Checking images"):
        also = f" {len(problems) - 1} more cannot be read either." if len(problems) > 1 else ""
        raise DataError(next(iter(problems.values())) + also)


def stack_images(paths: Sequence[str | Path], size: int, grayscale: bool = False) -> tuple[Tensor, dict[int, str]]:
    """The central squares as one uint8 tensor (N, C, size, size), and the unreadable files, whose rows stay black."""
    from torchvision.transforms import functional

    stack = torch.zeros(len(paths), 1 if grayscale else 3, size, size, dtype=torch.uint8)

    def fill(position: int) -> None:
        # torchvision's own steps, so that the evaluation pipeline makes the same square of a new image.
        image = functional.resize(load_image(paths[position], grayscale, at_least=4 * size), [size])
        stack[position] = functional.pil_to_tensor(functional.center_crop(image, [size]))

    return stack, _try_each(fill, len(paths), "Loading images")


def each_or_error(decode: Callable[[int], Result], count: int, title: str) -> Iterator[Result | DataError]:
    """What `decode` returns or raises for each position, in order, with a progress bar."""

    def attempt(position: int) -> Result | DataError:
        try:
            return decode(position)
        except DataError as error:
            return error

    def results() -> Iterator[Result | DataError]:
        with ThreadPoolExecutor(min(8, usable_cores())) as threads:  # Pillow decodes without the GIL
            for start in range(0, count, 1024):  # a million pending futures would take gigabytes
                yield from threads.map(attempt, range(start, min(start + 1024, count)))

    return iter(tqdm(results(), title, count, leave=False, disable=None, delay=2))


def _try_each(decode: Callable[[int], object], count: int, title: str) -> dict[int, str]:
    def discarding(position: int) -> None:
        decode(position)

    return {position: str(error) for position, error in enumerate(each_or_error(discarding, count, title)) if error}


def _on(background: str, image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA")).convert("RGB")


def _contrast(image: Image.Image) -> float:
    return max(ImageStat.Stat(image).stddev)


def _reason(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return f"it is not a {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]} file"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def require_unreadable_everywhere(readable_here: Sequence[object]) -> None:
    """Every rank names those images that it can read although some rank could not. To skip them would lose data."""
    for rank, images in enumerate(collectives.gather_objects([str(image) for image in readable_here[:1]])):
        if images:
            raise DataError(
                f"rank {rank} can read {images[0]}, but another rank cannot. Every node needs the images under the "
                "same paths, from the same working directory."
            )
