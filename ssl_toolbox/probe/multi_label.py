"""Multi-label data: a yes-or-no `Solution` for each label, all on one feature index."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.coverage import Coverage, coverage_of
from ssl_toolbox.probe.cv_groups import cluster_weights
from ssl_toolbox.probe.estimate import CVScorer, Interval, posterior_of_sets
from ssl_toolbox.probe.feature_index import FeatureIndex
from ssl_toolbox.probe.label_noise import LabelPosterior
from ssl_toolbox.probe.linear_model import LinearModel
from ssl_toolbox.probe.ood import unknown_scores
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.probe.solution import Options, Solution
from ssl_toolbox.probe.solved import Solved

_SLOPE_PRECISION, _OFFSET_PRECISION = 8.0, 1.0  # how firmly a label's calibration is held to the usual one
_NEWTON_STEPS = 12


@dataclass(frozen=True)
class SetEstimate:
    """Each sample is scored by the model fitted without it, its near-duplicates and its group. Figures are in percent.

    Attributes:
        accuracy: the share of samples whose labels are all right, allowing for wrong and for hard labels.
        average_precisions: for each label, against the given ones; None with fewer than two samples on either side.
    """

    held_out: int
    accuracy: Interval
    average_precisions: list[float | None]

    @property
    def mean_average_precision(self) -> float:
        known = [value for value in self.average_precisions if value is not None]
        return sum(known) / len(known)


class SetSolution(Solved):
    """`labels` has a column of 0 and 1 for each label, and `NO_LABEL` throughout an unlabelled row.

    Attributes:
        errors: for each of `rows` and each label, the probability that it is wrongly present or absent.
    """

    def __init__(
        self, feature_index: FeatureIndex, labels: Tensor, cv_groups: Tensor, confirmed: Tensor, options: Options
    ) -> None:
        super().__init__(feature_index, labels[:, 0] != NO_LABEL, cv_groups)
        self.labels, self.num_classes, self._cleans = labels, labels.shape[1], options.clean
        self.errors, self.log_odds = torch.empty(len(self.rows), self.num_classes), torch.empty(labels.shape)
        self.scored, chosen, models = [], [], []
        for number, column in enumerate(labels.T):
            part = Solution(feature_index, column.contiguous(), 2, cv_groups, confirmed, options)
            self.errors[:, number] = part.posterior.wrong
            self.log_odds[:, number], model = _calibrated(part)
            self.scored.append(part.can_score)
            chosen.append(part.layer_weights)
            models.append(model)
        self.layer_weights = max(chosen, key=chosen.count)
        self.mean_layer_weights = tuple(torch.tensor(chosen).mean(0).tolist())
        matrices = [torch.cat(layer, 1) for layer in zip(*(model.matrices for model in models), strict=True)]
        self.model = replace(models[0], matrices=matrices, bias=torch.cat([model.bias for model in models]))

    @property
    def wrong(self) -> Tensor:
        return 1 - (1 - self.errors).prod(1)

    @property
    def label_weights(self) -> Tensor:
        duplicate_weights = cluster_weights(self.feature_index.duplicate_of[self.rows])
        return duplicate_weights * (1 - self.wrong) if self._cleans else duplicate_weights

    @property
    def suggested(self) -> Tensor:
        """The given labels with the likeliest change, and with any other that is more likely than not."""
        changed = (self.errors > 0.5).scatter(1, self.errors.argmax(1, keepdim=True), True)
        return self.labels[self.rows] ^ changed

    @cached_property
    def top_predictions(self) -> tuple[Tensor, Tensor]:
        """The likeliest set of each sample, and its probability. A labelled one is cross-validated."""
        return (self.log_odds > 0).long(), self.log_odds.abs().sigmoid().prod(1)

    @property
    def predictions(self) -> Tensor:
        return self.top_predictions[0]

    @cached_property
    def unknown_scores(self) -> Tensor:
        given = self.labels[self.rows]
        rarest = given.div(given.sum(0).clamp_min(1)).argmax(1)  # a class for each, so that all labels are referred to
        best = torch.zeros(len(self.labels))  # having no label is an answer like any other
        return unknown_scores(self.feature_index, self.rows, rarest, self.cv_groups, self.num_classes, best)

    @cached_property
    def estimate(self) -> SetEstimate | None:
        if not any(self.scored):
            return None
        given, (scorer, predicted) = self.labels[self.rows], self._to_score()
        accuracy = scorer.accuracies(*predicted)[0]
        columns = zip(self.log_odds[self.rows].T, given.T, self.scored, strict=True)
        precisions = [_average_precision(scores, present) if scored else None for scores, present, scored in columns]
        return SetEstimate(len(given), accuracy, precisions)

    def coverage(self) -> list[Coverage]:
        scorer, predicted = self._to_score()
        return coverage_of(scorer, *predicted) if any(self.scored) else []

    def lead_over(self, hits: Tensor, known: Tensor) -> Interval | None:
        """How many more whole sets this model gets right than another, which got `hits` among the `known` samples."""
        if not known[self.rows].any():
            return None
        scorer = self._scorer(LabelPosterior.trusting(torch.zeros_like(self.rows)), known[self.rows])
        misses = (self.top_predictions[0] != self.labels).any(1)
        return scorer.gain(misses[self.rows].long(), (~hits)[self.rows].long())

    def _to_score(self) -> tuple[CVScorer, tuple[Tensor, Tensor, Tensor]]:
        given, (predictions, confidence) = self.labels[self.rows], self.top_predictions
        differs = predictions[self.rows] != given
        scorer = self._scorer(posterior_of_sets(self.errors, differs))
        return scorer, (differs.any(1).long(), confidence[self.rows], confidence[self.in_distribution])

    def _scorer(self, posterior: LabelPosterior, scored: Tensor | None = None) -> CVScorer:
        return CVScorer(
            posterior, self.cv_groups[self.rows], torch.ones_like(self.rows).bool() if scored is None else scored
        )

    def _doubt(self) -> Tensor:
        return (2 * (1 - self.top_predictions[1])).clamp_max(1)


def _calibrated(part: Solution) -> tuple[Tensor, LinearModel]:
    """The log-odds of one label for every sample, and the model of them (Platt, 1999).

    The solution weighs yes and no alike, so it needs an offset for how rare the label is.
    """
    ridge, towards_yes = part.ridge, torch.tensor([[-1.0], [1.0]])
    points = part.feature_index.all_points(part.layer_weights).split(CHUNK_ROWS)
    leads = torch.cat([ridge.scores(rows) @ towards_yes for rows in points])[:, 0]
    given, held_out = ridge.cv_scores.labels, ridge.cv_scores.scores
    if part.can_score:
        leads[part.rows] = (held_out[:, 0] - held_out[:, 1]) * (2 * given - 1)
    inputs, present = (
        F.pad(part.sharpness * leads[part.rows, None], (0, 1), value=1),
        part.posterior.chance_of(0 * given + 1),
    )
    usual = torch.tensor([1.0, float(((present.sum() + 1) / (len(present) + 2)).logit()) / 2])
    precision, fitted = torch.tensor([_SLOPE_PRECISION, _OFFSET_PRECISION]), usual.clone()
    for _ in range(_NEWTON_STEPS):
        chances = (inputs @ fitted).sigmoid()
        curvature = inputs.T @ (inputs * (chances * (1 - chances))[:, None]) + precision.diag()
        step = torch.linalg.solve(curvature, inputs.T @ (present - chances) + precision * (usual - fitted))
        fitted += step / step.abs().max().mul(2).clamp_min(1)
    slope, offset = fitted[0].clamp_min(0.05), fitted[1]
    matrices = [slope * matrix @ towards_yes for matrix in part.model.matrices]
    model = replace(part.model, matrices=matrices, bias=slope * part.model.bias @ towards_yes + offset)
    return slope * part.sharpness * leads + offset, model


def _average_precision(scores: Tensor, present: Tensor) -> float:
    ranked = present[scores.argsort(descending=True, stable=True)]
    return 100 * float((ranked.cumsum(0) / torch.arange(1, len(ranked) + 1))[ranked == 1].mean())
