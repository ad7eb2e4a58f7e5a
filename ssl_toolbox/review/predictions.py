"""One refit, as the page needs it. All that is slow happens here, so that no request waits for it."""

from collections.abc import Sequence

import numpy as np

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.ood_detector import UNKNOWN
from ssl_toolbox.project.solving import Result

PAGE = 30
TYPICAL_WHILE_WRONG = 1 / 8
_RESERVE = 4 * PAGE  # images to label, for one who gets through pages faster than the model refits


class Predictions:
    """The labels in its arrays are positions in `table.texts`, whose classes may since have been renamed.

    Attributes:
        likeliest, runners_up, confidence: the model's, unless the class names outweigh it, which `by_names` marks.
        duplicates: the images that have a near-duplicate.
    """

    def __init__(self, result: Result, passed_over: np.ndarray, to_settle: Sequence[int] = ()) -> None:
        self.result, self.table = result, (table := result.table)
        self.by_names, solution = table.zero_shot >= 0, result.solution
        self.likeliest = np.where(self.by_names, table.zero_shot, table.predictions)
        self.runners_up = np.where(self.by_names, table.predictions, table.runners_up)
        self.confidence = np.where(self.by_names, table.zero_shot_confidence, table.confidence)
        self.unknown = (table.unknown_scores > UNKNOWN) & ~self.by_names
        self.duplicates = np.flatnonzero(np.bincount(table.duplicate_of)[table.duplicate_of] > 1)
        self.has_model, self.notices = solution is not None, result.notices()
        self.estimate = result.frozen.estimate.accuracy if result.frozen and result.frozen.estimate else None
        # The most doubtful images teach more each, but nearly half of their predictions are wrong, which is a lot to
        # put right in a grid. So typical ones come first, while the model expects to err on some of those.
        self.to_label = result.to_label(_RESERVE, passed_over, typical=True)
        if solution and len(self.to_label) and 1 - self.confidence[self.to_label[:PAGE]].mean() <= TYPICAL_WHILE_WRONG:
            self.to_label = result.to_label(_RESERVE, passed_over)
        first = [row for row in to_settle if table.labels[row] == NO_LABEL and not passed_over[row]]
        self.to_label = np.array(list(dict.fromkeys([*first, *self.to_label])), int)

    def nearest(self, image: int, among: np.ndarray, count: int) -> list[int]:
        """The images most like this one, of those that `among` marks."""
        if not self.table.scored[image]:
            return []
        rows, places = self.result.rows, self.result.feature_index.places
        distances = (
            places.squared_lengths - 2 * (places.coordinates @ places.coordinates[rows.searchsorted(image)])
        ).numpy()
        others = np.flatnonzero(among[rows] & (rows != image))
        return rows[others[distances[others].argsort()[:count]]].tolist()

    def coordinates(self, images: list[int]) -> np.ndarray:
        rows = self.result.rows
        return self.result.feature_index.places.coordinates.numpy()[rows.searchsorted(images).clip(max=len(rows) - 1)]
