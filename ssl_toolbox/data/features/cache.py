"""Features of a frozen backbone, computed once for each image, by one of the ranks, and kept on disk."""

import hashlib
import os
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, SupportsBytes, TypeVar

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor
from tqdm import tqdm

from ssl_toolbox.core.distributed import collectives, launcher
from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.data.features.embedding import Embed, embed_all
from ssl_toolbox.data.features.table import Table, reason_of
from ssl_toolbox.data.images.decoding import require_unreadable_everywhere
from ssl_toolbox.data.images.identity import KEY_BYTES, ImageFile, content_key, is_unchanged

Item = TypeVar("Item")

_PIECE_ROWS = 256
_ROWS_PER_MESSAGE = 8192
_TRIAL_IMAGES = 16
_UNREADABLE = (DataError, OSError, ValueError, SyntaxError, Image.DecompressionBombError)  # as Pillow raises them


@dataclass(frozen=True)
class Features:
    """What `cached_features` returns.

    Attributes:
        values: float16, a row for each readable image, in the order given.
        positions: the position of each row's image among those given.
        unreadable: why each of the other images could not be read, by position.
    """

    values: Tensor
    positions: Tensor
    unreadable: dict[int, str]


def cached_features(
    images: Sequence[Any],
    load: Callable[[Any], Tensor],
    embed: Embed,
    fingerprint: str,
    *,
    batch_size: int = 8,
    lanes: int = 1,
    announce: Callable[[int, Embed], None] | None = None,
    treatment: Callable[[Any], str] | None = None,
    approximate: Callable[[Tensor], Embed | None] | None = None,
    former_fingerprint: str | None = None,
    keep: bool = True,
) -> Features:
    """The features of `images`. Only content that the cache has not seen under `fingerprint` is loaded and embedded.

    In a process group every rank must call it alike. They share the work, and each gets all the features.

    Args:
        images: paths and records, known by their bytes, or PIL images, arrays or tensors, known by their pixels.
        load: turns one of `images` into a tensor, always of the same shape. Several threads call it.
        embed: turns a stack of those into a row of features each.
        fingerprint: text that changes whenever `load` or `embed` would answer differently.
        batch_size: the most images that `embed` gets at once.
        lanes: how many batches to embed side by side, on one thread each.
        announce: is told how many images must be embedded, and by what, before the work starts.
        treatment: text that tells how `load` treats one image beyond what `fingerprint` covers; empty for most.
        approximate: given a few loaded images, returns a faster `embed` if that is close enough. Such features are
            kept apart, and serve only the calls that pass this.
        former_fingerprint: one under which the same features may have been kept.
        keep: False adds nothing to the cache.
    """
    bar = partial(tqdm, unit=" images", delay=1, disable=None if launcher.is_first() else True)
    reader, rank, ranks = _Reader(images, load, treatment), collectives.rank(), collectives.world_size()
    _require_same_work(len(images), fingerprint)
    reader.find_keys(bar(range(rank, len(images), ranks), desc="Checking images"))
    loosest = f"{fingerprint} approximate" if approximate else fingerprint
    table = Table(reader.distinct, [loosest, fingerprint, former_fingerprint or fingerprint], keep)
    _even_out(table, reader.distinct, loosest)

    missing, chosen = table.missing(reader.distinct), None
    pieces = _in_parts(missing, _PIECE_ROWS)
    if ranks == 1:
        random.SystemRandom().shuffle(pieces)  # separate runs that need the same images then divide the work
    with bar(total=len(missing), desc="Computing features") as computing:
        for dealt in _in_parts(pieces, ranks):
            inputs = reader.load_all(table.missing(dealt[rank])) if rank < len(dealt) else {}
            if inputs and chosen is None:  # only now, since unreadable images are missing on every run
                chosen = (approximate and approximate(reader.spread_over_all(inputs))) or embed
                if announce:
                    announce(len(missing), chosen)
            if inputs and chosen:
                table.fill(list(inputs), embed_all(list(inputs.values()), chosen, batch_size, lanes, computing.update))
                table.store(list(inputs), fingerprint if chosen is embed else loosest)
            _even_out(table, [key for piece in dealt for key in piece], loosest)
            computing.update(sum(map(len, dealt)) - len(inputs))
    return reader.features_from(table)


class _Reader:
    """The images by their keys, and why some cannot be read."""

    def __init__(
        self, images: Sequence[Any], load: Callable[[Any], Tensor], treatment: Callable[[Any], str] | None
    ) -> None:
        self._images, self._load, self._treatment = images, load, treatment
        self._failures: dict[bytes, str] = {}

    def find_keys(self, own_share: Sequence[int]) -> None:
        own = {position: _attempt(self._key_of, self._images[position]) for position in own_share}
        found = sorted(pair for share in collectives.gather_objects(own) for pair in share.items())
        self._keys = {position: key for position, key in found if isinstance(key, bytes)}
        self._keyless = {position: reason for position, reason in found if isinstance(reason, str)}
        self._try_elsewhere(self._key_of, [self._images[position] for position in self._keyless])
        self._image_of = {key: self._images[position] for position, key in self._keys.items()}
        self.distinct = list(self._image_of)

    def load_all(self, keys: Sequence[bytes]) -> dict[bytes, Tensor]:
        """Those that load."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            results = dict(zip(keys, pool.map(partial(_attempt, self._load_unchanged), keys), strict=True))
        self._failures |= {key: result for key, result in results.items() if isinstance(result, str)}
        return {key: result for key, result in results.items() if not isinstance(result, str)}

    def spread_over_all(self, otherwise: dict[bytes, Tensor]) -> Tensor:
        """A few loaded images, which are the same on every rank and after every interruption."""
        step = max(1, len(self.distinct) // _TRIAL_IMAGES)
        return torch.stack(list((self.load_all(self.distinct[::step][:_TRIAL_IMAGES]) or otherwise).values()))

    def features_from(self, table: Table) -> Features:
        failures = {key: why for share in collectives.gather_objects(self._failures) for key, why in share.items()}
        self._try_elsewhere(self._load, [self._image_of[key] for key in failures if key not in self._failures])
        present = {position: key for position, key in self._keys.items() if table.has(key)}
        failed = {position: failures[key] for position, key in self._keys.items() if position not in present}
        keys, positions = list(present.values()), torch.tensor(list(present), dtype=torch.long)
        values = table.values if keys == self.distinct else table.rows(keys)  # which would copy them all
        return Features(torch.from_numpy(values), positions, dict(sorted((self._keyless | failed).items())))

    def _try_elsewhere(self, read: Callable[[Any], Any], failed: Sequence[Any]) -> None:
        if not collectives.is_alone():
            require_unreadable_everywhere([one for one in failed if not isinstance(_attempt(read, one), str)])

    def _key_of(self, image: Any) -> bytes:
        key, special = _content_key(image), self._treatment(image) if self._treatment else ""
        return hashlib.sha256(key + special.encode()).digest()[:KEY_BYTES] if special else key

    def _load_unchanged(self, key: bytes) -> Tensor:
        """Or the new content's features would be kept under the old content's key for good."""
        loaded = self._load(image := self._image_of[key])
        is_replaced = isinstance(image, ImageFile) and not is_unchanged(image)
        if is_replaced or (isinstance(image, str | os.PathLike) and self._key_of(image) != key):
            raise DataError("the file changed while it was being read")
        return loaded


def _require_same_work(count: int, fingerprint: str) -> None:
    counts, fingerprints = zip(*collectives.gather_objects((count, fingerprint)), strict=True)
    if len(set(counts)) > 1:
        raise DataError(f"the ranks have found {min(counts):,} to {max(counts):,} images. Give each the same data.")
    if len(set(fingerprints)) > 1:
        raise ConfigError("the ranks have loaded different weights for the backbone. Name it as name@revision.")


def _even_out(table: Table, keys: Sequence[bytes], fingerprint: str) -> None:
    """Gives every rank the rows that one has: through the cache, or where nodes share none, in messages."""
    collectives.largest([0])  # the others' pieces are written by now
    table.read_new_pieces()
    if collectives.world_size() == 1:
        return
    for part in _in_parts(keys, _ROWS_PER_MESSAGE):
        held = np.array(collectives.gather_objects([table.has(key) for key in part]))
        is_ours_to_send = held.any(0) & ~held.all(0) & (held.argmax(0) == collectives.rank())
        ours = [key for key, sends in zip(part, is_ours_to_send, strict=True) if sends]
        for sent, features in collectives.gather_objects((ours, table.rows(ours))):
            if new := table.missing(sent):
                table.fill(sent, features)
                if not launcher.local_rank():  # once for the node
                    table.store(new, fingerprint)


def _in_parts(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _attempt(read: Callable[[Any], Item], what: Any) -> Item | str:
    try:
        return read(what)
    except _UNREADABLE as error:
        return reason_of(error)


def _content_key(image: Any) -> bytes:
    if isinstance(image, ImageFile):
        return bytes.fromhex(image.key)
    if isinstance(image, str | os.PathLike):
        return content_key(image)
    if isinstance(image, SupportsBytes):
        return hashlib.sha256(bytes(image)).digest()[:KEY_BYTES]
    if isinstance(image, Image.Image):
        pixels = image.tobytes()
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        layout: Any = (image.mode, image.size, image.getpalette(None), image.info.get("transparency"), orientation)
    else:
        array = image.numpy(force=True) if isinstance(image, Tensor) else np.asarray(image)
        if array.dtype.kind not in "buif":
            raise DataError(f"a {type(image).__name__} is not an image. Give a path, a PIL image or an array.")
        pixels, layout = array.tobytes(), (isinstance(image, Tensor), array.dtype.str, array.shape)
    return hashlib.sha256(repr(layout).encode() + pixels).digest()[:KEY_BYTES]
