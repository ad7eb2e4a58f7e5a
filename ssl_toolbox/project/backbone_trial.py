"""Comparing backbones on the labelled images alone, before the whole collection is spent on one."""

import logging
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from sklearn.base import clone
from tqdm import tqdm

from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import ConfigError, DataError, UserError
from ssl_toolbox.core.outputs import check_replaceable
from ssl_toolbox.data.features.extraction import extracted, fastest_embed, seconds_per_image
from ssl_toolbox.data.features.reading import Reading
from ssl_toolbox.data.images.decoding import report_skipped
from ssl_toolbox.data.images.identity import ImageFile
from ssl_toolbox.data.tables.paths import as_list
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.engine.hardware.kernels import configured_device
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.models.encoders.loading import load_encoder
from ssl_toolbox.probe.cv_groups import classes_in_turn
from ssl_toolbox.probe.estimate import Interval, effect_of
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project.project import Project
from ssl_toolbox.project.recipe import encoder_for

logger = logging.getLogger(__name__)

TABLE = "backbones.csv"
_COLUMNS = "backbone image_size accuracy accuracy_low accuracy_high gain gain_low gain_high seconds".split()  # noqa: SIM905
_SAMPLE, _SAMPLE_PER_CLASS, _TIMED_IMAGES = 500, 5, 16


class BackboneTrial(NamedTuple):
    """Accuracies are in percent, cross-validated, and count every class equally.

    Attributes:
        gain: over the backbone that `fit` would use, on the same given labels; None for that one.
        seconds: what the features of all the images would take on this machine.
    """

    backbone: str
    image_size: int
    accuracy: Interval
    gain: Interval | None
    seconds: float


def try_backbones(data: Any, out: str | Path, names: Sequence[str], **arguments: Any) -> list[BackboneTrial]:
    """Compares `names` with the backbone that `fit` would use, given the same `arguments`, which comes first.

    It writes backbones.csv into `out`, and no model. A name may end in `:PX`, or else gets its publisher's size.
    """
    if launcher.is_one_of_several():
        raise UserError("backbones are tried in one process. Start it without a launcher.")
    out = Path(out).expanduser()
    with transcript(), Project.open(out, data=data, **arguments) as project:
        check_replaceable(out / TABLE, _COLUMNS[:2])
        if not (collection := project.collection).has_images:
            raise DataError("the data is feature vectors already, so it takes no backbone.")
        candidates = [_checked(name) for name in ([names] if isinstance(names, str) else names)]
        sample, trials = _Sample(project), []
        with configured_device(project.config["train"]) as device:
            for name, size in [(collection.model["backbone"], collection.model["image_size"]), *candidates]:
                encoder = encoder_for(name, size, collection.count, device, collection.is_oblong)
                logger.info(
                    "Trying %s, pretrained, at %d px.", named := " ".join(map(str, as_list(name))), encoder.image_size
                )
                trials.append(sample.trial(named, encoder))
        write_csv(
            out / TABLE,
            _COLUMNS,
            [[*each[:2], *each.accuracy, *(each.gain or [None] * 3), each.seconds] for each in trials],
        )
        _log_table(trials, len(sample.rows), len(collection.files), out)
    return trials


def _checked(text: str) -> tuple[str, int]:
    """The name and the size, so that a mistake in any shows before the work starts."""
    name, _, size = text.rpartition(":")
    name, given = (name, int(size)) if name and size.isdecimal() else (text, None)
    try:
        return name, load_encoder(name, given, fetch_weights=False).image_size
    except ConfigError as error:
        raise ConfigError(f"{text}: {error}", "--try-backbones") from error


class _Sample:
    """The labelled images that every backbone is tried on."""

    def __init__(self, project: Project) -> None:
        self._project, self._labels, self._first = project, project.labels(), cast(Solution | None, None)
        rows = np.flatnonzero(self._labels.codes >= 0)
        kinds = torch.from_numpy(self._labels.codes[rows])
        if len(kinds.unique()) < 2:
            raise DataError("trying backbones takes labels in two classes, and ten or so a class to tell them apart.")
        count = max(_SAMPLE, _SAMPLE_PER_CLASS * len(self._labels.names))
        self.rows = rows[classes_in_turn(kinds, torch.arange(len(kinds)))[:count].sort().values.numpy()]

    def trial(self, name: str, encoder: Encoder) -> BackboneTrial:
        collection, labels = self._project.collection, self._labels
        reading = Reading(encoder.image_size, collection.section["squash_beyond"], collection.pixel_range)
        may_reduce, images = collection.section["feature_precision"] == "auto", [collection.files[n] for n in self.rows]
        found = extracted(images, lambda: encoder, reading, may_reduce)
        if found.unreadable and self._first:
            raise DataError(f"an image has changed during the trial: {next(iter(found.unreadable.values()))}")
        report_skipped(found.unreadable, len(images), "the labelled images")
        self.rows = rows = self.rows[found.positions.numpy()]
        groups = None if collection.groups is None else collection.groups[rows]
        classifier = clone(self._project.classifier)
        classifier.set_params(widths=encoder.widths).fit(
            found.values,
            labels.targets(labels.codes[rows]),
            groups,
            labels.confirmed[rows],
            thumbnails=collection.thumbnails_at(rows),
        )
        solution = classifier.solution_
        if 2 * len(solution.feature_index.duplicate_of.unique()) < len(rows):
            logger.warning(
                "To %s most of these images are near-duplicates of each other, so its intervals are wide.", name
            )
        if solution.estimate is None:
            raise DataError("there are too few labels to cross-validate. Label ten or so images of each class.")
        gain = solution.lead_over(self._first.hits, self._first.is_labeled) if self._first else None
        self._first = self._first or solution
        accuracy = solution.estimate.balanced_accuracy
        seconds = _seconds_for(
            len(collection.files), [images[n] for n in found.positions], encoder, reading, may_reduce
        )
        return BackboneTrial(name, encoder.image_size, accuracy, gain, round(seconds, 1))


def _seconds_for(count: int, images: list[ImageFile], encoder: Encoder, reading: Reading, may_reduce: bool) -> float:
    images, started = images[:: max(1, len(images) // _TIMED_IMAGES)][:_TIMED_IMAGES], time.perf_counter()
    crops = torch.stack([encoder.crop(reading.load(image)) for image in images])
    decoding = (time.perf_counter() - started) / len(images) / torch.get_num_threads()
    embed = may_reduce and fastest_embed(encoder, crops, count)
    return count * (decoding + seconds_per_image(encoder, embed or encoder.embed_crops))


def _log_table(trials: Sequence[BackboneTrial], labels: int, images: int, out: Path) -> None:
    rows = [("Backbone", "Size", "Accuracy", "Gain", f"All {images:,} images")]
    for each in trials:
        gain = "{:+.1f} ({:+.1f} to {:+.1f})".format(*each.gain) if each.gain else ""
        accuracy = "{:.1f} ({:.1f} to {:.1f})".format(*each.accuracy)
        rows.append((each.backbone, str(each.image_size), accuracy, gain, tqdm.format_interval(each.seconds)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    logger.info("Cross-validated on %s labels, with 95%% intervals, as in %s:\n%s", f"{labels:,}", out / TABLE, table)
    better = [
        (each.gain.value, each) for each in trials if each.gain and effect_of(each.gain, True).verdict == "helped"
    ]
    if not better:
        logger.info("None is clearly better than the first on these labels.")
        return
    best = max(better, key=lambda pair: pair[0])[1]
    logger.info(
        "To use the best, run fit with --backbone %s --image-size %d", shlex.quote(best.backbone), best.image_size
    )
