"""Noticing that a resumed run's images have changed, although their number and labels have not."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from ssl_toolbox.data.dataset import Data
from ssl_toolbox.data.images.decoding import ImageFiles
from ssl_toolbox.data.recordio.images import RecordImages
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.engine.teacher.keys import content_keys

SAMPLES_CHECKED = 128


class SpotCheck:
    """The size of each split, and the digests of some evenly spaced samples."""

    def __init__(self, data: Data) -> None:
        self.splits = data.splits
        # Cached features are rounded differently on another device, and a plugin's items may be random.
        kinds = () if data.settings.cache_features else (Tensor, ImageFiles, RecordImages)
        self.digests: dict[str, dict[str, Any]] = {
            split: {
                "size": len(samples),
                "keys": content_keys(samples, _spots(samples)).tolist() if isinstance(samples.items, kinds) else [],
            }
            for split, samples in data.splits.items()
        }

    def differences(self, earlier: Mapping[str, Any]) -> Iterator[str]:
        for split in (split for split in self.digests if split in earlier):
            old, new, samples = earlier[split], self.digests[split], self.splits[split]
            compared = zip(_spots(samples), old["keys"], new["keys"], strict=False)
            if old["size"] != new["size"]:
                yield f"the {split} data had {old['size']:,} samples and now has {new['size']:,}"
            elif changed := [position for position, before, now in compared if before != now]:
                yield (
                    f"{len(changed)} of the {len(new['keys'])} {split} samples that were checked differ, "
                    f"such as sample {samples.name(changed[0])}"
                )


def _spots(samples: Samples) -> range:
    return range(0, len(samples), max(1, -(-len(samples) // SAMPLES_CHECKED)))
