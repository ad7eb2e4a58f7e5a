"""One round: from a feature index and labels to a model, and to all that is reported of that very model."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.active_learning import choose_to_label
from ssl_toolbox.probe.cv_groups import groups_per_class
from ssl_toolbox.probe.estimate import Coverage, CVScorer, Estimate, Interval, Outcome
from ssl_toolbox.probe.feature_index import FeatureIndex
from ssl_toolbox.probe.label_noise import worth_a_look
from ssl_toolbox.probe.learner import Answers, Learner, Options
from ssl_toolbox.probe.linear_model import LinearModel
from ssl_toolbox.probe.ood import Misfit, misfit_of, remoteness
from ssl_toolbox.probe.ood_detector import UNKNOWN, OODDetector
from ssl_toolbox.probe.votes import Annotator, Votes, rank_annotators

_DOUBT_OF_UNKNOWN, _CHUNK_ROWS = 0.5, 1024


class Solution:
    """The model is fitted at once, and whatever describes it when first asked for.

    Args:
        labels: a class for each sample or, for multi-label data, a column of 0 and 1 for each; or else `NO_LABEL`.
        cv_groups: equal for samples that are left out together in cross-validation.
        confirmed: marks the labels that are known to be right.
        votes: those of several annotators, of which `labels` are the majority.

    Attributes:
        rows: the labelled samples.
        parts: a learner for the class or, for multi-label data, one of no or yes for each.
        ood_groups: equal for the samples that must not make each other look in-distribution.
        predictions, confidence: for each sample. A labelled one is cross-validated.
        kinds: a class for each sample: its likely label, or else its prediction; of several, the rarest.
        in_distribution: marks the unlabelled samples that resemble a class.
        wrong, flagged: for each of `rows`, the probability that it is labelled wrongly, and whether to look at it.
        layer_weights, mean_layer_weights: the layers in which samples are compared, and those of the model.
    """

    def __init__(
        self,
        features: Tensor,
        feature_index: FeatureIndex,
        labels: Tensor,
        num_classes: int,
        cv_groups: Tensor,
        confirmed: Tensor,
        options: Options,
        votes: Votes | None = None,
    ) -> None:
        self.feature_index, self.labels, self.num_classes, self.cv_groups = (
            feature_index,
            labels,
            num_classes,
            cv_groups,
        )
        self.multi_label, columns, order = labels.ndim == 2, labels.view(len(labels), -1), feature_index.order
        self.is_labeled = columns[:, 0] != NO_LABEL
        self.rows = rows = order[self.is_labeled[order]]
        self.votes = votes and votes.at(rows)
        count, options = (2, replace(options, balance=0)) if self.multi_label else (num_classes, options)
        self.parts = [
            Learner(feature_index, rows, column, count, cv_groups, confirmed, options, self.votes)
            for column in columns.T
        ]
        chosen = [part.layer_weights for part in self.parts]
        self.layer_weights = max(chosen, key=chosen.count)
        self.mean_layer_weights = tuple(torch.tensor(chosen).double().mean(0).tolist())
        self.layers_used = max(number for number, weight in enumerate(self.mean_layer_weights, 1) if weight)
        self.wrong = 1 - torch.stack([part.posterior.right for part in self.parts]).prod(0).clamp(0, 1)
        self.flagged = worth_a_look(self.wrong)

        kinds = self._kinds(columns[rows] if self.multi_label else self.parts[0].posterior.consensus[0][:, None])
        # Where most classes have but one group, leaving that out would make every sample out-of-distribution.
        several = groups_per_class(kinds, cv_groups[rows], num_classes)[kinds] > 1
        self.ood_groups = cv_groups if several.float().mean() > 0.5 else feature_index.duplicate_of
        self.remoteness = remoteness(feature_index, rows, kinds, self.ood_groups)
        self._near = order[(~self.is_labeled & (self.remoteness <= 1))[order]]
        self.answers = [part.answers(self._near) for part in self.parts]
        predictions, self.confidence = _best(self.answers)
        self.predictions, self.kinds = (
            predictions.view(labels.shape),
            self._kinds(predictions).index_copy(0, rows, kinds),
        )

        widths = feature_index.widths[: self.layers_used]
        self.ood_detector = OODDetector.fitted(features, widths, self.kinds, self.ood_groups, self.remoteness)
        self.unknown_scores = torch.cat([self.ood_detector(chunk) for chunk in features.split(_CHUNK_ROWS)])
        self.in_distribution = ~self.is_labeled & (self.unknown_scores <= UNKNOWN)

    @cached_property
    def model(self) -> LinearModel:
        index, maps = self.feature_index, []
        for part, answers in zip(self.parts, self.answers, strict=True):
            matrices, bias = index.on_directions(part.layer_weights, answers.weight)
            maps.append([each.diff() if self.multi_label else each for each in (*matrices, bias + answers.bias)])
        *matrices, bias = (torch.cat(each, -1) for each in zip(*maps, strict=True))
        offsets = 0 * bias if self.multi_label else self.answers[0].offsets
        centers, heights = [basis.center for basis in index.bases], [basis.height for basis in index.bases]
        return LinearModel(centers, heights, matrices, bias, offsets)

    @property
    def label_weights(self) -> Tensor:
        """What each labelled sample counts for, before the classes are balanced."""
        return torch.stack([part.weights for part in self.parts]).amin(0)

    @property
    def suggested(self) -> Tensor:
        """For each of `rows`, its labels with the likeliest change, and with any other that is more likely than not."""
        right, given, others = (
            torch.stack(each, 1)
            for each in zip(
                *((part.posterior.right, part.labels, part.posterior.suggested) for part in self.parts), strict=True
            )
        )
        changed = (right < 0.5).scatter(1, right.argmin(1, keepdim=True), True)
        return others.where(changed, given).view(self.labels[self.rows].shape)

    @property
    def noise_rate(self) -> float | None:
        """The estimated share of wrong labels. None if too many could not be checked."""
        return None if any(part.posterior.unresolved for part in self.parts) else float(self.wrong.mean())

    @cached_property
    def misfit(self) -> Misfit:
        unknown, groups = ~self.is_labeled & ~self.in_distribution, len(self.cv_groups[self.rows].unique())
        return misfit_of(
            self.remoteness[self.rows], self.remoteness[~self.is_labeled], float(unknown.float().mean()), groups
        )

    @cached_property
    def scorer(self) -> CVScorer | None:
        """None with too few labels to cross-validate."""
        scored = torch.stack([part.scored & part.can_score for part in self.parts]).any(0)
        posteriors = [part.posterior for part in self.parts]
        return CVScorer(posteriors, self.cv_groups[self.rows], scored, self.misfit) if scored.any() else None

    @cached_property
    def estimate(self) -> Estimate | None:
        if not self.scorer:
            return None
        baseline = self._outcome([part.answers(self._near, baseline=True) for part in self.parts])
        effects = {} if self.multi_label else self.parts[0].effects
        return replace(
            self.scorer.estimate(self._outcome(self.answers), baseline, self.num_classes),
            unlabeled=effects.get("unlabeled") if self.in_distribution.any() else None,
            cleaning=effects.get("cleaning"),
        )

    def coverage(self) -> list[Coverage]:
        return self.scorer.coverage(self._outcome(self.answers)) if self.scorer else []

    def annotators(self) -> list[Annotator]:
        truth = self.parts[0].posterior
        return rank_annotators(self.votes, truth.classes, truth.probabilities, self.num_classes) if self.votes else []

    @property
    def hits(self) -> Tensor:
        """Marks the samples whose prediction is their label."""
        return (self.predictions == self.labels).view(len(self.labels), -1).all(1)

    def lead_over(self, hits: Tensor, known: Tensor) -> Interval | None:
        """How much better this model is than another, which got `hits` among the `known` samples out of sample."""
        scorer = self.scorer and self.scorer.among(known[self.rows])
        if not scorer or len(scorer.given[scorer.scored].unique(dim=0)) < 2:
            return None
        return scorer.gain(self.hits[self.rows], hits[self.rows])

    def to_label(self, count: int, passed_over: Tensor | None = None) -> Tensor:
        # How close the two best classes are, once rare ones have had their help.
        pairs = [each.probabilities / each.offsets.exp()[each.classes] for each in self.answers]
        totals = [each.probabilities.sum(1) for each in self.answers]
        leads = torch.stack(
            [(1 - 2 * pair[:, 1] / pair.sum(1)) * total for pair, total in zip(pairs, totals, strict=True)]
        )
        doubt = (1 - leads.prod(0)).clamp_min(1e-3).where(self.in_distribution, _DOUBT_OF_UNKNOWN)
        doubt[self.rows] = 0
        if passed_over is not None:
            doubt[passed_over] = 0
        return choose_to_label(self.feature_index, self.layer_weights, self.rows, doubt, count)

    def _kinds(self, columns: Tensor) -> Tensor:
        counts = self.labels[self.rows].sum(0).clamp_min(1)
        return (columns / counts).argmax(1) if self.multi_label else columns[:, 0]

    def _outcome(self, answers: list[Answers]) -> Outcome:
        predictions, confidence = _best(answers)
        chances = torch.stack([each.probabilities[self.rows, 0] for each in answers], 1)
        return Outcome(predictions[self.rows], chances, confidence[self.in_distribution])


def _best(answers: list[Answers]) -> tuple[Tensor, Tensor]:
    """Each sample's answer to each question, and the probability that all of them are right."""
    classes = torch.stack([each.classes[:, 0] for each in answers], 1)
    return classes, torch.stack([each.probabilities[:, 0] for each in answers]).prod(0)
