"""`FeatureClassifier` on several annotators' votes, and on several labels a sample."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from ssl_toolbox import DataError, FeatureClassifier


def crowd(apart):
    """Two careful annotators, one who guesses, and two who both call class 2 class 0. Each sample gets three."""
    rng, truth = np.random.default_rng(0), np.arange(450) % 3
    features = rng.normal(size=(450, 16)) + apart * np.eye(16)[truth]
    careful = np.where(rng.random((450, 2)) < 0.9, truth[:, None], rng.integers(3, size=(450, 2)))
    votes = np.c_[careful, rng.integers(3, size=450), truth % 2, truth % 2]
    votes[rng.random(votes.shape).argsort(1) < 2] = -1
    return features, truth, votes


def test_annotators_and_features_beat_the_majority():
    features, truth, votes = crowd(apart=2.5)
    classifier = FeatureClassifier().fit(features, votes=votes)
    majority = np.array([np.bincount(row[row >= 0]).argmax() for row in votes])
    consensus, chances = classifier.consensus()
    assert (majority == truth).mean() < 0.85 < 0.96 < (consensus == truth).mean()
    assert chances.mean() == pytest.approx((consensus == truth).mean(), abs=0.03)
    ranked = classifier.annotators()
    assert ({each.number for each in ranked[:2]}, ranked[-1].number) == ({0, 1}, 2)
    for each in ranked:
        cast = votes[:, each.number] >= 0
        assert each.accuracy == pytest.approx(100 * (votes[cast, each.number] == truth[cast]).mean(), abs=3)
    assert ranked[2].mistakes[0][:2] == (2, 0)


def test_a_confirmed_label_outweighs_every_vote_and_names_keep_their_type():
    features, truth, votes = crowd(apart=4)
    names = np.array(["a", "b", "c", None], dtype=object)
    labels = np.where(np.arange(450) == 0, "b", None)
    consensus, _ = FeatureClassifier().fit(features, labels, confirmed=labels == "b", votes=names[votes]).consensus()
    assert consensus[0] == "b"
    assert (consensus[1:] == names[truth[1:]]).mean() > 0.98


def label_sets(count, seed):
    rng = np.random.default_rng(seed)
    sets = (rng.random((count, 3)) < [0.5, 0.3, 0.1]).astype(int)
    return rng.normal(size=(count, 12)) + 7 * sets @ np.eye(3, 12), sets


def test_missing_and_extra_labels_are_found_and_probabilities_are_calibrated():
    (features, truth), (fresh, expected) = label_sets(500, 0), label_sets(500, 1)
    given = truth.copy()
    given[np.arange(45), np.arange(45) % 3] ^= 1
    given[400:] = -1
    classifier = FeatureClassifier().fit(features, given)
    mended = {
        each.row for each in classifier.label_issues() if each.suggested_label == tuple(truth[each.row].nonzero()[0])
    }
    assert len(mended & set(range(45))) >= 40
    assert len(classifier.label_issues()) <= 52
    probabilities = classifier.predict_proba(fresh)
    assert average_precision_score(expected, probabilities) > 0.99
    assert probabilities.mean(0) == pytest.approx(expected.mean(0), abs=0.03)
    exactly_right = 100 * (classifier.predict(fresh) == expected).all(1).mean()
    assert classifier.estimate().accuracy.value == pytest.approx(exactly_right, abs=3)
    assert (classifier.to_label(10) >= 400).all()


@pytest.mark.parametrize(("cell", "message"), [(2, "should be 0 or 1"), (-1, "row 3 of the labels is partly missing")])
def test_doubtful_sets_are_refused(cell, message):
    features, sets = label_sets(20, 0)
    sets[3, 1] = cell
    with pytest.raises(DataError, match=message):
        FeatureClassifier().fit(features, sets)
