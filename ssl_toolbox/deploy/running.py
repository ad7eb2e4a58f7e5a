"""A model's outputs for image files, in their order. The ranks of a process group share the work, and all get them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.data.features.extraction import extracted
from ssl_toolbox.data.features.reading import Reading
from ssl_toolbox.data.images.decoding import require_unreadable_everywhere
from ssl_toolbox.deploy.calibrating import Reply
from ssl_toolbox.deploy.image_files import BATCH_SIZE, ImageBatches
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.models.encoders.interface import encoder_of

Answered = Iterator[tuple[Sequence[str], Reply]]

_FEATURES_AT_ONCE = 16_384  # each visit to the cache reads all its keys
_ROWS_PER_BATCH = 1024


def outputs_for(batches: ImageBatches, predictor: Predictor) -> Answered:
    """A frozen model of `fit` gets its features as `fit` computes them; any other, the images.

    Only such a model has `feature_precision`. A checkpoint without that key gets the images.
    """
    data = predictor.config.get("data", {})
    with predictor.kernels():
        if data.get("cache_features") and data.get("feature_precision") and not batches.held:
            yield from _from_features(batches, predictor, data)
        else:
            yield from _from_pixels(batches, predictor)
    batches.report_unreadable()


def _from_pixels(batches: ImageBatches, predictor: Predictor) -> Answered:
    rank, ranks = collectives.rank(), collectives.world_size()
    for dealt in batches.in_parts(ranks * BATCH_SIZE):
        readable, unreadable = batches.read(dealt[rank * BATCH_SIZE : (rank + 1) * BATCH_SIZE])
        own = [(paths, predictor.run(inputs)) for paths, inputs in readable]
        answered, skipped = zip(*collectives.gather_objects((own, unreadable)), strict=True)
        reasons = {path: reason for share in skipped for path, reason in share.items()}
        if reasons and ranks > 1:
            require_unreadable_everywhere([path for paths, _ in batches.read(list(reasons))[0] for path in paths])
        batches.skip(reasons)
        yield from itertools.chain(*answered)


def _from_features(batches: ImageBatches, predictor: Predictor, data: Mapping[str, Any]) -> Answered:
    encoder, may_reduce = encoder_of(predictor.network), data.get("feature_precision") == "auto"
    reading = Reading(encoder.image_size, data.get("squash_beyond"), predictor.preprocessing.pixel_range)
    is_shared = collectives.world_size() > 1  # a service that predicts all day must not fill the disk
    for paths in batches.in_parts(_FEATURES_AT_ONCE):
        found = extracted(paths, lambda: encoder, reading, may_reduce, keep=is_shared)
        batches.skip({paths[position]: _naming(paths[position], why) for position, why in found.unreadable.items()})
        readable = [paths[position] for position in found.positions.tolist()]
        for start in range(0, len(readable), _ROWS_PER_BATCH):
            rows = slice(start, start + _ROWS_PER_BATCH)
            yield readable[rows], predictor.run(found.values[rows].float())


def _naming(path: str, reason: str) -> str:
    return reason if path in reason else f"cannot read {path}: {reason}."
