"""Noticing that a resumed run's images have changed, although their number and labels have not."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from torch import Tensor

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.transfer import bytes_of
from ssl_toolbox.data.content_keys import content_keys, excerpt
from ssl_toolbox.data.dataset import Data
from ssl_toolbox.data.images.decoding import ImageFiles
from ssl_toolbox.data.recordio.images import RecordImages
from ssl_toolbox.data.samples import Samples

SAMPLES_CHECKED, FILES_OPENED = 128, 20_000


class SpotCheck:
    """The size and a checksum of some splits, and the digests of evenly spaced samples, which can name a change."""

    def __init__(self, data: Data, splits: Iterable[str]) -> None:
        self.splits = {split: data.splits[split] for split in splits if split in data.splits}
        # Cached features are rounded differently on another device, and a plugin's items may be random.
        kinds = () if data.settings.cache_features else (Tensor, ImageFiles, RecordImages)
        self.digests: dict[str, dict[str, Any]] = {
            split: {
                "size": len(samples),
                "keys": content_keys(samples, _spots(samples)).tolist() if isinstance(samples.items, kinds) else [],
                "checksum": _checksum(samples, isinstance(samples.items, kinds)),
            }
            for split, samples in self.splits.items()
        }

    def differences(self, earlier: Mapping[str, Any]) -> Iterator[str]:
        for split in (split for split in self.digests if split in earlier):
            old, new, samples = earlier[split], self.digests[split], self.splits[split]
            compared = zip(_spots(samples), old["keys"], new["keys"], strict=False)
            if old["size"] != new["size"]:
                yield f"the {split} data had {old['size']:,} samples and now has {new['size']:,}"
            elif changed := [position for position, before, now in compared if before != now]:
                yield f"the {split} data has changed, for example in sample {samples.name(changed[0])}"
            elif old.get("checksum", new["checksum"]) != new["checksum"]:
                yield f"some of the {split} data has changed"


def _spots(samples: Samples, most: int = SAMPLES_CHECKED) -> range:
    return range(0, len(samples), max(1, -(-len(samples) // most)))


def _checksum(samples: Samples, is_exact: bool) -> int:
    """Of every file's size and an excerpt of many, or else of all of a tensor that `is_exact`."""
    checksum, opened = 0, _spots(samples, FILES_OPENED)
    if samples.names is not None and os.path.isfile(samples.name(0)):
        for position, path in enumerate(map(samples.names.__getitem__, samples.rows.tolist())):
            with suppress(OSError, DataError):  # not every name need be a file's
                checksum = zlib.crc32(excerpt(path) if position in opened else b"%d" % os.path.getsize(path), checksum)
    elif is_exact and isinstance(samples.items, Tensor):
        for rows in samples.rows.split(256):
            checksum = zlib.crc32(bytes_of(samples.items[rows]), checksum)
    return checksum
