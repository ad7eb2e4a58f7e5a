"""The classifier behind `fit`, as a scikit-learn estimator."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.config.arguments import check_arguments
from ssl_toolbox.core.config.bounds import NonNegative, NonNegativeInt, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.probe.arrays import (
    InputError,
    as_features,
    as_labels,
    as_marks,
    as_multi_hot,
    as_thumbnails,
    as_votes,
    check_finite,
    checksum,
    group_numbers,
    is_multi_hot,
    numbered,
    one_for_each,
)
from ssl_toolbox.probe.duplicates import join_groups
from ssl_toolbox.probe.estimate import Estimate
from ssl_toolbox.probe.feature_index import FeatureIndex, width_for
from ssl_toolbox.probe.graph_prior import HOPS, NEIGHBORS
from ssl_toolbox.probe.learner import Problem
from ssl_toolbox.probe.notices import notices_of
from ssl_toolbox.probe.numerics import plain_torch
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.probe.votes import Annotator


class SuspectLabel(NamedTuple):
    """`score` is the probability that the given label is wrong."""

    row: int
    given_label: Any
    suggested_label: Any
    score: float


class FeatureClassifier(ClassifierMixin, BaseEstimator):
    """Learns from embeddings whose labels are few, wrong, or both. A label of -1, None, NaN or "" means none.

    What does not depend on labels is kept, so fitting the same `X` again with new answers takes a moment.

    Args:
        widths: if `X` holds several layers of a backbone side by side, the columns of each, shallowest first.
        clean: weigh each label by the probability that it is right.
        unlabeled_weight: how far to trust the clusters of all samples, labelled or not; 0 learns from labels alone.
        balance: 1 lets `predict` help rare classes, for balanced accuracy. 0 aims at plain accuracy.
        neighbors: the edges that each sample adds to the graph.
        hops: how often features are averaged over the graph.
        usable_layers: use none but the first so many layers.
        layer_weights: a weight for each layer, instead of those that the labels choose.
        random_state: decides the subsets that are drawn of large sets. None is the same as 0.

    Attributes:
        classes_: in the order of `predict_proba`'s columns.
        layer_weights_: the weight that the labels gave each layer.
        noise_rate_: the estimated share of wrong labels, or NaN if too many could not be checked.
        notices_: sentences on what the labels and features leave unresolved.
    """

    kept_index_: tuple[Any, FeatureIndex] | None = None  # with what it was computed from

    def __init__(
        self,
        widths: Sequence[PositiveInt] | None = None,
        *,
        clean: bool = True,
        unlabeled_weight: NonNegative = 1.0,
        balance: NonNegative = 1.0,
        neighbors: PositiveInt = NEIGHBORS,
        hops: NonNegativeInt = HOPS,
        usable_layers: PositiveInt | None = None,
        layer_weights: Sequence[NonNegative] | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.widths, self.usable_layers, self.neighbors, self.hops = widths, usable_layers, neighbors, hops
        self.clean, self.unlabeled_weight, self.balance = clean, unlabeled_weight, balance
        self.layer_weights, self.random_state = layer_weights, random_state

    @plain_torch()
    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        confirmed: Any = None,
        classes: Any = None,
        votes: Any = None,
        voters: Any = None,
        thumbnails: Callable[[], torch.Tensor] | None = None,
    ) -> Self:
        """Fits to an (N, D) array, and N labels or an (N, C) array of 0 and 1 for multi-label data.

        Args:
            groups: samples that share one are cross-validated together. None or a negative number is no group.
            confirmed: marks the labels that are known to be right.
            classes: classes to keep a column for, even if no label names them.
            votes: (N, A) labels with gaps, a column for each annotator. Their majority serves where `y` has no label.
            voters: the annotator's number for each of the `votes`, if not its column; -1 if it is not known.
            thumbnails: gives (N, S, S) grey levels from 0 to 255, which tell near-duplicates better than features do.
        """
        features, counted = as_features(X), None
        several = y is not None and is_multi_hot(y)
        if several and votes is not None:
            raise InputError("votes cannot be combined with multi-label data. Merge the votes first.")
        if several:
            labels = as_multi_hot(y, features)
            classes = np.arange(labels.shape[1])
        elif votes is None:
            classes, labels = numbered(one_for_each(y, features, "labels"), classes)
        else:
            given = one_for_each([None] * len(features) if y is None else y, features, "labels")
            classes, counted = as_votes(votes, voters, features, numbered(given, classes)[0])
            labels = numbered(given, classes)[1]
            labels = labels.where(labels != NO_LABEL, counted.majority())
        if len(classes) < 2 or (labels == NO_LABEL).all():
            raise InputError("the labels name one class or none, but it takes two. -1 and None mean no label.")
        if groups is not None:
            groups = group_numbers(one_for_each(groups, features, "groups"))
        if confirmed is None:
            confirmed = np.zeros(len(features), dtype=bool)
        confirmed = as_marks(one_for_each(confirmed, features, "confirmed marks"))

        self._check_columns(X, reset=True)
        index = self.index_of(features, len(classes), thumbnails)
        fixed = (
            None if self.layer_weights is None else tuple(each / sum(self.layer_weights) for each in self.layer_weights)
        )
        options = (self.clean, self.unlabeled_weight, self.balance, self.usable_layers, fixed)
        problem = Problem(index, labels, len(classes), join_groups(index.chains, groups), confirmed, counted, *options)
        self.solution_ = Solution(features, problem)
        self.notices_ = notices_of(self.solution_, classes.tolist())
        self.classes_ = classes
        self.layer_weights_ = np.array(self.solution_.mean_layer_weights)
        self.noise_rate_ = np.nan if (rate := self.solution_.noise_rate) is None else rate
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Where classes are skewed, it may give a rare one although a common one is likelier."""
        logits = self._logits(X)
        return (logits > 0).long().numpy() if self.solution_.multi_label else self.classes_[logits.argmax(1).numpy()]

    @plain_torch()
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities at the class frequencies of the data that it was fitted to, in the order of `classes_`."""
        logits = self._logits(X) + self.solution_.model.offsets
        return (logits.sigmoid() if self.solution_.multi_label else logits.softmax(1)).numpy()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label. With several labels a row, all must be right."""
        predictions = self.predict(X)
        if self.solution_.multi_label:
            sets = as_multi_hot(y, predictions).numpy()
            present = sets[:, 0] != NO_LABEL
            hits = (predictions == sets).all(1)[present]
        else:
            labels, present = as_labels(one_for_each(y, predictions, "labels"))
            hits = predictions[present] == labels
        if not present.any():
            raise InputError("no row has a label, so there is nothing to score.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[present]
        return float(np.average(hits, weights=weights))

    @plain_torch()
    def label_issues(self) -> list[SuspectLabel]:
        """The labels that look wrong, worst first. With several a sample, each side is a tuple of column numbers."""
        solution, names = self._solution(), self.classes_.tolist()

        def named(label: Any) -> Any:
            return tuple(itertools.compress(names, label)) if isinstance(label, list) else names[label]

        columns = (solution.rows, solution.labels[solution.rows], solution.suggested, solution.wrong)
        flagged = zip(*(column[solution.flagged].tolist() for column in columns), strict=True)
        issues = (SuspectLabel(row, named(given), named(other), score) for row, given, other, score in flagged)
        return sorted(issues, key=lambda issue: (-issue.score, issue.row))

    @plain_torch()
    def consensus(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row that it was fitted to, the likeliest class given its votes and features, and the probability."""
        solution = self._single_label_solution()
        classes, chances = solution.predictions.clone(), solution.confidence.clone()
        classes[solution.rows], chances[solution.rows] = solution.parts[0].posterior.consensus
        return self.classes_[classes.numpy()], chances.numpy()

    @plain_torch()
    def annotators(self) -> list[Annotator]:
        """Those behind the `votes`, the most surely good first. Their mistakes name positions in `classes_`."""
        return self._single_label_solution().annotators()

    @plain_torch()
    def unknown_scores(self) -> np.ndarray:
        """For each row that it was fitted to, from 0 to 1. Above 0.5 a sample is unlike every class."""
        return self._solution().unknown_scores.numpy().copy()

    @plain_torch()
    def to_label(self, count: int = 20, skip: Sequence[int] = ()) -> np.ndarray:
        """The unlabelled rows whose labels would teach most, best first, and none of those in `skip`."""
        solution, skipped = self._solution(), torch.tensor(list(skip), dtype=torch.long)
        if len(strays := skipped[(skipped < 0) | (skipped >= len(solution.labels))]):
            raise InputError(f"cannot skip row {int(strays[0])}: it was fitted to {len(solution.labels)} rows.")
        return solution.to_label(count, skipped).numpy()

    @plain_torch()
    def estimate(self) -> Estimate | None:
        """The accuracy of this very model, with its interval. None with too few labels to cross-validate."""
        return self._solution().estimate

    def _check_columns(self, X: Any, reset: bool) -> None:
        """Their number and, in a frame, their names and order."""
        try:
            validate_data(self, X, reset=reset, skip_check_array=True)
        except (ValueError, TypeError) as error:
            raise InputError(str(error)) from None

    @plain_torch()
    def _logits(self, X: Any) -> torch.Tensor:
        model, features = self._solution().model, as_features(X)
        self._check_columns(X, reset=False)
        check_finite(features)
        return torch.cat([model.logits(rows) for rows in features.split(CHUNK_ROWS)]).double()

    def _single_label_solution(self) -> Solution:
        if (solution := self._solution()).multi_label:
            raise InputError("there are no votes with multi-label data. See `label_issues`.")
        return solution

    def _solution(self) -> Solution:
        check_is_fitted(self, "solution_")
        return self.solution_

    def _checked_widths(self, columns: int) -> list[int]:
        """The width of each layer, once all arguments have been found valid."""
        widths = [columns] if self.widths is None else np.ravel(self.widths).tolist()
        try:
            check_arguments(FeatureClassifier, self.get_params() | {"widths": widths}, {})
        except ConfigError as error:
            raise InputError(str(error)) from None
        if sum(widths) != columns:
            raise InputError(f"the widths add up to {sum(widths)}, but X has {columns} columns.")
        if self.layer_weights is not None and (len(self.layer_weights) != len(widths) or not any(self.layer_weights)):
            raise InputError(f"layer_weights needs a weight for each of the {len(widths)} layers, not all of them 0.")
        return widths

    @plain_torch()
    def index_of(
        self, features: Any, num_classes: int, thumbnails: Callable[[], torch.Tensor] | None = None
    ) -> FeatureIndex:
        """All that does not depend on the labels. It is computed again only for other features or settings."""
        features = as_features(features)
        widths = self._checked_widths(features.shape[1])
        settings = (widths, width_for(num_classes), self.neighbors, self.hops, self.random_state or 0)
        source = (checksum(features), tuple(features.shape), settings, thumbnails is None)
        if self.kept_index_ is None or self.kept_index_[0] != source:
            check_finite(features)
            pixels = None if thumbnails is None else as_thumbnails(thumbnails, features)
            self.kept_index_ = source, FeatureIndex(features, *settings, pixels)
        return self.kept_index_[1]
