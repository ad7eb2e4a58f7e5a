"""Replacing a source's images by their features under a frozen backbone."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.leading import on_every_rank
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.precision import fastest_precision
from ssl_toolbox.data.features.cache import Features, cached_features
from ssl_toolbox.data.features.embedding import Embed, embed_all, in_bf16, is_close_enough
from ssl_toolbox.data.features.reading import Reading
from ssl_toolbox.data.features.thumbnails import thumbnails_of
from ssl_toolbox.data.images.decoding import ImageFiles, report_skipped
from ssl_toolbox.data.recordio.images import RecordImage, RecordImages
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.migrations.backbones import ordered_encoder_fingerprint

logger = logging.getLogger(__name__)

_FEWEST_FOR_BF16 = 200  # images; with fewer, the trial costs about what bf16 saves


class ImageEncoder(Protocol):
    architecture: dict[str, Any]
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    widths: list[int]

    def crop(self, image: Image.Image) -> Tensor: ...
    def embed_crops(self, crops: Tensor) -> Tensor: ...
    def inference_batch_size(self) -> int: ...
    def inference_lanes(self) -> int: ...
    def fingerprint(self) -> str: ...
    def parts(self) -> Sequence["ImageEncoder"]: ...
    def join(self, features: Sequence[Tensor]) -> Tensor: ...
    def parameters(self) -> Iterator[Tensor]: ...


def encoder_pipeline(encoder: ImageEncoder, squash_beyond: float | None = None) -> list[dict[str, Any]]:
    """The pipeline that treats an image as `encoded` does."""
    size, normalize = encoder.image_size, dict(type="Normalize", mean=list(encoder.mean), std=list(encoder.std))
    if squash_beyond == 1:
        return [dict(type="Resize", size=[size, size], interpolation="bicubic"), normalize]
    squash = [dict(type="SquashElongated", size=size, beyond=squash_beyond)] if squash_beyond else []
    return [
        *squash,
        dict(type="Resize", size=size, interpolation="bicubic"),
        dict(type="CenterCrop", size=size),
        normalize,
    ]


def encoded(source: Source, encoder: Callable[[], ImageEncoder], reading: Reading, may_reduce: bool) -> Source:
    """The source with a row of cached features and a thumbnail for each image, and without the unreadable ones.

    Where rank 0 leads, `encoder` is pickled for the other ranks.
    """
    splits = {name: samples for name in ("train", "unlabeled", "val", "test") if (samples := getattr(source, name))}
    images = [image for samples in splits.values() for image in images_of(samples)]
    found = on_every_rank(extracted, images, encoder, reading, may_reduce)
    thumbnails = on_every_rank(thumbnails_of, images, reading.pixel_range)
    unreadable, start = dict(source.unreadable), 0
    for name, samples in splits.items():
        first, end = torch.searchsorted(found.positions, torch.tensor([start, start + len(samples)])).tolist()
        lost = {samples.name(n - start): why for n, why in found.unreadable.items() if 0 <= n - start < len(samples)}
        report_skipped(lost, len(samples), f"the {name} set")
        splits[name] = _with_items(samples.subset(found.positions[first:end] - start), found.values[first:end])
        splits[name].extras["thumbnail"] = thumbnails[found.positions[first:end]]
        unreadable, start = unreadable | lost, start + len(samples)
    return replace(source, **splits, pipelines={}, unreadable=unreadable)


def extracted(
    images: Sequence[Any],
    get_encoder: Callable[[], ImageEncoder],
    reading: Reading,
    may_reduce: bool,
    keep: bool = True,
) -> Features:
    """`cached_features` of a backbone. With `may_reduce`, in bf16 where that is faster and changes them little."""
    encoder = get_encoder()
    first, *others = found = [_of_part(images, part, reading, may_reduce, keep) for part in encoder.parts()]
    if not others:
        return first
    unreadable = {position: why for each in found for position, why in each.unreadable.items()}
    masks = [~torch.isin(each.positions, torch.tensor(list(unreadable), dtype=torch.long)) for each in found]
    if not masks[0].any():
        return Features(first.values[:0], first.positions[:0], unreadable)
    values = encoder.join([each.values[mask] for each, mask in zip(found, masks, strict=True)])
    return Features(values, first.positions[masks[0]], unreadable)


def _of_part(images: Sequence[Any], encoder: ImageEncoder, reading: Reading, may_reduce: bool, keep: bool) -> Features:
    exact = encoder.embed_crops

    def announce(count: int, embed: Embed) -> None:
        ranks = collectives.world_size()
        how = ("" if embed is exact else " in bf16") + (f" on {ranks} processes" if ranks > 1 else "")
        duration = tqdm.format_interval(count * seconds_per_image(encoder, embed) / ranks)
        logger.info(
            "Computing features of %s of %s images%s, once: about %s.", f"{count:,}", f"{len(images):,}", how, duration
        )

    return cached_features(
        images,
        lambda image: encoder.crop(reading.load(image)),
        exact,
        encoder.fingerprint(),
        batch_size=encoder.inference_batch_size(),
        lanes=encoder.inference_lanes(),
        announce=announce if keep else None,
        treatment=reading.treatment,
        approximate=partial(fastest_embed, encoder, count=len(images)) if may_reduce else None,
        former_fingerprint=ordered_encoder_fingerprint(encoder),
        keep=keep,
    )


def fastest_embed(encoder: ImageEncoder, crops: Tensor, count: int) -> Embed | None:
    """The encoder in bf16, if that pays for `count` images like these, and is close enough."""
    device = next(encoder.parameters()).device
    if count < _FEWEST_FOR_BF16 or fastest_precision(device) != "bf16":
        return None
    reduced = in_bf16(encoder.embed_crops, device)
    return reduced if is_close_enough(reduced, encoder.embed_crops, crops, encoder.widths) else None


def images_of(samples: Samples) -> list[Any]:
    if isinstance(samples.items, ImageFiles):
        return [samples.items.paths[row] for row in samples.rows.tolist()]
    if isinstance(samples.items, RecordImages):
        return [RecordImage(samples.items, row) for row in samples.rows.tolist()]
    if not isinstance(samples.items, Tensor) or samples.items.dtype != torch.uint8 or samples.items.ndim != 4:
        raise ConfigError("needs image files, records or stacked 8-bit images, unlike these.", "data.cache_features")
    return [samples.items[row].clone() for row in samples.rows.tolist()]  # a view is pickled with all the others


def _with_items(samples: Samples, items: Tensor) -> Samples:
    names = None if samples.names is None else [samples.names[row] for row in samples.rows.tolist()]
    return Samples(items, samples.labels, truth=samples.truth, extras=samples.extras, names=names)


def seconds_per_image(encoder: ImageEncoder, embed: Embed) -> float:
    size, batch_size, lanes = encoder.image_size, encoder.inference_batch_size(), encoder.inference_lanes()
    crops = [torch.zeros(3, size, size, dtype=torch.uint8)] * (lanes * batch_size)
    for _ in range(2):  # the first pass warms up
        started = time.perf_counter()
        embed_all(crops, embed, batch_size, lanes)
    return (time.perf_counter() - started) / len(crops)
