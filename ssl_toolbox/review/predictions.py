"""One refit, as the page needs it. All that is slow happens here, so that no request waits for it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.ood_detector import UNKNOWN
from ssl_toolbox.project.auditing.held_out import held_out_table
from ssl_toolbox.project.auditing.issues import audit_of
from ssl_toolbox.project.findings import Issue
from ssl_toolbox.project.solving import Result
from ssl_toolbox.project.table import Table
from ssl_toolbox.review.standing import Standing

PAGE, _FIRST_BATCH = 30, 10
TYPICAL_WHILE_WRONG = 1 / 8
_RESERVE = 4 * PAGE  # images to label, for one who gets through pages faster than the model refits


class Audited(NamedTuple):
    """What the audit found, which is too slow for every refit.

    Attributes:
        leaks: by row, the images of other splits that nearly duplicate it.
        flaws: the worst of each image that is an outlier or is poor.
    """

    held_out: Table | None
    leaks: dict[int, list[int]]
    flaws: dict[int, Issue]

    @classmethod
    def of(cls, result: Result) -> Self:
        self, rows = cls(held_out_table(result), {}, {}), {path: n for n, path in enumerate(result.collection.paths)}
        for issue in audit_of(result, self.held_out).issues:
            if issue.issue == "leak" and issue.path in rows:  # any other is out of training already
                self.leaks.setdefault(rows[issue.path], []).append(rows[issue.other_path])
            elif issue.issue not in ("leak", "duplicate", "wrong_label", "unreadable"):
                self.flaws.setdefault(rows[issue.path], issue)
        return self


class Predictions:
    """Its arrays have a row for every image. Their labels are positions in `sets`, which hold class numbers.

    Attributes:
        likeliest, runners_up, confidence: the model's, unless the class names outweigh it, which `by_names` marks.
        suspect: marks the labels in doubt. Where there are votes, the label is their consensus.
        duplicates: the training images that have a near-duplicate.
        look_alikes: groups of the images that are unknown, or whose prediction the person passed over.
    """

    def __init__(self, result: Result, standing: Standing, audited: Audited, to_settle: Sequence[int] = ()) -> None:
        self.result, self.audited, table, labels = result, audited, result.table, result.labels
        self.duplicates = np.flatnonzero(np.bincount(table.duplicate_of)[table.duplicate_of] > 1)
        if audited.held_out:
            blank = Table.of_held_out(result.inventory, labels, table.texts)
            table = table.joined(audited.held_out.aligned(blank, labels))
        self.table, solution, count = table, result.solution, len(labels.codes)
        self.sets = [[table.numbers[name] for name in labels.split(text)] for text in table.texts]
        self.by_names, self.suspect = table.zero_shot >= 0, table.doubted
        self.likeliest = np.where(self.by_names, table.zero_shot, table.predictions)
        self.runners_up = np.where(self.by_names, table.predictions, table.runners_up)
        self.confidence = np.where(self.by_names, table.zero_shot_confidence, table.confidence)
        self.unknown = (table.unknown_scores > UNKNOWN) & ~self.by_names
        self.has_model, self.notices, self.annotators = solution is not None, result.notices(), result.annotators()
        self.estimate = result.frozen.estimate.accuracy if result.frozen and result.frozen.estimate else None

        skipped = standing.skipped_in("next")
        self.look_alikes = result.look_alikes((self.unknown | skipped) & (table.labels == NO_LABEL))
        passed_over = skipped[:count] | (labels.codes < NO_LABEL)
        # Early answers change the model most, so it gets to learn from them before it predicts many more.
        self.batch_size = min(PAGE, max(_FIRST_BATCH, int((labels.codes >= 0).sum())))
        # The most doubtful images teach more each, but nearly half of their predictions are wrong, which is a lot to
        # put right in a grid. So typical ones come first, while the model expects to err on some of those.
        self.to_label = result.to_label(_RESERVE, passed_over, typical=True)
        if (
            solution
            and len(self.to_label)
            and 1 - self.confidence[self.to_label[: self.batch_size]].mean() <= TYPICAL_WHILE_WRONG
        ):
            self.to_label = result.to_label(_RESERVE, passed_over)
        first = [row for row in to_settle if table.labels[row] == NO_LABEL and not passed_over[row]]
        self.to_label = np.array(list(dict.fromkeys([*first, *self.to_label])), int)
