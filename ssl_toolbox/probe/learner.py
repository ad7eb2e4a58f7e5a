"""One question, such as which class a sample has: from its labels to a calibrated model, and to the wrong labels."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.calibration import help_for_rare, log_shares
from ssl_toolbox.probe.cv_groups import cluster_weights, groups_per_class
from ssl_toolbox.probe.estimate import CVScorer, Effect, Interval, effect_of
from ssl_toolbox.probe.feature_index import FeatureIndex, LayerWeights
from ssl_toolbox.probe.label_noise import LabelPosterior, infer_posterior
from ssl_toolbox.probe.logistic import Logistic
from ssl_toolbox.probe.noise_model import NoiseModel
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.probe.ridge import Examples, Ridge, balanced
from ssl_toolbox.probe.self_training import SelfTrained
from ssl_toolbox.probe.votes import Votes

_MANY_LABELS, _POOL_ROWS = 30, 4096  # a class; unlabelled samples for self-training
_MOST_LOGITS = 5_000_000  # of all labels together, for logistic regression
_MARGIN, _STRICTER = 2.0, 0.05
Fit = Ridge | Logistic | SelfTrained


@dataclass(frozen=True)
class Problem:
    """Each tensor has a row for every sample. The last five fields are `FeatureClassifier`'s arguments.

    Attributes:
        labels: a class or, for multi-label data, a column of 0 and 1 for each; or else `NO_LABEL`.
        cv_groups: equal for samples that are left out together in cross-validation.
        votes: those of several annotators, of which `labels` are the majority.
    """

    feature_index: FeatureIndex
    labels: Tensor
    num_classes: int
    cv_groups: Tensor
    confirmed: Tensor
    votes: Votes | None
    clean: bool
    unlabeled_weight: float
    balance: float
    usable_layers: int | None
    layer_weights: LayerWeights | None = None

    @property
    def rows(self) -> Tensor:
        """The labelled samples, in a fixed random order."""
        order = self.feature_index.order
        return order[self.labels.view(len(order), -1)[order, 0] != NO_LABEL]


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

    @property
    def leads(self) -> Tensor:
        """Of each best class over the next, once rare ones have had their help."""
        helped = self.probabilities / self.offsets.exp()[self.classes]
        return -helped.diff()[:, 0] / helped.sum(1) * self.probabilities.sum(1)


class Learner:
    """Fits at once. Its attributes have an entry for each of the problem's `rows`.

    Attributes:
        scored: marks the labels that can be cross-validated. A class with a single group has none left to learn from.
        weights: what each label counts for, before the classes are balanced.
        best_scores: for every sample, near 1 if it is typical of a class.
        effects: of "cleaning" and of the "unlabeled" samples, where they were tried.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, index, rows, count = problem, problem.feature_index, problem.rows, problem.num_classes
        self._rows, self.labels, self._groups = rows, problem.labels[rows], problem.cv_groups[rows]
        votes = problem.votes.or_else(problem.labels) if problem.votes else Votes.single(problem.labels)
        self.votes = votes.without(problem.confirmed).at(rows)
        self.scored = (groups_per_class(self.labels, self._groups, count) > 1)[self.labels]
        self.scored &= len(self.labels[self.scored].unique()) > 1
        self.weights = self._single = cluster_weights(index.chains[rows])  # a burst counts as one sample
        self._many, self.effects = len(rows) > _MANY_LABELS * count, dict[str, Effect]()
        usable, can_score = index.candidates(problem.usable_layers, problem.layer_weights), bool(self.scored.any())
        self.layer_weights = min(usable, key=self._cost) if can_score and usable[1:] else usable[0]
        self._points = index.all_points(self.layer_weights).index_select(0, rows)

        fit = self._ridge(self._single)
        self.posterior, noise = self._judged(fit)
        if self.posterior.flagged.any():  # a model that discounts the suspects finds them better
            cleaned = self._ridge(weights := self._single * self.posterior.right)
            self.posterior, cleaned_noise = self._judged(cleaned)
            if self.posterior.confusions:  # whose labels are kept after all
                cleaned = self._ridge(weights := self._single * self.posterior.right)
                cleaned_noise = self._judged(cleaned)[1]
            if problem.clean and self._keeps("cleaning", cleaned, fit):
                fit, noise, self.weights = cleaned, cleaned_noise, weights
        # With labels alone, a few cannot show that the graph hurts.
        tried = problem.unlabeled_weight and can_score and (len(rows) < len(problem.labels) or self._many)
        if tried and not self._keeps("unlabeled", fit, plain := self._ridge(self.weights, False)):
            fit, noise = plain, self._judged(plain)[1]
        chunks = index.all_points(self.layer_weights).split(CHUNK_ROWS)
        self.best_scores = torch.cat([torch.addmm(fit.bias, chunk, fit.weight).amax(1) for chunk in chunks])
        self.best_scores[rows] = fit.cv_scores.scores.amax(1)
        self._fit: Fit = fit
        may_pay = self._many and can_score and len(rows) * count <= _MOST_LOGITS
        if may_pay and sum(self._gain(logistic := Logistic(fit), fit)[:2]) > 0:  # it leads by a standard error
            self._fit, noise = logistic, self._judged(logistic)[1]  # it has fitted some noise, so it finds less
        self._noise = noise

    def self_train(self, unlabeled: Tensor) -> None:
        """On these rows, if they outnumber both the few labels and the axes, and unless that clearly hurts."""
        fit, noise, index, pool = self._fit, self._noise, self._problem.feature_index, unlabeled[:_POOL_ROWS]
        effect, pays = self.effects.get("unlabeled"), len(pool) > max(self._points.shape) and not self._many
        if not (pays and isinstance(fit, Ridge) and effect and effect.used):
            return
        points, offsets = (
            index.all_points(self.layer_weights)[pool],
            noise.offsets + self._shares(fit, noise, unlabeled),
        )
        trained = SelfTrained(fit, self.weights, points, cluster_weights(index.chains[pool]), noise.sharpness, offsets)
        if self._gain(trained, fit).high >= 0:
            self._fit, self._noise = trained, self._judged(trained)[1]
            self.effects["unlabeled"] = effect_of(self._gain(trained, self._ridge(self.weights, False)), used=True)

    def answers(self, unlabeled: Tensor, baseline: bool = False) -> Answers:
        """At the class shares of the labelled and `unlabeled` rows. The `baseline` has no graph and no cleaning."""
        fit, noise, points = self._fit, self._noise, self._problem.feature_index.all_points(self.layer_weights)
        if baseline:
            fit = self._ridge(self._single, False)
            fit = Logistic(fit) if isinstance(self._fit, Logistic) else fit
            noise = self._judged(fit)[1]
        weight, bias = noise.sharpness * fit.weight, noise.sharpness * fit.bias
        shares = self._shares(fit, noise, unlabeled)
        offsets = -self._problem.balance * help_for_rare(shares)
        shift = noise.offsets + shares - offsets
        classes, probabilities = torch.empty(len(points), 2, dtype=torch.long), torch.empty(len(points), 2)
        for rows in torch.arange(len(points)).split(CHUNK_ROWS):
            logits = torch.addmm(bias + shift, points[rows], weight)
            classes[rows] = best = logits.topk(2).indices
            probabilities[rows] = (logits + offsets).softmax(1).gather(1, best)
        best = fit.cv_scores.best(noise.sharpness, shift, 2)
        classes[self._rows] = fit.cv_scores.classes.gather(1, best)
        probabilities[self._rows] = fit.cv_scores.logits(noise.sharpness, shift + offsets).softmax(1).gather(1, best)
        return Answers(weight, bias + shift, offsets, classes, probabilities)

    def evidence_on(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """For some labelled samples and every class: its cross-validated logit, and the chance of the label."""
        listed, noise = self._fit.cv_scores.at(positions), self._noise
        scores, chances = (
            each[:, -1:].repeat(1, len(noise.shares)).scatter(1, listed.classes, each)
            for each in (listed.scores, noise.chances[positions])
        )
        return noise.sharpness * scores + noise.offsets + noise.shares.log(), chances

    def _shares(self, fit: Fit, noise: NoiseModel, unlabeled: Tensor) -> Tensor:
        """The logarithms of the classes' shares, among the labelled and `unlabeled` rows."""
        sample = self._problem.feature_index.all_points(self.layer_weights)[unlabeled[:CHUNK_ROWS]]
        sizes = noise.shares * len(self._rows) * (len(sample) + 1) / (len(unlabeled) + 1)
        return log_shares(noise.sharpness * (sample @ fit.weight + fit.bias) + noise.offsets, sizes)

    def _cost(self, layer_weights: LayerWeights) -> float:
        """On a sample of the labels. Shallower layers must win by a margin, which more labels outgrow."""
        index, sample = self._problem.feature_index, self._rows[: max(700, 8 * self._problem.num_classes)]
        examples = self._examples(index.points(layer_weights, sample), self._single)
        shallowness = sum(weight * steps for steps, weight in enumerate(layer_weights[::-1])) * 4 / len(layer_weights)
        return Ridge(examples, self._variances(layer_weights)).surprise + _MARGIN * shallowness

    def _ridge(self, weights: Tensor, smooth: bool = True) -> Ridge:
        """Under the usual prior or, if the features are mostly noise and that clearly wins, a much stricter one."""
        examples, variances = self._examples(self._points, weights), self._variances(self.layer_weights, smooth)
        usual, strict = Ridge(examples, variances), Ridge(examples, _STRICTER * variances)
        return strict if strict.surprise + 2 * _MARGIN < usual.surprise else usual

    def _variances(self, layer_weights: LayerWeights, smooth: bool = True) -> Tensor:
        # A small graph of labelled samples alone parts those far better than it does new ones.
        trust = 1.0 if self._many else 1 - 0.9 * (len(self._rows) / len(self._problem.labels)) ** 2
        prior = self._problem.feature_index.graph_priors[layer_weights]
        return prior.variances(smooth * trust * self._problem.unlabeled_weight, self._many)

    def _examples(self, points: Tensor, weights: Tensor) -> Examples:
        """The first of the labelled samples, as many as there are `points`."""
        labels, groups = self.labels[: len(points)], self._groups[: len(points)]
        return Examples(points, labels, balanced(labels, weights[: len(points)]), groups, self._problem.num_classes)

    def _judged(self, fit: Fit) -> tuple[LabelPosterior, NoiseModel]:
        confirmed = self._problem.confirmed[self._rows]
        return infer_posterior(fit.examples, fit.cv_scores, self.votes, self._single * self.scored, confirmed)

    def _keeps(self, name: str, fit: Fit, without: Ridge) -> bool:
        """An ingredient stays unless it clearly hurts."""
        gain = self._gain(fit, without)
        self.effects[name] = effect_of(gain, used=gain.high >= 0)
        return self.effects[name].used

    def _gain(self, fit: Fit, other: Ridge) -> Interval:
        hits = (each.cv_scores.predictions == self.labels for each in (fit, other))
        return CVScorer([LabelPosterior.trusting(self.labels)], self._groups, self.scored).gain(*hits)
