"""Real inputs for an int8 export: some to calibrate on, and others to check it with. No label is read."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.errors import ConfigError, DataError, UserError
from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.data.dataset import listing
from ssl_toolbox.data.images.decoding import report_skipped
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.deploy.image_files import Images, find_images

_CALIBRATED, _CHECKED, _FEWEST, _BATCH_SIZE = 128, 500, 20, 8
_REMEDY = "Name images like those that the model will see with --images."


def example_batches(
    config: Mapping[str, Any], images: Images | None, prepare: Callable[[list[Any]], Tensor], takes_images: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """From `images`, or else from the run's data. Those not trained on are checked first, as they are harder."""
    if images is not None and not takes_images:
        raise ConfigError("the model was trained on tensors, not images. Remove this option.", "--images")
    training, evaluated = _own_samples(config) if images is None else (Samples(find_images(images)), [])
    problems: dict[str, str] = {}

    def prepared(samples: Samples) -> Iterator[Tensor]:
        for position in torch.randperm(len(samples), generator=generator_for(0, "int8")).tolist():
            try:
                yield prepare([samples.input(position)])
            except DataError as error:
                problems[samples.name(position)] = str(error)

    remaining, half = prepared(training), (len(training) + sum(map(len, evaluated))) // 2
    calibration = list(itertools.islice(remaining, min(_CALIBRATED, half)))
    check = list(itertools.islice(itertools.chain(*map(prepared, evaluated), remaining), _CHECKED))
    report_skipped(problems, len(calibration) + len(check) + len(problems), "the examples for int8")
    if min(len(calibration), len(check)) < _FEWEST // 2:
        raise DataError(
            f"int8 needs {_FEWEST // 2} samples to calibrate on and as many others to check with, and there are "
            f"{len(calibration)} and {len(check)}. {_REMEDY if takes_images else 'Export without --int8.'}"
        )
    return _batches(calibration), _batches(check)


def _own_samples(config: Mapping[str, Any]) -> tuple[Samples, list[Samples]]:
    try:
        splits = listing(dict(config["data"]), config["seed"] or 0).splits
    except UserError as error:
        raise DataError(f"int8 is calibrated on the run's data, which cannot be read: {error} {_REMEDY}") from error
    return splits["unlabeled"], [splits[name] for name in ("val", "test") if name in splits]


def _batches(rows: list[Tensor]) -> list[Tensor]:
    if len({row.shape for row in rows}) > 1:
        raise DataError("the evaluation pipeline leaves the samples in several sizes. Give --images of one size.")
    return list(torch.cat(rows).split(_BATCH_SIZE))
