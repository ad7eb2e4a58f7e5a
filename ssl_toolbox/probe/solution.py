"""One round: from a feature index and labels to a model, and to all that is reported of that very model."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.calibration import fit_sharpness, listed_probabilities
from ssl_toolbox.probe.coverage import Coverage, coverage_of
from ssl_toolbox.probe.cv_groups import cluster_weights, groups_per_class
from ssl_toolbox.probe.estimate import CVScorer, Estimate, Interval, effect_of
from ssl_toolbox.probe.feature_index import FeatureIndex, LayerWeights
from ssl_toolbox.probe.label_noise import LabelPosterior, beats_chance, infer_posterior
from ssl_toolbox.probe.linear_model import LinearModel
from ssl_toolbox.probe.model_selection import PLAIN_PRIORS, SMOOTH_PRIORS, Prior, choose_layer_weights, choose_prior
from ssl_toolbox.probe.ood import unknown_scores
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.probe.ridge import Examples, Ridge, balanced
from ssl_toolbox.probe.solved import Solved
from ssl_toolbox.probe.votes import Annotator, Votes, rank_annotators

_FEW_LABELS = 100
_TOLERATED_LOSS = 1.5  # points


@dataclass(frozen=True)
class Options:
    """`FeatureClassifier`'s arguments of the same names, and how many of the layers the model may use."""

    clean: bool = True
    unlabeled_weight: float = 1.0
    balance: float = 1.0
    usable_layers: int | None = None


class Solution(Solved):
    """The model is fitted at once, and whatever describes it when first asked for.

    Args:
        labels: a class for each sample, or `NO_LABEL`.
        cv_groups: equal for samples that are left out together in cross-validation.
        confirmed: marks the labels that are known to be right.
        votes: those of several annotators, of which `labels` are the majority.

    Attributes:
        posterior, votes: with a row for each of `rows`.
        all_votes: also those on confirmed labels, which score the annotators but no longer decide anything.
        cleans, smooths: whether the model discounts doubtful labels, and whether it follows the graph.
    """

    def __init__(
        self,
        feature_index: FeatureIndex,
        labels: Tensor,
        num_classes: int,
        cv_groups: Tensor,
        confirmed: Tensor,
        options: Options,
        votes: Votes | None = None,
    ) -> None:
        super().__init__(feature_index, labels != NO_LABEL, cv_groups)
        self.labels, self.num_classes, self.options, rows = labels, num_classes, options, self.rows
        self.all_votes = Votes.single(labels[rows]) if votes is None else votes.at(rows)
        self.votes = self.all_votes.without(confirmed[rows]).or_else(labels[rows])
        self._duplicate_weights = cluster_weights(feature_index.duplicate_of[rows])
        # Choices and the noise model need only a sample of the labels.
        self._tuning, self._evidence = max(700, 8 * num_classes), max(2000, 30 * num_classes)
        if votes is not None:
            self._evidence *= 10  # each annotator shows in only a few of them
        # A class with a single group has no examples left once that is left out.
        self._scored = (groups_per_class(labels[rows], cv_groups[rows], num_classes) > 1)[labels[rows]]
        self._priors: dict[tuple[bool, bool], Prior] = {}
        self._fits: dict[tuple[bool, bool], Ridge] = {}

        self.layer_weights = self.mean_layer_weights = self._choose_layer_weights()
        self._points = feature_index.all_points(self.layer_weights).index_select(0, rows)
        self.smooths = options.unlabeled_weight > 0
        self.posterior = self._infer_posterior(confirmed[rows])
        self._scorer = CVScorer(self.posterior, cv_groups[rows], self._scored)
        self.cleans = options.clean and bool(self.posterior.flagged.any())
        self._gains: dict[str, Interval] = {}
        if self.can_score:
            self._drop_what_hurts()
        self.ridge = self._variant(self.cleans, self.smooths)
        self.sharpness = self._sharpness(self.ridge)

    @cached_property
    def model(self) -> LinearModel:
        matrices, offset = self.feature_index.on_directions(self.layer_weights, self.sharpness * self.ridge.weight)
        bases, bias = self.feature_index.bases, offset + self.sharpness * self.ridge.bias
        return LinearModel([basis.center for basis in bases], [basis.height for basis in bases], matrices, bias)

    @property
    def wrong(self) -> Tensor:
        return self.posterior.wrong

    @property
    def suggested(self) -> Tensor:
        return self.posterior.suggested

    @property
    def label_weights(self) -> Tensor:
        """What each labelled sample counts for, before the classes are balanced."""
        return self._weights(self.cleans)

    @cached_property
    def top_predictions(self) -> tuple[Tensor, Tensor]:
        """The two likeliest classes of each sample, and their probabilities. A labelled one is cross-validated."""
        return self._top_predictions(self.ridge, self.sharpness)

    @property
    def predictions(self) -> Tensor:
        return self.top_predictions[0][:, 0]

    @cached_property
    def unknown_scores(self) -> Tensor:
        labels = self.labels[self.rows]
        return unknown_scores(
            self.feature_index, self.rows, labels, self.cv_groups, self.num_classes, self.best_scores()
        )

    def best_scores(self) -> Tensor:
        """Each sample's highest score, near 1 if it is typical of a class. A labelled one is cross-validated."""
        points = self.feature_index.all_points(self.layer_weights).split(CHUNK_ROWS)
        best = torch.cat([self.ridge.scores(part).amax(1) for part in points])
        return best.index_copy_(0, self.rows, self.ridge.cv_scores.scores[:, :-1].amax(1))

    @cached_property
    def estimate(self) -> Estimate | None:
        """None with too few labels to cross-validate."""
        if not self.can_score:
            return None
        scorer, count, baseline = self._scorer, self.num_classes, self._variant(clean=False, smooth=False)
        predictions = self.ridge.cv_scores.predictions
        used = {"cleaning": self.cleans, "unlabeled": self.smooths}
        effects = {name: effect_of(gain, used[name]) for name, gain in self._gains.items()}
        accuracy, balanced_accuracy = self._accuracies(*self.top_predictions)
        baseline_accuracy, baseline_balanced = self._accuracies(
            *self._top_predictions(baseline, self._sharpness(baseline))
        )
        cells = scorer.given * count + predictions[self._scored]
        return Estimate(
            folds=len(scorer.cv_groups.unique()),
            held_out=len(scorer.given),
            accuracy=accuracy,
            balanced_accuracy=balanced_accuracy,
            agreement=scorer.agreement(predictions),
            baseline_accuracy=baseline_accuracy,
            baseline_balanced_accuracy=baseline_balanced,
            unlabeled=effects.get("unlabeled") if self.in_distribution.any() else None,
            cleaning=effects.get("cleaning"),
            confusion=cells.bincount(minlength=count**2).view(count, -1),
        )

    def coverage(self) -> list[Coverage]:
        return coverage_of(self._scorer, *self._to_score(*self.top_predictions)) if self.can_score else []

    def annotators(self) -> list[Annotator]:
        return rank_annotators(self.all_votes, self.posterior.classes, self.posterior.probabilities, self.num_classes)

    def lead_over(self, predictions: Tensor) -> Interval | None:
        """How much better this model is than another, which predicted a class for each sample without its label."""
        scored = self._scored & (predictions[self.rows] != NO_LABEL)
        if len(self.labels[self.rows[scored]].unique()) < 2:
            return None
        scorer = CVScorer(self.posterior, self.cv_groups[self.rows], scored)
        return scorer.gain(self.ridge.cv_scores.predictions, predictions[self.rows])

    @cached_property
    def can_score(self) -> bool:
        return len(self.labels[self.rows[self._scored]].unique()) > 1

    def _doubt(self) -> Tensor:
        probabilities = self.top_predictions[1]
        return 1 - probabilities[:, 0] + probabilities[:, 1]  # how close the two likeliest classes are

    def _choose_layer_weights(self) -> LayerWeights:
        def fit(layer_weights: LayerWeights) -> Ridge:
            points = self.feature_index.points(layer_weights, self.rows[: self._tuning])
            return Ridge(self._examples(points, self._duplicate_weights), self._variances(prior, layer_weights))

        many_labels = len(self.rows) > 30 * self.num_classes
        prior = SMOOTH_PRIORS[1 if many_labels else 0]
        usable = self.feature_index.candidates(self.options.usable_layers)
        return choose_layer_weights(usable, fit) if self.can_score else usable[0]

    def _infer_posterior(self, confirmed: Tensor) -> LabelPosterior:
        """Twice, as a model that discounts the suspects finds them better."""

        def posterior_under(ridge: Ridge) -> LabelPosterior:
            return infer_posterior(
                ridge.examples, ridge.cv_scores, self.votes, self._duplicate_weights, confirmed, self._evidence
            )

        posterior = posterior_under(self._variant(clean=False, smooth=self.smooths))
        if not posterior.flagged.any():
            return posterior
        return posterior_under(self._fit(self._duplicate_weights * posterior.right, clean=True, smooth=self.smooths))

    def _drop_what_hurts(self) -> None:
        if self.cleans:
            self._gains["cleaning"] = gain = self._gain_over(clean=False, smooth=self.smooths)
            self.cleans = gain.high >= 0
        # With labels alone, a few cannot show that the graph hurts, and with very many it hardly matters.
        if self.smooths and (len(self.rows) < len(self.labels) or _FEW_LABELS < len(self.rows) <= self._evidence):
            self._gains["unlabeled"] = gain = self._gain_over(clean=self.cleans, smooth=False)
            # A few labels must show a clear loss, since that is when the graph matters most.
            self.smooths = gain.high >= 0 and (gain.value > -_TOLERATED_LOSS or len(self.rows) <= _FEW_LABELS)

    def _variant(self, clean: bool, smooth: bool) -> Ridge:
        if (clean, smooth) not in self._fits:
            self._fits[clean, smooth] = self._fit(self._weights(clean), clean, smooth)
        return self._fits[clean, smooth]

    def _weights(self, clean: bool) -> Tensor:
        return self._duplicate_weights * self.posterior.right if clean else self._duplicate_weights

    def _fit(self, weights: Tensor, clean: bool, smooth: bool) -> Ridge:
        if (clean, smooth) not in self._priors:
            sample = self._examples(self._points[: self._tuning], weights)
            priors = SMOOTH_PRIORS if smooth else PLAIN_PRIORS
            self._priors[clean, smooth] = choose_prior(
                priors, sample, lambda each: self._variances(each, self.layer_weights)
            )
        return Ridge(
            self._examples(self._points, weights), self._variances(self._priors[clean, smooth], self.layer_weights)
        )

    def _examples(self, points: Tensor, weights: Tensor) -> Examples:
        """The first of the labelled samples, as many as there are `points`."""
        rows = self.rows[: len(points)]
        weights = balanced(self.labels[rows], weights[: len(rows)], self.options.balance)
        return Examples(points, self.labels[rows], weights, self.cv_groups[rows], self.num_classes)

    def _variances(self, prior: Prior, layer_weights: LayerWeights) -> Tensor:
        return prior.variances(self.feature_index.graph_priors[layer_weights].smoothness, self.options.unlabeled_weight)

    def _gain_over(self, clean: bool, smooth: bool) -> Interval:
        own, other = self._variant(self.cleans, self.smooths), self._variant(clean, smooth)
        return self._scorer.gain(own.cv_scores.predictions, other.cv_scores.predictions)

    def _sharpness(self, ridge: Ridge) -> float:
        sample, noise = self._scored.nonzero()[: self._evidence, 0], self.posterior.noise
        held_out = ridge.cv_scores.at(sample)
        chances = torch.eye(held_out.classes.shape[1])[:1]
        if noise:
            chances = noise.chances(held_out.classes, self.votes.at(sample))
        return fit_sharpness(held_out, chances, self.num_classes)

    def _top_predictions(self, ridge: Ridge, sharpness: float) -> tuple[Tensor, Tensor]:
        classes, probabilities = torch.empty(len(self.labels), 2, dtype=torch.long), torch.empty(len(self.labels), 2)
        for rows in (self.labels == NO_LABEL).nonzero()[:, 0].split(CHUNK_ROWS):
            logits = sharpness * ridge.scores(self.feature_index.all_points(self.layer_weights)[rows])
            probabilities[rows], classes[rows] = logits.softmax(1).topk(2)
        best = listed_probabilities(sharpness * ridge.cv_scores.scores.T, self.num_classes).T.topk(2)
        probabilities[self.rows], classes[self.rows] = best.values, ridge.cv_scores.classes.gather(1, best.indices)
        return classes, probabilities

    def _accuracies(self, classes: Tensor, probabilities: Tensor) -> tuple[Interval, Interval]:
        return self._scorer.accuracies(*self._to_score(classes, probabilities))

    def _to_score(self, classes: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        predictions, confidence, given = classes[self.rows, 0], probabilities[:, 0], self.labels[self.rows]
        # Confidence starts from its usual level, which says nothing until the labels show that the features serve.
        trusted = beats_chance(given[self._scored], (predictions == given)[self._scored])
        return predictions, confidence[self.rows], confidence[self.in_distribution & trusted]
