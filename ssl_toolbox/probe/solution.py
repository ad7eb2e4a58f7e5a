"""One round: from a feature index and labels to a model, and to all that is reported of that very model."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.active_learning import choose_to_label
from ssl_toolbox.probe.cv_groups import groups_per_class
from ssl_toolbox.probe.estimate import Coverage, CVScorer, Estimate, Interval, Outcome
from ssl_toolbox.probe.label_noise import worth_a_look
from ssl_toolbox.probe.learner import Answers, Learner, Problem
from ssl_toolbox.probe.linear_model import LinearModel
from ssl_toolbox.probe.ood import Misfit, misfit_of, remoteness
from ssl_toolbox.probe.ood_detector import UNKNOWN, OODDetector
from ssl_toolbox.probe.votes import Annotator, rank_annotators

_DOUBT_OF_UNKNOWN, _CHUNK_ROWS = 0.5, 1024


class Solution:
    """The model is fitted at once, and whatever describes it when first asked for.

    Attributes:
        rows: the labelled samples.
        parts: a learner for the class or, for multi-label data, one of no or yes for each.
        ood_groups: equal for the samples that must not make each other look in-distribution.
        predictions, confidence: for each sample. A labelled one is cross-validated.
        hits: marks the samples whose prediction is their label.
        kinds: a class for each sample: its likely label, or else its prediction; of several, the rarest.
        in_distribution: marks the unlabelled samples that resemble a class.
        wrong, flagged: for each of `rows`, the probability that it is labelled wrongly, and whether to look at it.
        layer_weights, mean_layer_weights: the layers in which samples are compared, and those of the model.
    """

    def __init__(self, features: Tensor, problem: Problem) -> None:
        feature_index, labels, cv_groups, rows = problem.feature_index, problem.labels, problem.cv_groups, problem.rows
        self.feature_index, self.labels, self.cv_groups, self.rows = feature_index, labels, cv_groups, rows
        self.num_classes, self._problem, self.multi_label = problem.num_classes, problem, labels.ndim == 2
        self.is_labeled, order = torch.isin(torch.arange(len(labels)), rows), feature_index.order
        questions = (replace(problem, labels=each.contiguous(), num_classes=2, balance=0) for each in labels.t())
        self.parts = list(map(Learner, questions if self.multi_label else [problem]))
        chosen = [part.layer_weights for part in self.parts]
        self.layer_weights = max(chosen, key=chosen.count)
        self.mean_layer_weights = tuple(torch.tensor(chosen).double().mean(0).tolist())
        self.layers_used = max(number for number, weight in enumerate(self.mean_layer_weights, 1) if weight)
        self.wrong = 1 - torch.stack([part.posterior.right for part in self.parts]).prod(0).clamp(0, 1)
        self.flagged = worth_a_look(self.wrong)

        kinds = self._kinds(labels[rows] if self.multi_label else self.parts[0].posterior.consensus[0][:, None])
        # Leaving out the only group of a class would make all that class out-of-distribution.
        only = cv_groups[rows][(groups_per_class(kinds, cv_groups[rows], self.num_classes) == 1)[kinds]]
        self.ood_groups = feature_index.duplicate_of.where(torch.isin(cv_groups, only), cv_groups)
        best = self.parts[0].best_scores * (not self.multi_label)  # there, having no label is an answer like any other
        self.remoteness = remoteness(feature_index, rows, kinds, self.ood_groups, best)
        self._near = order[(~self.is_labeled & (self.remoteness <= 1))[order]]
        if not self.multi_label:
            self.parts[0].self_train(self._near)
        self.answers = [part.answers(self._near) for part in self.parts]
        predictions, self.confidence = _best(self.answers)
        self.predictions = predictions.view(labels.shape)
        self.kinds = self._kinds(predictions).index_copy(0, rows, kinds)
        self.hits = (self.predictions == labels).view(len(labels), -1).all(1)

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
        right = torch.stack([part.posterior.right for part in self.parts], 1)
        changed = (right < 0.5).scatter(1, right.argmin(1, keepdim=True), True)
        return self.labels[self.rows] ^ changed if self.multi_label else self.parts[0].posterior.suggested

    @property
    def noise_rate(self) -> float | None:
        """The estimated share of wrong labels. None if too many could not be checked."""
        parts = [part for part in self.parts if not self.multi_label or part.labels.sum() > 2]  # others are too rare
        return None if not parts or any(part.posterior.unresolved for part in parts) else float(self.wrong.mean())

    @cached_property
    def misfit(self) -> Misfit:
        unknown, groups = ~self.is_labeled & ~self.in_distribution, len(self.cv_groups[self.rows].unique())
        return misfit_of(self.remoteness[self.rows], self.remoteness[~self.is_labeled], int(unknown.sum()), groups)

    @cached_property
    def scorer(self) -> CVScorer | None:
        """None with too few labels to cross-validate."""
        scored = torch.stack([part.scored for part in self.parts]).any(0)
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
        truth, votes = self.parts[0].posterior, self._problem.votes and self._problem.votes.at(self.rows)
        return rank_annotators(votes, truth.classes, truth.probabilities, self.num_classes) if votes else []

    def lead_over(self, hits: Tensor, known: Tensor) -> Interval | None:
        """How much better this model is than another, which got `hits` among the `known` samples out of sample."""
        scorer = self.scorer and self.scorer.among(known[self.rows])
        if not scorer or len(scorer.given[scorer.scored].unique(dim=0)) < 2:
            return None
        return scorer.gain(self.hits[self.rows], hits[self.rows])

    def without(self, features: Tensor, rows: Tensor) -> "Solution":
        """The solution of the same `features`, had these samples no label."""
        problem, hidden = self._problem, torch.isin(torch.arange(len(self.labels)), rows)
        labels, votes = self.labels.index_fill(0, rows, NO_LABEL), problem.votes and problem.votes.without(hidden)
        return Solution(features, replace(problem, labels=labels, votes=votes, confirmed=problem.confirmed & ~hidden))

    def cross_validated_logits(self, rows: Tensor) -> Tensor:
        """What `model` would give for these labelled samples, had it not learnt from their groups."""
        positions = torch.zeros_like(self.cv_groups).index_copy(0, self.rows, torch.arange(len(self.rows)))[rows]
        pairs = zip(self.parts, self.answers, strict=True)
        logits = [part.evidence_on(positions)[0] - answers.offsets for part, answers in pairs]
        return torch.cat([each.diff() for each in logits], 1) if self.multi_label else logits[0]

    def to_label(self, count: int, passed_over: Tensor | None = None) -> Tensor:
        leads = torch.stack([each.leads for each in self.answers]).prod(0)
        doubt = (1 - leads).clamp_min(1e-3).where(self.in_distribution, _DOUBT_OF_UNKNOWN)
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
