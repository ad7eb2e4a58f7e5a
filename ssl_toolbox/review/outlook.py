"""One refit, laid out by image id. All that is slow happens here, so that no request waits for it."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.active_learning import diverse_batch
from ssl_toolbox.probe.ood import UNKNOWN
from ssl_toolbox.project.advice import Advice, Adviser
from ssl_toolbox.review.ledger import Ledger

PAGE = 30
TYPICAL_WHILE_WRONG = 1 / 8
_RESERVE = 4 * PAGE  # images to label, for one who gets through pages faster than the model refits


class Labelling(NamedTuple):
    """A ledger at one moment, by the survey's rows. A dropped image is unlabelled and passed over."""

    ids: np.ndarray
    size: int
    classes: list[str]
    labels: Tensor
    confirmed: Tensor
    passed_over: Tensor

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        labels, confirmed, skipped = (
            torch.from_numpy(each[ledger.ids]) for each in (ledger.labels, ledger.confirmed, ledger.skipped)
        )
        passed_over = (skipped | (labels < NO_LABEL)).nonzero()[:, 0]
        kept = labels.clamp_min(NO_LABEL)
        return cls(ledger.ids, len(ledger.paths), list(ledger.classes), kept, confirmed & (labels >= 0), passed_over)


class Outlook:
    """The arrays are those of `Advice`. Their classes are positions in `classes`, which may since have been renamed.

    Attributes:
        runners_up: the likeliest class other than the prediction.
        cluster: equal for near-duplicates.
        copies: the images that have one.
    """

    def __init__(self, adviser: Adviser, asked: Labelling) -> None:
        self.advice = advice = adviser.advise(asked.labels, asked.classes, asked.confirmed)
        self.classes, self._ids, solution = advice.classes, asked.ids, advice.solution

        def by_id(values: Tensor, otherwise: float = 0) -> np.ndarray:
            spread = np.full(asked.size, otherwise, values.numpy().dtype)
            spread[asked.ids] = values.numpy()
            return spread

        self.guesses, self.runners_up = by_id(advice.guesses, NO_LABEL), by_id(advice.runners_up, NO_LABEL)
        self.confidence, self.by_names = by_id(advice.confidence), by_id(advice.by_names)
        self.wrong, self.flagged = by_id(advice.wrong), by_id(advice.flagged)
        self.suggested, self.unknown_scores = by_id(advice.suggested, NO_LABEL), by_id(advice.unknown_scores)
        self.unknown = (self.unknown_scores > UNKNOWN) & ~self.by_names
        self.rows = by_id(torch.arange(len(asked.ids)), -1)
        self.cluster = np.arange(asked.size)
        self.cluster[asked.ids] = asked.ids[advice.feature_index.duplicate_of.numpy()]
        self.copies = np.flatnonzero(np.bincount(self.cluster)[self.cluster] > 1)
        self.to_label = asked.ids[_to_label(advice, asked.passed_over).numpy()]
        self.has_model, self.notices = solution is not None, advice.notices()
        self.estimate = solution.estimate.accuracy if solution and solution.estimate else None

    def nearest(self, image: int, among: np.ndarray, count: int) -> list[int]:
        """The images most like this one, of those that `among` marks."""
        if (row := self.rows[image]) < 0:
            return []
        places = self.advice.feature_index.places
        distances = (places.squared_lengths - 2 * (places.coordinates @ places.coordinates[row])).numpy()
        rows = np.flatnonzero(among[self._ids] & (self._ids != image))
        return self._ids[rows[distances[rows].argsort()[:count]]].tolist()


def _to_label(advice: Advice, skip: Tensor) -> Tensor:
    """Typical images that no label covers, while the model expects to err on some. After that, the most doubtful.

    Those teach more each, but nearly half of their predictions are wrong, which is a lot to put right in a grid.
    """
    if advice.solution:
        typical = diverse_batch(advice.feature_index, advice.labels, _RESERVE, skip, advice.solution.layer_weights)
        if 1 - advice.confidence[typical[:PAGE]].mean() > TYPICAL_WHILE_WRONG:
            return typical
    return advice.to_label(_RESERVE, skip)
