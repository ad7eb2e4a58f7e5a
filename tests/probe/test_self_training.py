"""Self-training: it finds the covariance that a few labels cannot, and is cross-validated from its start."""

import numpy as np
import pytest

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.probe.learner import Learner


def overlapping(seed, shares=(0.25, 0.25, 0.25, 0.25)):
    """Gaussian classes that share a few directions of large variance. The first half has 4 labels a class."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(4, 2000, p=shares)
    features = 0.6 * rng.normal(size=(4, 48))[truth] + rng.normal(size=(2000, 48))
    features += rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 48)) * 0.5
    given = np.full(1000, -1)
    for name in range(4):
        given[np.flatnonzero(truth == name)[:4]] = name
    return features.astype(np.float32), truth, given


def errors(seed, shares):
    features, truth, given = overlapping(seed, shares)
    return 1 - FeatureClassifier().fit(features[:1000], given).score(features[1000:], truth[1000:])


@pytest.mark.parametrize("shares", [(0.25, 0.25, 0.25, 0.25), (0.55, 0.25, 0.14, 0.06)])
def test_it_removes_errors_at_equal_and_at_skewed_shares(monkeypatch, shares):
    with_it = sum(errors(seed, shares) for seed in range(5))
    monkeypatch.setattr(Learner, "self_train", lambda *_: None)
    assert with_it < 0.9 * sum(errors(seed, shares) for seed in range(5))


def test_labels_that_mean_nothing_are_not_predicted_by_their_own_pseudo_labels():
    rng, agreements = np.random.default_rng(0), []
    for _ in range(6):
        given = np.r_[np.arange(40) % 4, np.full(600, -1)]
        agreements.append(FeatureClassifier().fit(rng.normal(size=(640, 48)), given).estimate().agreement.value)
    assert np.mean(agreements) < 35  # chance is 25
