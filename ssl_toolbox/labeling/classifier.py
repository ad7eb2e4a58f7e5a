"""The classifier behind `fit`, as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ssl_toolbox.core.arguments import check_arguments
from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.bounds import NonNegative, NonNegativeInt, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.labeling.arrays import (
    InputError,
    as_features,
    as_labels,
    as_marks,
    check_finite,
    checksum,
    group_numbers,
    numbered,
    one_for_each,
)
from ssl_toolbox.labeling.duplicates import join_groups
from ssl_toolbox.labeling.estimate import Estimate
from ssl_toolbox.labeling.geometry import Geometry, width_for
from ssl_toolbox.labeling.lens import HOPS, NEIGHBORS
from ssl_toolbox.labeling.notices import notices_of
from ssl_toolbox.labeling.numerics import plain_torch
from ssl_toolbox.labeling.solution import Options, Solution
from ssl_toolbox.labeling.space import CHUNK_ROWS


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
        widths: if `X` holds several depths of a backbone side by side, the columns of each, shallowest first.
        clean: weigh each label by the probability that it is right.
        unlabeled_weight: how far to trust the clusters of all samples, labelled or not; 0 learns from labels alone.
        balance: 1 aims at balanced accuracy, and 0 at plain accuracy under the labels' class sizes.
        neighbors: the edges that each sample adds to the graph.
        hops: how often features are averaged over the graph.
        usable_depths: use none but the first so many depths.
        random_state: decides the subsets that are drawn of large sets. None is the same as 0.

    Attributes:
        classes_: in the order of `predict_proba`'s columns.
        depth_weights_: the weight that the labels gave each depth.
        noise_rate_: the estimated share of wrong labels.
        notices_: sentences on what the labels and features leave unresolved.
    """

    def __init__(
        self,
        widths: Sequence[PositiveInt] | None = None,
        *,
        clean: bool = True,
        unlabeled_weight: NonNegative = 1.0,
        balance: NonNegative = 1.0,
        neighbors: PositiveInt = NEIGHBORS,
        hops: NonNegativeInt = HOPS,
        usable_depths: PositiveInt | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.widths, self.usable_depths, self.neighbors, self.hops = widths, usable_depths, neighbors, hops
        self.clean, self.unlabeled_weight, self.balance = clean, unlabeled_weight, balance
        self.random_state = random_state

    @plain_torch()
    def fit(self, X: Any, y: Any, groups: Any = None, confirmed: Any = None, classes: Any = None) -> Self:
        """Fits to an (N, D) array and N labels.

        Args:
            groups: samples that share one are held out together. None or a negative number is no group.
            confirmed: marks the labels that are known to be right.
            classes: classes to keep a column for, even if no label names them.
        """
        features = as_features(X)
        classes, labels = numbered(one_for_each(y, features, "labels"), classes)
        if len(classes) < 2 or (labels == NO_LABEL).all():
            raise InputError("the labels name one class or none, but it takes two. -1 and None mean no label.")
        if groups is not None:
            groups = group_numbers(one_for_each(groups, features, "groups"))
        if confirmed is None:
            confirmed = np.zeros(len(features), dtype=bool)
        confirmed = as_marks(one_for_each(confirmed, features, "confirmed marks"))

        geometry = self.geometry_of(features, len(classes))
        units = join_groups(geometry.duplicate_of, groups)
        options = Options(self.clean, self.unlabeled_weight, self.balance, self.usable_depths)
        self.solution_ = Solution(geometry, labels, len(classes), units, confirmed, options)
        self.classes_, self.n_features_in_ = classes, features.shape[1]
        self.depth_weights_ = np.array(self.solution_.mix)
        self.noise_rate_ = float(self.solution_.verdicts.wrong.mean())
        self.notices_ = notices_of(self.solution_.verdicts, classes.tolist())
        return self

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(1)]

    @plain_torch()
    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        model, features = self._solution().model, as_features(X)
        if features.shape[1] != self.n_features_in_:
            expected = f"{type(self).__name__} is expecting {self.n_features_in_} features as input"
            raise InputError(f"X has {features.shape[1]} features, but {expected}.")
        check_finite(features)
        return torch.cat([model.logits(rows).double().softmax(1) for rows in features.split(CHUNK_ROWS)]).numpy()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label."""
        predictions = self.predict(X)
        labels, present = as_labels(one_for_each(y, predictions, "labels"))
        if not present.any():
            raise InputError("no row has a label, so there is nothing to score.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[present]
        return float(np.average(predictions[present] == labels, weights=weights))

    @plain_torch()
    def label_issues(self) -> list[SuspectLabel]:
        """The labels that look wrong, worst first."""
        solution, names = self._solution(), self.classes_.tolist()
        verdicts = solution.verdicts
        columns = (solution.rows, verdicts.classes[:, 0], verdicts.suggested, verdicts.wrong)
        flagged = zip(*(column[verdicts.flagged].tolist() for column in columns), strict=True)
        issues = (SuspectLabel(row, names[given], names[other], score) for row, given, other, score in flagged)
        return sorted(issues, key=lambda issue: (-issue.score, issue.row))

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
        """The accuracy of this very model, with its interval. None with too few labels to hold any out."""
        return self._solution().estimate

    def _solution(self) -> Solution:
        check_is_fitted(self, "solution_")
        return self.solution_

    def _checked_widths(self, columns: int) -> list[int]:
        """The width of each depth, once all arguments have been found valid."""
        widths = [columns] if self.widths is None else np.ravel(self.widths).tolist()
        try:
            check_arguments(FeatureClassifier, self.get_params() | {"widths": widths}, {})
        except ConfigError as error:
            raise InputError(str(error)) from None
        if sum(widths) != columns:
            raise InputError(f"the widths add up to {sum(widths)}, but X has {columns} columns.")
        return widths

    @plain_torch()
    def geometry_of(self, features: Any, num_classes: int) -> Geometry:
        """All that does not depend on the labels. It is computed again only for other features or settings."""
        features = as_features(features)
        widths = self._checked_widths(features.shape[1])
        settings = (widths, width_for(num_classes), self.neighbors, self.hops, self.random_state or 0)
        source = (checksum(features), features.shape, settings)
        if getattr(self, "_source", None) != source:
            check_finite(features)
            self._geometry, self._source = Geometry(features, *settings), source
        return self._geometry
