"""Fine-tuning that must prove itself against the frozen model, on images that are kept from it."""

import logging
from pathlib import Path
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.data.splits import validation_mask
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.deploy.calibrating import calibrate
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.models.encoders.pretrained import EncodedProbe
from ssl_toolbox.probe.calibration import temperature_for
from ssl_toolbox.probe.coverage import Coverage
from ssl_toolbox.probe.multi_label import SetEstimate, SetSolution
from ssl_toolbox.probe.numerics import plain_torch
from ssl_toolbox.probe.paired_comparison import PairedComparison, compare_paired
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project.abstaining import calibration_sample, independent_groups
from ssl_toolbox.project.findings import Estimate, Tuning
from ssl_toolbox.project.survey import Survey

logger = logging.getLogger(__name__)

_ONE_LABEL_IN, _FEWEST_LABELS, _MOST_LABELS = 5, 10, 2000
_ROWS_AT_ONCE = 1024
UNSCORED = (
    "There are too few labels, or groups of them, to keep any for validation. Nothing checks the tuned model, "
    "and any estimate is of the frozen one, which may be better. Label more images, or leave out --finetune."
)


class Tuned(NamedTuple):
    """What a round reports of a tuned model that it keeps. `logits` has a row for each unlabelled sample."""

    logits: Tensor
    estimate: Estimate | SetEstimate | None
    coverage: list[Coverage]


class Finetuning:
    """The validation images leave the training data altogether, so the head and pseudo-labels never see them.

    Attributes:
        scored: the rows of the validation labels; none if there are too few.
        dropped: answers that drop their images, with all their near-duplicates and groups.
    """

    def __init__(self, found: Survey, solution: Solution | SetSolution, seed: int) -> None:
        self._found, self._solution = found, solution
        self._comparison: PairedComparison | None = None
        self.scored = held_out_labels(solution, seed)
        withheld = torch.isin(solution.cv_groups, solution.cv_groups[self.scored]).nonzero()[:, 0]
        self.dropped = [(found.names[row], DROP) for row in withheld.tolist()]

    def announce(self) -> None:
        if len(self.scored):
            logger.info(
                "%s labels are kept for validation, to score the tuned model against the frozen one.",
                f"{len(self.scored):,}",
            )
        else:
            logger.warning("%s", UNSCORED)
        logger.info("Fine-tuning comes next. It takes far longer, and its log gives the time left.")

    def compare(self, predictor: Predictor) -> Tuning | None:
        """None if no label is kept for validation."""
        if not len(self.scored):
            return None
        logits = _logits(predictor, self._features(predictor, self.scored))
        with plain_torch():
            self._comparison = result = compare_paired(self._solution, self.scored, logits, self._found.confirmed)
            accuracy = result.estimate(logits[:0]).accuracy
        return Tuning(len(self.scored), accuracy, result.gain, kept=result.gain.value > -1e-9)

    def keep(self, checkpoint: Path, predictor: Predictor) -> Tuned:
        """Calibrates the tuned model, in `checkpoint` and `predictor`."""
        solution, result = self._solution, self._comparison
        sample, belongs = calibration_sample(solution)
        unlabeled = (~solution.is_labeled).nonzero()[:, 0]
        rows = torch.cat([sample, unlabeled]).unique()
        logger.info("Passing %s images through the tuned model, to calibrate it and to predict.", f"{len(rows):,}")
        features = self._features(predictor, rows)
        logits, sampled = _logits(predictor, features), torch.searchsorted(rows, sample)
        temperature = result.temperature if result else self._as_sure_as_frozen(logits[sampled], sample)
        batches = features[sampled].split(_ROWS_AT_ONCE)
        predictor.calibration = calibrate(
            checkpoint, predictor.network, batches, independent_groups(solution)[sample], temperature, belongs
        )
        in_distribution = logits[solution.in_distribution[rows]]
        with plain_torch():
            judged = (
                (result.estimate(in_distribution), result.coverage(in_distribution))
                if result
                else (solution.estimate, [])
            )
        return Tuned(logits[~solution.is_labeled[rows]] / temperature, *judged)

    def _as_sure_as_frozen(self, logits: Tensor, rows: Tensor) -> float:
        if isinstance(self._solution, SetSolution):
            return 1.0
        return temperature_for(logits, self._solution.model.logits(self._found.features[rows].float()).softmax(1))

    @torch.no_grad()
    def _features(self, predictor: Predictor, rows: Tensor) -> Tensor:
        network, names = cast(EncodedProbe, predictor.network), [self._found.names[row] for row in rows.tolist()]
        batches = predictor.batches(names, network.encoder.inference_batch_size())
        with predictor.kernels():
            return torch.cat([network.vectors(batch).cpu() for batch in batches])


def held_out_labels(solution: Solution | SetSolution, seed: int) -> Tensor:
    """The rows of a fifth of the labels, in the classes' proportions and in whole groups. Every class keeps one."""
    rows = solution.is_labeled.nonzero()[:, 0]
    count = min(len(rows) // _ONE_LABEL_IN, _MOST_LABELS)
    if count < _FEWEST_LABELS or solution.estimate is None:
        return rows[:0]
    try:
        held = rows[validation_mask(solution.labels[rows], solution.num_classes, count, seed, solution.cv_groups[rows])]
    except ConfigError:  # too much would have to go for every class to keep a label
        return rows[:0]
    is_enough = len(held) >= _FEWEST_LABELS and len(solution.labels[held].unique(dim=0)) > 1
    return held if is_enough else rows[:0]


def _logits(predictor: Predictor, features: Tensor) -> Tensor:
    return torch.cat([predictor.run(rows).logits for rows in features.split(_ROWS_AT_ONCE)])
