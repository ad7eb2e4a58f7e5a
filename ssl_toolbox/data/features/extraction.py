"""Replacing a source's images by their features under a frozen backbone."""

import logging
import time
from dataclasses import replace
from typing import Any, Protocol

import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.data.deep_pixels import PixelRange
from ssl_toolbox.data.features.cache import cached_features, side_by_side
from ssl_toolbox.data.features.reading import Reading
from ssl_toolbox.data.images import ImageFiles
from ssl_toolbox.data.recordio.images import RecordImage, RecordImages
from ssl_toolbox.data.samples import Samples, Source

logger = logging.getLogger(__name__)


class ImageEncoder(Protocol):
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def crop(self, image: Image.Image) -> Tensor: ...
    def embed_crops(self, crops: Tensor) -> Tensor: ...
    def inference_batch_size(self) -> int: ...
    def inference_lanes(self) -> int: ...
    def fingerprint(self) -> str: ...


def encoder_pipeline(encoder: ImageEncoder, squash_beyond: float | None = None) -> list[dict[str, Any]]:
    """The pipeline that treats an image as `encoded` does."""
    squash = dict(type="SquashElongated", size=encoder.image_size, beyond=squash_beyond)
    return [
        *([squash] if squash_beyond else []),
        dict(type="Resize", size=encoder.image_size, interpolation="bicubic"),
        dict(type="CenterCrop", size=encoder.image_size),
        dict(type="Normalize", mean=list(encoder.mean), std=list(encoder.std)),
    ]


def encoded(
    source: Source, encoder: ImageEncoder, squash_beyond: float | None = None, pixel_range: PixelRange | None = None
) -> Source:
    """The source with a row of cached features for each image, and without the images that cannot be read."""
    splits = {name: samples for name in ("train", "unlabeled", "val", "test") if (samples := getattr(source, name))}
    images = [image for samples in splits.values() for image in _images(samples)]
    reading = Reading(encoder.image_size, squash_beyond, pixel_range)

    def announce(count: int) -> None:
        duration = tqdm.format_interval(count * _seconds_per_image(encoder))
        logger.info(
            "Computing features of %s of %s images, once: about %s.", f"{count:,}", f"{len(images):,}", duration
        )

    found = cached_features(
        images,
        lambda image: encoder.crop(reading.load(image)),
        encoder.embed_crops,
        encoder.fingerprint(),
        batch_size=encoder.inference_batch_size(),
        lanes=encoder.inference_lanes(),
        announce=announce,
        treatment=reading.treatment,
    )
    unreadable, start = dict(source.unreadable), 0
    for name, samples in splits.items():
        first, end = torch.searchsorted(found.positions, torch.tensor([start, start + len(samples)])).tolist()
        lost = {samples.name(n - start): why for n, why in found.unreadable.items() if 0 <= n - start < len(samples)}
        if first == end:
            raise DataError(f"no {name} image is readable: {next(iter(lost.values()))}")
        if lost:
            logger.warning("Skipped %d %s images.%s", len(lost), name, "".join(f"\n  {why}" for why in lost.values()))
        splits[name] = _with_items(samples.subset(found.positions[first:end] - start), found.values[first:end])
        unreadable, start = unreadable | lost, start + len(samples)
    return replace(source, **splits, pipelines={}, unreadable=unreadable)


def _images(samples: Samples) -> list[Any]:
    if isinstance(samples.items, ImageFiles):
        return [samples.items.paths[row] for row in samples.rows.tolist()]
    if isinstance(samples.items, RecordImages):
        return [RecordImage(samples.items, row) for row in samples.rows.tolist()]
    if not isinstance(samples.items, Tensor) or samples.items.dtype != torch.uint8 or samples.items.ndim != 4:
        raise ConfigError("needs image files, records or stacked 8-bit images, unlike these.", "data.cache_features")
    return [samples.items[row] for row in samples.rows.tolist()]


def _with_items(samples: Samples, items: Tensor) -> Samples:
    names = None if samples.names is None else [samples.names[row] for row in samples.rows.tolist()]
    return Samples(items, samples.labels, truth=samples.truth, extras=samples.extras, names=names)


def _seconds_per_image(encoder: ImageEncoder) -> float:
    size, lanes = encoder.image_size, encoder.inference_lanes()
    crops = torch.zeros(lanes, encoder.inference_batch_size(), 3, size, size, dtype=torch.uint8)
    with side_by_side(lanes) as run_all:
        for _ in range(2):  # the first pass warms up
            started = time.perf_counter()
            list(run_all(torch.inference_mode()(lambda batch: encoder.embed_crops(batch).cpu()), crops))
    return (time.perf_counter() - started) / (lanes * crops.shape[1])
