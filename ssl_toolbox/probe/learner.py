"""One question, such as which class a sample has: from its labels to a calibrated model, and to the wrong labels."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.probe.calibration import help_for_rare, log_shares
from ssl_toolbox.probe.cv_groups import cluster_weights, groups_per_class
from ssl_toolbox.probe.estimate import CVScorer, Effect, Interval, effect_of
from ssl_toolbox.probe.feature_index import FeatureIndex, LayerWeights
from ssl_toolbox.probe.label_noise import LabelPosterior, infer_posterior
from ssl_toolbox.probe.logistic import Logistic
from ssl_toolbox.probe.model_selection import PLAIN_PRIORS, SMOOTH_PRIORS, Prior, choose_layer_weights, choose_prior
from ssl_toolbox.probe.noise_model import NoiseModel
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.probe.ridge import Examples, Ridge, balanced
from ssl_toolbox.probe.votes import Votes

_MANY_LABELS = 30  # a class
_MOST_LOGITS = 5_000_000  # of all labels together, for logistic regression


@dataclass(frozen=True)
class Options:
    """`FeatureClassifier`'s arguments of the same names."""

    clean: bool = True
    unlabeled_weight: float = 1.0
    balance: float = 1.0
    usable_layers: int | None = None


class Answers(NamedTuple):
    """A calibrated model of the points, and each sample's two best classes. A labelled one is cross-validated.

    Attributes:
        weight, bias: give the logits that choose a class.
        offsets: are added to those for the `probabilities`, which takes back the help that rare classes got.
    """

    weight: Tensor
    bias: Tensor
    offsets: Tensor
    classes: Tensor
    probabilities: Tensor


class Learner:
    """Fits at once.

    Args:
        rows: the labelled samples. `votes` and the attribute `posterior` have an entry for each.
        labels, cv_groups, confirmed: have an entry for every sample.

    Attributes:
        scored: marks the labels that can be cross-validated. A class with a single group has none left to learn from.
        weights: what each label counts for, before the classes are balanced.
        effects: of "cleaning" and of the "unlabeled" samples, where they were tried.
    """

    def __init__(
        self,
        feature_index: FeatureIndex,
        rows: Tensor,
        labels: Tensor,
        num_classes: int,
        cv_groups: Tensor,
        confirmed: Tensor,
        options: Options,
        votes: Votes | None = None,
    ) -> None:
        self.feature_index, self.rows, self.num_classes, self.options = feature_index, rows, num_classes, options
        self.labels, self._groups, self._confirmed = labels[rows], cv_groups[rows], confirmed[rows]
        self.votes = (votes or Votes.single(self.labels)).or_else(self.labels).without(self._confirmed)
        self.scored = (groups_per_class(self.labels, self._groups, num_classes) > 1)[self.labels]
        self.can_score = len(self.labels[self.scored].unique()) > 1
        self._single = cluster_weights(feature_index.chains[rows])  # a burst counts as one sample
        self._tuning = max(700, 8 * num_classes)  # choices need only a sample of the labels
        self._priors: dict[bool, Prior] = {}
        self._many = len(rows) > _MANY_LABELS * num_classes
        self.layer_weights = self._choose_layer_weights()
        self._points = feature_index.all_points(self.layer_weights).index_select(0, rows)

        smooth, self.weights, self.effects = options.unlabeled_weight > 0, self._single, dict[str, Effect]()
        fit = self._ridge(self._single, smooth)
        self.posterior, noise = self._judged(fit)
        if self.posterior.flagged.any():  # a model that discounts the suspects finds them better
            cleaned = self._ridge(weights := self._single * self.posterior.right, smooth)
            self.posterior, cleaned_noise = self._judged(cleaned)
            if options.clean and self._keeps("cleaning", cleaned, fit):
                fit, noise, self.weights = cleaned, cleaned_noise, weights
        # With labels alone, a few cannot show that the graph hurts.
        tried = smooth and self.can_score and (len(rows) < len(labels) or self._many)
        if tried and not self._keeps("unlabeled", fit, plain := self._ridge(self.weights, False)):
            fit, noise = plain, self._judged(plain)[1]
        self._fit: Ridge | Logistic = fit
        may_pay = self._many and self.can_score and len(rows) * num_classes <= _MOST_LOGITS
        if may_pay and self._gain(logistic := Logistic(fit), fit).low > 0:
            self._fit, (self.posterior, noise) = logistic, self._judged(logistic)
        self._noise = noise

    def answers(self, unlabeled: Tensor, baseline: bool = False) -> Answers:
        """At the class frequencies of the labelled samples and the `unlabeled` rows.

        Args:
            baseline: those of a model that learns from the labels alone, without cleaning.
        """
        fit, noise, points = self._fit, self._noise, self.feature_index.all_points(self.layer_weights)
        if baseline:
            fit = self._ridge(self._single, False)
            fit = Logistic(fit) if isinstance(self._fit, Logistic) else fit
            noise = self._judged(fit)[1]
        weight, bias, sample = noise.sharpness * fit.weight, noise.sharpness * fit.bias, unlabeled[:CHUNK_ROWS]
        sizes = noise.shares * len(self.rows) * (len(sample) + 1) / (len(unlabeled) + 1)
        shares = log_shares(points[sample] @ weight + bias + noise.offsets, sizes)
        offsets = -self.options.balance * help_for_rare(shares)
        shift = noise.offsets + shares - offsets
        classes, probabilities = torch.empty(len(points), 2, dtype=torch.long), torch.empty(len(points), 2)
        for rows in torch.arange(len(points)).split(CHUNK_ROWS):
            logits = torch.addmm(bias + shift, points[rows], weight)
            classes[rows] = best = logits.topk(2).indices
            probabilities[rows] = (logits + offsets).softmax(1).gather(1, best)
        best = fit.cv_scores.best(noise.sharpness, shift, 2)
        classes[self.rows] = fit.cv_scores.classes.gather(1, best)
        probabilities[self.rows] = fit.cv_scores.logits(noise.sharpness, shift + offsets).softmax(1).gather(1, best)
        return Answers(weight, bias + shift, offsets, classes, probabilities)

    def evidence_on(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """For some labelled samples and every class: its cross-validated logit, and the chance of the label."""
        listed, noise = self._fit.cv_scores.at(positions), self._noise
        scores, chances = (
            each[:, -1:].repeat(1, self.num_classes).scatter(1, listed.classes, each)
            for each in (listed.scores, noise.chances[positions])
        )
        return noise.sharpness * scores + noise.offsets + noise.shares.log(), chances

    def _choose_layer_weights(self) -> LayerWeights:
        def fit(layer_weights: LayerWeights) -> Ridge:
            points = self.feature_index.points(layer_weights, self.rows[: self._tuning])
            return Ridge(
                self._examples(points, self._single), self._variances(SMOOTH_PRIORS[self._many], layer_weights)
            )

        usable = self.feature_index.candidates(self.options.usable_layers)
        return choose_layer_weights(usable, fit) if self.can_score else usable[0]

    def _ridge(self, weights: Tensor, smooth: bool) -> Ridge:
        def variances(prior: Prior) -> Tensor:
            return self._variances(prior, self.layer_weights)

        if smooth not in self._priors:
            sample = self._examples(self._points[: self._tuning], weights)
            self._priors[smooth] = choose_prior(SMOOTH_PRIORS if smooth else PLAIN_PRIORS, sample, variances)
        return Ridge(self._examples(self._points, weights), variances(self._priors[smooth]))

    def _examples(self, points: Tensor, weights: Tensor) -> Examples:
        """The first of the labelled samples, as many as there are `points`."""
        labels, groups = self.labels[: len(points)], self._groups[: len(points)]
        return Examples(points, labels, balanced(labels, weights[: len(points)]), groups, self.num_classes)

    def _variances(self, prior: Prior, layer_weights: LayerWeights) -> Tensor:
        return prior.variances(self.feature_index.graph_priors[layer_weights].smoothness, self.options.unlabeled_weight)

    def _judged(self, fit: Ridge | Logistic) -> tuple[LabelPosterior, NoiseModel]:
        return infer_posterior(fit.examples, fit.cv_scores, self.votes, self._single * self.scored, self._confirmed)

    def _keeps(self, name: str, fit: Ridge, without: Ridge) -> bool:
        """An ingredient stays unless it clearly hurts."""
        gain = self._gain(fit, without)
        self.effects[name] = effect_of(gain, used=gain.high >= 0)
        return self.effects[name].used

    def _gain(self, fit: Ridge | Logistic, other: Ridge) -> Interval:
        hits = (each.cv_scores.predictions == self.labels for each in (fit, other))
        return CVScorer([LabelPosterior.trusting(self.labels)], self._groups, self.scored).gain(*hits)
