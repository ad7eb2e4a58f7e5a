import numpy as np
import pytest
import torch
from support.embeddings import TOO_LITTLE_TO_HOLD_OUT, blobs, rng

from ssl_toolbox import FeatureClassifier


def test_copies_do_not_inflate_the_estimate():
    features, labels = torch.randn(60, 64, generator=rng()), torch.arange(60) % 2
    estimate = FeatureClassifier().fit(features.repeat(5, 1), labels.repeat(5)).estimate()
    assert estimate.accuracy.low < 50 < estimate.accuracy.high < 75
    assert (estimate.folds, estimate.held_out) == (60, 300)


def test_groups_do_not_inflate_the_estimate():
    features, groups = blobs([8] * 40, noise=0.8, width=32, draw=1)
    assert FeatureClassifier().fit(features, groups % 2, groups).estimate().agreement.value < 70


def test_an_ingredient_that_hurts_is_dropped(monkeypatch):
    def misleading(prior, smoothness, unlabeled_weight):
        """Under the graph's priors, it leaves only the axes that cross no cluster's border."""
        return (smoothness < smoothness.median()) + 1e-9 if prior.smooth else torch.ones_like(smoothness)

    monkeypatch.setattr("ssl_toolbox.labeling.tuning.Prior.variances", misleading)
    features, truth = blobs([200, 200], width=32, draw=1)
    classifier = FeatureClassifier().fit(features, truth.where(torch.arange(400) % 4 == 0, -1))
    estimate = classifier.estimate()
    assert estimate.unlabeled.verdict == "hurt"
    assert not estimate.unlabeled.used
    assert estimate.accuracy.value > 95
    assert classifier.score(features, truth) > 0.95


@pytest.mark.parametrize(("features", "labels"), TOO_LITTLE_TO_HOLD_OUT)
def test_too_little_to_hold_out_gives_no_estimate_and_still_a_model(features, labels):
    classifier = FeatureClassifier().fit(features, labels, classes=[0, 1])
    assert classifier.estimate() is None
    assert classifier.label_issues() == []
    assert np.isfinite(classifier.unknown_scores()).all()
    assert np.isfinite(classifier.predict_proba(features)).all()
