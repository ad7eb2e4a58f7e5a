"""A new batch beside the images that its model learnt from. Shares are in percent."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy import stats
from torch import Tensor

from ssl_toolbox.core.errors import counted, first_few
from ssl_toolbox.data.features.quality import BRIGHTNESS, CONTRAST, SHARPNESS, quality_of
from ssl_toolbox.deploy.calibrating import Reply
from ssl_toolbox.deploy.image_files import ImageBatches
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.probe.ood_detector import UNKNOWN
from ssl_toolbox.probe.outliers import MOST_GROUPED, look_alikes

logger = logging.getLogger(__name__)

MEASURED, _FEWEST, _CHANCE = 300, 20, 0.001
_LEAST_POINTS, _LEAST_SHIFT, _LEAST_FACTOR = 5, 0.2, 0.1  # or a large batch would show differences that do not matter
_WORDS = {
    BRIGHTNESS: ("darker", "brighter"),
    CONTRAST: ("lower in contrast", "higher in contrast"),
    SHARPNESS: ("blurrier", "sharper or noisier"),
}


class Shares(NamedTuple):
    batch: float
    training: float | None


@dataclass(frozen=True)
class BatchSummary:
    """What `predict` saw.

    Attributes:
        shares: of each predicted class, the commonest first.
        unknown: those of the images unlike any class, if the model can tell.
        drift: a sentence for each way in which the batch differs from the training images; None if it was not judged.
        unknown_groups: the paths of unknown images that look alike, the largest group first.
    """

    count: int
    shares: dict[str, Shares]
    unknown: Shares | None
    drift: list[str] | None
    unknown_groups: list[list[str]]

    def log(self) -> None:
        def beside(name: str, shares: Shares) -> str:
            return f"{name} {shares.batch:.0f}%" + ("" if shares.training is None else f" ({shares.training:.0f}%)")

        listed = first_few((beside(*each) for each in self.shares.items()), 12)
        known = next(iter(self.shares.values())).training is not None
        unknown = beside(" Unknown:", self.unknown) + "." if self.unknown else ""
        logger.info("Class shares%s: %s.%s", ", with those in training in brackets" * known, listed, unknown)
        if self.drift:
            logger.warning("The batch has drifted. %s", " ".join(self.drift))
        elif self.drift is not None:
            logger.info("No drift shows.")
        for group in self.unknown_groups[:5]:
            logger.info("%s look alike: %s.", counted(len(group), "unknown image"), first_few(group))


class Tally:
    """Counts a model's replies as they come."""

    def __init__(self, predictor: Predictor, batches: ImageBatches) -> None:
        self._predictor, self._batches, self._usual = predictor, batches, predictor.calibration.training_set
        self._counts, self._total, self._unknown = torch.zeros(len(predictor.classes)), 0, 0
        self._strange: dict[str, Tensor] = {}

    def add(self, paths: Sequence[str], reply: Reply) -> None:
        self._counts += chosen(reply.logits, self._predictor.multi_label).sum(0)
        self._total += len(paths)
        for row in [] if reply.unknown_scores is None else (reply.unknown_scores > UNKNOWN).nonzero()[:, 0].tolist():
            self._unknown += 1
            if len(self._strange) < MOST_GROUPED:
                self._strange[paths[row]] = reply.features[row].flatten().clone()

    def summary(self) -> BatchSummary:
        usual, names, paths = self._usual, self._predictor.classes, list(self._strange)

        def both(count: float, before: float) -> Shares:
            return Shares(100 * count / max(1, self._total), 100 * before / usual["count"] if usual else None)

        before = usual["classes"].tolist() if usual else [0] * len(names)
        shares = dict(zip(names, map(both, self._counts.tolist(), before), strict=True))
        can_tell = self._predictor.calibration.ood_detector is not None
        unknown = both(self._unknown, usual["unknown"] if usual else 0) if can_tell else None
        vectors = torch.stack([*self._strange.values()] or [torch.zeros(1)])
        return BatchSummary(
            self._total,
            dict(sorted(shares.items(), key=lambda each: -each[1].batch)),
            unknown,
            list(self._drift(shares, unknown)) if usual and self._total >= _FEWEST else None,
            [
                [paths[row] for row in group]
                for group in look_alikes(vectors - (usual["center"] if usual and paths else 0))
            ],
        )

    def _drift(self, shares: dict[str, Shares], unknown: Shares | None) -> Iterator[str]:
        usual, batches = self._usual or {}, self._batches

        def differs(now: float, before: float | None, tests: int = 1) -> bool:
            pairs = ((now, self._total), (before or 0, usual["count"]))
            table = [[round(share * count / 100), count - round(share * count / 100)] for share, count in pairs]
            return abs(now - (before or 0)) >= _LEAST_POINTS and stats.fisher_exact(table).pvalue < _CHANCE / tests

        if unknown and unknown.batch > (unknown.training or 0) and differs(*unknown):
            yield "{:.0f}% of the images are unlike any class, against {:.0f}% in training.".format(*unknown)
        readable = [path for path in batches.paths if path not in batches.unreadable]
        sample = random.Random(0).sample(readable, min(MEASURED, len(readable)))
        images = [batches.held[path]() if path in batches.held else path for path in sample]
        quality = quality_of(images, batches.preprocessing.pixel_range, keep=False)
        for column, words in _WORDS.items():
            now, before = (each[:, column][each[:, 0].isfinite()] for each in (quality, usual["quality"]))
            shift, change = stats.ks_2samp(now, before), float(now.mean() - before.mean())
            if shift.pvalue < _CHANCE and shift.statistic >= _LEAST_SHIFT and abs(change) >= _LEAST_FACTOR:
                yield f"The images are {words[change > 0]} than in training."
        moved = [(name, *each) for name, each in shares.items() if differs(*each, len(shares))]
        if moved:
            changes = ("'{0}' from {2:.0f}% to {1:.0f}%".format(*each) for each in moved)
            yield f"The class shares have moved: {first_few(changes)}."


def chosen(logits: Tensor, multi_label: bool) -> Tensor:
    """Marks the classes that each row of logits predicts."""
    return logits > 0 if multi_label else torch.arange(logits.shape[1]) == logits.argmax(1, keepdim=True)
