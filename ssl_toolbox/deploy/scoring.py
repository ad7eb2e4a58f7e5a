"""From a model and labelled images to a scorecard."""

import itertools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ssl_toolbox.core.errors import DataError, counted, first_few
from ssl_toolbox.data.images.identity import content_key
from ssl_toolbox.data.sources.collection import group_numbers, scorable
from ssl_toolbox.data.sources.origins import read_test_set
from ssl_toolbox.data.tables.corrections import DROP, read_corrections
from ssl_toolbox.data.tables.paths import as_list, identities
from ssl_toolbox.data.tables.rows import join_labels, mapped, names_in, split_labels
from ssl_toolbox.deploy.calibrating import Reply, short_keys
from ssl_toolbox.deploy.heat_maps import heat_map
from ssl_toolbox.deploy.image_files import Held, ImageBatches
from ssl_toolbox.deploy.running import outputs_for
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.evaluation.scorecard import Answer, Scorecard
from ssl_toolbox.pages.rendering import THUMBNAIL_SIDE, Thumbnails
from ssl_toolbox.probe.ood_detector import UNKNOWN

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TestSet:
    """Paths with their labels. The other fields are as in `Scorecard` and `ImageBatches`."""

    paths: list[str]
    labels: list[str]
    groups: Tensor
    held: Held = field(default_factory=dict)
    changed: int = 0
    left_out: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, origin: Path, model: Predictor) -> Self:
        """As the model's own data was read, under its names for the classes, and with its corrections."""
        section, several = model.config["data"], model.multi_label
        records = scorable(read_test_set(origin, section | {"classes": model.classes})).records
        records, identity = mapped(records, section.get("label_map") or {}, several), identities()
        files = [file for file in as_list(section.get("corrections")) if os.path.exists(file)]
        answers = {identity(path): each.label for path, each in read_corrections(files).items()}
        if known := model.calibration.training_set:  # another picture may lie at that path by now
            answers = {path: answers[path] for path in _among(answers, known["answered"])}
        labels = [answers.get(identity(each.path), each.label) for each in records]
        changed = sum(label != each.label for label, each in zip(labels, records, strict=True))
        records = [replace(each, label=label) for each, label in zip(records, labels, strict=True) if label != DROP]
        given = {name: model.named_today(name) for name in names_in(records, several)}
        if not records or not (set(given.values()) & set(model.classes) or model.calibration.ood_detector):
            problem = f"{origin} has the classes {first_few(sorted(given))}, and the model has none of them."
            raise DataError(f"{problem} Name them as it does: {first_few(model.classes)}.")
        records = mapped(records, given, several)
        texts = [join_labels(split_labels(each.label or "")) if several else each.label or "" for each in records]
        return cls([str(each.path) for each in records], texts, group_numbers(records), changed=changed)

    def without(self, paths: Iterable[str], reason: str) -> Self:
        unwanted = set(paths)
        if not (rows := [row for row, path in enumerate(self.paths) if path not in unwanted]):
            raise DataError(f"there is nothing to score, as every image is one that {reason}. Give other images.")
        left_out = self.left_out | ({reason: len(self.paths) - len(rows)} if len(rows) < len(self.paths) else {})
        paths, labels = ([each[row] for row in rows] for each in (self.paths, self.labels))
        return replace(self, paths=paths, labels=labels, groups=self.groups[rows], left_out=left_out)

    def new_to(self, *models: Predictor) -> Self:
        """Without the files that a model of `fit` or `distill` has learnt from."""
        learnt = [known["keys"] for model in models if (known := model.calibration.training_set)]
        seen = _among(self.paths, torch.cat(learnt)) if learnt and not self.held else []
        return self.without(seen, f"{'the' if len(models) == 1 else 'a'} model has learnt from")

    def scored_by(self, model: Predictor) -> tuple[Self, Scorecard]:
        """The readable part, and the results on it."""
        batches = ImageBatches(self.paths, model.preprocessing, "Testing", self.held)
        replies = [reply._replace(features=reply.features[:, :0].clone()) for _, reply in outputs_for(batches, model)]
        readable = self.without(batches.unreadable, "cannot be read")
        return readable, readable.scorecard(model, replies)

    def scorecard(self, model: Predictor, replies: Sequence[Reply]) -> Scorecard:
        logits, probabilities = torch.cat([e.logits for e in replies]), torch.cat([e.probabilities for e in replies])
        scores = [each.unknown_scores for each in replies if each.unknown_scores is not None]
        confidence, negative = model.confidence_in(logits, probabilities).tolist(), model.calibration.negative
        return Scorecard(
            list(map(Answer, self.paths, self.labels, model.names_of(logits), confidence)),
            model.classes,
            probabilities,
            self.groups,
            model.multi_label,
            torch.cat(scores) > UNKNOWN if scores else None,
            None if negative is None else model.classes[negative],
            self.changed,
            self.left_out,
        )


def _among(paths: Iterable[str], wanted: Tensor) -> list[str]:
    """Those whose content has one of these `short_keys`."""
    keys = {}
    for path in paths:
        with suppress(OSError):
            keys[path] = content_key(path).hex()
    return list(itertools.compress(keys, torch.isin(short_keys(keys.values()), wanted).tolist()))


def pictures_for(model: Predictor, held: Held | None = None) -> Mapping[str, Any]:
    """What a template calls `thumbnails` and `heat_maps`."""
    images, has_images = ImageBatches([], model.preprocessing, "", held), model.preprocessing.mode is not None
    return {
        "thumbnails": Thumbnails(lambda path: images.load(path, THUMBNAIL_SIDE) if has_images else None),
        "heat_maps": Thumbnails(lambda path: heat_map(model, images.load(path)) if has_images else None),
    }


def log_scorecard(scorecard: Scorecard) -> None:
    logger.info("%.1f%% (%.1f to %.1f) of %s are right.", *scorecard.accuracy, counted(len(scorecard.answers), "image"))
    for name, row in sorted(scorecard.results.items(), key=lambda each: each[1].f1 or ())[:12]:
        shares = {"precision": row.precision, "recall": row.recall, "F1": row.f1}
        said = ("{} {:.1f} ({:.0f} to {:.0f})".format(what, *share) for what, share in shares.items() if share)
        logger.info("  %s, %s: %s", name, counted(row.support, "image"), ", ".join(said))
    for remark in scorecard.remarks():
        logger.info("%s", remark)
