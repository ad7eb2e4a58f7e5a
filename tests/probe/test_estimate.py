import numpy as np
import pytest
import torch
from support.embeddings import TOO_LITTLE_TO_HOLD_OUT, blobs, few_labels, rng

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
    def misleading(prior, unlabeled_weight=1.0, many_labels=False):
        """Under the graph's prior, it leaves only the axes that cross no cluster's border."""
        return (prior.smoothness < prior.smoothness.median()) + 1e-9 if unlabeled_weight else prior.smoothness * 0 + 1

    monkeypatch.setattr("ssl_toolbox.probe.graph_prior.GraphPrior.variances", misleading)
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


def points_above_chance(num_classes, each, draws):
    """How often cross-validation repeats random labels, against chance."""
    labels = torch.arange(num_classes * each) % num_classes
    fits = (FeatureClassifier().fit(torch.randn(len(labels), 48, generator=rng(seed)), labels) for seed in range(draws))
    return np.mean([fit.estimate().agreement.value for fit in fits]) - 100 / num_classes


@pytest.mark.parametrize(("num_classes", "each"), [(2, 4), (3, 10), (10, 4)])
def test_random_labels_are_repeated_about_as_often_as_by_chance(num_classes, each):
    assert abs(points_above_chance(num_classes, each, draws=25)) < 6


def test_random_labels_are_favoured_little_among_many_small_classes():
    """Giving a class back its missing weight also widens the spread of its score."""
    assert points_above_chance(20, 3, draws=50) < 4


def test_useless_features_do_not_borrow_the_usual_confidence():
    labels, estimates = np.r_[np.arange(10) % 5, np.full(90, -1)], []
    for seed in range(10):
        features = np.random.default_rng(seed).normal(size=(100, 16))
        estimates.append(FeatureClassifier().fit(features, labels).estimate().accuracy.value)
    assert np.mean(estimates) == pytest.approx(20, abs=12)


def test_the_estimate_stays_true_when_the_labels_are_the_doubtful_ones():
    fresh, errors, covered, agreement_errors = blobs([400] * 5, noise=2.2, draw=99), [], [], []
    for draw in range(1, 5):
        features, truth = blobs([120] * 5, noise=2.2, draw=draw)
        labels, classifier = few_labels(truth, 4), FeatureClassifier()
        for _ in range(5):
            asked = classifier.fit(features, labels).to_label(20)
            labels[asked] = truth[asked]
        estimate, accuracy = classifier.fit(features, labels).estimate(), 100 * classifier.score(*fresh)
        covered.append(estimate.accuracy.low <= accuracy <= estimate.accuracy.high)
        errors.append(estimate.accuracy.value - accuracy)
        agreement_errors.append(estimate.agreement.value - accuracy)
    assert np.mean(agreement_errors) < -4, "the chosen labels should be harder than the rest"
    assert abs(np.mean(errors)) < 3
    assert all(covered)
