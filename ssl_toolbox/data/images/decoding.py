"""Image files as people have them, decoded to 8-bit RGB or grey."""

import contextlib
import io
import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, TypeVar

import torch
from PIL import Image, ImageOps, ImageStat, JpegImagePlugin, TiffImagePlugin, UnidentifiedImageError
from torch import Tensor
from tqdm import tqdm

from ssl_toolbox.core.cores import usable_cores
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.extras import import_extra
from ssl_toolbox.core.files import require_fetched
from ssl_toolbox.data.images.colour import check_bands, in_srgb, without_extra_band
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
_UNREADABLE_PERCENT = 5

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

    Beyond twice `PIL.Image.MAX_IMAGE_PIXELS`, a JPEG is read at half its size and other images are refused. `at_least`
    lets any JPEG be decoded faster, at a size whose sides are no shorter. Given `content`, `path` only names it.
    """
    with open_image(path, content) as (image, file):
        in_deep_colour = is_deep_colour(image)
        if image.width * image.height > _pixel_limit():
            at_least = min(at_least or image.width, min(image.size) // 2)
        if at_least:
            image.draft(None, (at_least, at_least))
        image.load()
        with contextlib.suppress(Exception):  # broken metadata is no reason to lose the pixels
            ImageOps.exif_transpose(image, in_place=True)
        image = without_extra_band(image)
        if in_deep_colour and pixel_range:
            image.paste(Image.merge(image.mode, scaled(colour_values(file), pixel_range).split() + image.split()[3:]))
        return flattened(image, pixel_range).convert("L" if grayscale else "RGB")


@contextlib.contextmanager
def open_image(path: str | Path, content: bytes | None = None) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    """The image with only its header read, and its file. Whatever fails within becomes a `DataError`."""
    try:
        with open(path, "rb") if content is None else io.BytesIO(content) as file:
            check_bands(image := _opened(file))
            yield image, file
    except ConfigError as error:
        raise DataError(f"cannot read the image {path}: {error}") from error
    except Exception as error:  # decoders raise nearly anything for a damaged file
        require_fetched(path)
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise DataError(f"cannot read the image {path}: {reason}. Replace or remove it.") from error


def flattened(image: Image.Image, pixel_range: PixelRange | None = None) -> Image.Image:
    """In 8 bits, in sRGB and opaque: on white, or on black if white would hide the subject."""
    if is_deep_grey(image):  # Pillow's `convert` would clip it to white
        values = grey_values(image)
        return scaled(values, pixel_range or own_range(image, values))
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        on_white = _on("white", image)
        is_hidden = (contrast := _contrast(on_white)) <= _FAINT and _contrast(_on("black", image)) > 8 * contrast
        image = _on("black", image) if is_hidden else on_white
    return image.convert("RGB") if image.mode == "LAB" else in_srgb(image, profile)  # LAB has no direct way to grey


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


def report_skipped(unreadable: Mapping[Any, str], count: int, origin: str | Path) -> None:
    """For a set that can do without a few of its `count` images."""
    require_few_unreadable(unreadable, count, origin)
    if unreadable:
        listing = "".join(f"\n  {message}" for message in unreadable.values())
        logger.warning("%s: skipped %d of %d images.%s", origin, len(unreadable), count, listing)


def require_few_unreadable(unreadable: Mapping[Any, str], count: int, origin: str | Path) -> None:
    """Many such files are seldom a random part of a set, so the rest would not stand for it."""
    if unreadable and len(unreadable) == count:
        raise DataError(f"{origin} has no readable image: {next(iter(unreadable.values()))}")
    if len(unreadable) > max(1, count * _UNREADABLE_PERCENT / 100):
        raise DataError(
            f"{origin}: at least {len(unreadable):,} of {count:,} images are unreadable, and only "
            f"{_UNREADABLE_PERCENT}% may be skipped. For example, {next(iter(unreadable.values()))}"
        )


def require_readable(decode: Callable[[int], object], count: int) -> None:
    """For a set that cannot do without any of its images."""
    if problems := _try_each(decode, count, "Checking images"):
        also = f" {len(problems) - 1} more cannot be read either." if len(problems) > 1 else ""
        raise DataError(next(iter(problems.values())) + also)


def stack_images(
    paths: Sequence[str | Path], size: int, grayscale: bool = False, pixel_range: PixelRange | None = None
) -> tuple[Tensor, dict[int, str]]:
    """The central squares as one uint8 tensor (N, C, size, size), and the unreadable files, whose rows stay black."""
    from torchvision.transforms import functional

    stack = torch.zeros(len(paths), 1 if grayscale else 3, size, size, dtype=torch.uint8)

    def fill(position: int) -> None:
        # torchvision's own steps, so that the evaluation pipeline makes the same square of a new image.
        image = load_image(paths[position], grayscale, at_least=4 * size, pixel_range=pixel_range)
        stack[position] = functional.pil_to_tensor(functional.center_crop(functional.resize(image, [size]), [size]))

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


def _opened(file: IO[bytes]) -> Image.Image:
    if _HEIF_START.match(start := file.read(24)):  # phones also give such photos the ending .jpg
        import_extra("pillow_heif", "heic", "a HEIC photo").register_heif_opener()
        return Image.open(file, formats=("HEIF",))
    try:
        return Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        file.seek(0)
        jpeg = JpegImagePlugin.JpegImageFile(file) if start.startswith(b"\xff\xd8") else None
        if jpeg is None or jpeg.width * jpeg.height > 2 * _pixel_limit():
            raise ValueError(f"it has more than {_pixel_limit():,} pixels") from None
        return jpeg
    except UnidentifiedImageError:
        if start[:4] in TiffImagePlugin.PREFIXES:
            raise ValueError("it is damaged, or its bands cannot be shown as grey or RGB") from None
        raise ValueError(f"it is not a {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]} file") from None


def _pixel_limit() -> float:
    return 2 * (Image.MAX_IMAGE_PIXELS or math.inf)


def _on(background: str, image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA")).convert("RGB")


def _contrast(image: Image.Image) -> float:
    return max(ImageStat.Stat(image).stddev)


def require_unreadable_everywhere(readable_here: Sequence[object]) -> None:
    """Every rank names those images that it can read although some rank could not. To skip them would lose data."""
    for rank, images in enumerate(collectives.gather_objects([str(image) for image in readable_here[:1]])):
        if images:
            raise DataError(
                f"rank {rank} can read {images[0]}, but another rank cannot. Every node needs the images under the "
                "same paths, from the same working directory."
            )
