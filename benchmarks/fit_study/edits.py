"""Images made from real photos: the frames of a clip, augmented copies, and darker ones. Each is written once."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import image_sets
import numpy as np
from image_sets import ImageSet
from PIL import Image, ImageEnhance

Edit = Callable[[Image.Image, int, np.random.Generator], Image.Image]
FRAMES = 10
COPIES = ("re-saved", "resized", "mirrored", "turned", "tilted")


def edited(images: ImageSet, edit: Edit, count: int, scratch: Path) -> ImageSet:
    """`count` versions of each image, one after the other."""
    files = []
    for path in images.paths:
        for number in range(count):
            files.append(file := scratch / edit.__name__ / f"{path.parent.name}-{path.stem}-{number}.jpg")
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                rng = np.random.default_rng(list(path.name.encode()))
                edit(Image.open(path).convert("RGB"), number, rng).save(file, quality=80)
    truth = images.truth.repeat(count)
    return replace(image_sets.encoded(np.array(files), truth), truth=truth)


def frame(image: Image.Image, number: int, rng: np.random.Generator) -> Image.Image:
    """A window of 70% of the shorter side moves across the photo, by up to 5% of its own width a frame."""
    side, angle = 0.7 * min(image.size), rng.uniform(0, 2 * np.pi)
    way = np.array([np.cos(angle), np.sin(angle)]) * (number / (FRAMES - 1) - 0.5) * (min(image.size) - side)
    corner = (np.array(image.size) - side) / 2 + way * 0.999
    window = image.resize((round(side),) * 2, Image.Resampling.BICUBIC, (*corner, *(corner + side)))
    return ImageEnhance.Brightness(window).enhance(rng.uniform(0.95, 1.05, FRAMES)[number])


def copy(image: Image.Image, number: int, rng: np.random.Generator) -> Image.Image:
    """One of the `COPIES`."""
    return [
        image,
        image.resize((round(0.6 * image.width), round(0.6 * image.height))),
        image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        image.rotate(90 * rng.integers(1, 4), expand=True),
        image.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR),
    ][number]


def augmented(image: Image.Image, number: int, rng: np.random.Generator) -> Image.Image:
    """Tilted by up to 15 degrees, cropped to 70 to 95%, perhaps mirrored, and lit differently, all at once."""
    tilt, zoom, left, top, mirror, light = rng.random((len(COPIES), 6))[number]
    size = np.array(image.size) * (0.7 + 0.25 * zoom)
    corner = (image.size - size) * (left, top)
    image = image.rotate(30 * tilt - 15, Image.Resampling.BICUBIC).crop((*corner, *(corner + size)))
    image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror < 0.5 else image
    return ImageEnhance.Brightness(image).enhance(0.8 + 0.4 * light)


def darker(image: Image.Image, number: int, rng: np.random.Generator) -> Image.Image:
    """As from a camera in poor light: dim, and with sensor noise."""
    pixels = np.asarray(image) * rng.uniform(0.2, 0.4)
    return Image.fromarray(rng.normal(pixels, 4).clip(0, 255).astype(np.uint8))
