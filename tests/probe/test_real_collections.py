"""Figures on collections that are small, correlated, skewed or unfinished. The truth is known by construction."""

import math

import numpy as np
import pytest
import torch
from support.embeddings import blobs, few_labels, flagged_by, rng

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.probe.ood_detector import UNKNOWN
from ssl_toolbox.probe.votes import Votes


def flipped(classes, count, seed):
    rows, kinds = torch.randperm(len(classes), generator=rng(seed))[:count], int(classes.max()) + 1
    return classes.index_copy(0, rows, (classes[rows] + torch.randint(1, kinds, (count,), generator=rng(seed))) % kinds)


def test_wrong_labels_among_ten_a_class_are_found_and_counted():
    found, rates = [], []
    for draw in range(1, 7):
        features, truth = blobs([10] * 5, noise=1.2, draw=draw)
        labels = flipped(truth, 8, draw)
        classifier = FeatureClassifier().fit(features, labels)
        found.append(flagged_by(classifier)[labels != truth].float().mean())
        rates.append(classifier.noise_rate_)
    assert np.mean(found) > 0.8
    assert np.mean(rates) == pytest.approx(8 / 50, abs=0.04)


def test_mending_some_errors_does_not_hide_the_others():
    features, truth = blobs([10] * 5, noise=1.2, draw=1)
    labels = flipped(truth, 8, 1)
    first = FeatureClassifier().fit(features, labels).label_issues()
    answered = torch.isin(torch.arange(50), torch.tensor([issue.row for issue in first[:5]]))
    second = FeatureClassifier().fit(features, truth.where(answered, labels), confirmed=answered)
    left = (labels != truth) & ~answered
    assert left.sum() >= 3
    assert flagged_by(second)[left].all()


def test_noise_of_nearly_half_between_pairs_has_no_rate():
    features, truth = blobs([150] * 4, noise=2.0)
    labels = (truth ^ 1).where(torch.rand(600, generator=rng(1)) < 0.47, truth)
    assert math.isnan(FeatureClassifier().fit(features, labels).noise_rate_)


def clips(count, seed):
    """Four overlapping classes. Each clip has 30 frames that drift slowly."""
    starts, classes = blobs([count // 4] * 4, noise=3.5, draw=seed)
    steps = 0.2 * torch.randn(count, 30, 48, generator=rng(seed))
    return (starts[:, None] + steps.cumsum(1)).flatten(0, 1), classes.repeat_interleave(30)


def test_frames_of_a_clip_are_left_out_together_and_seldom_flagged():
    for seed in (1, 2, 3):
        classifier = FeatureClassifier().fit(*clips(40, seed))
        estimate, truth = classifier.estimate(), 100 * classifier.score(*blobs([500] * 4, noise=3.6, draw=99))
        assert estimate.folds == 40
        assert estimate.accuracy.low < truth < estimate.accuracy.high
        assert flagged_by(classifier).float().mean() < 0.1, "every label is right"


def test_one_clip_a_class_gives_no_estimate_and_says_why():
    classifier = FeatureClassifier().fit(*clips(4, 1))
    assert classifier.estimate() is None
    assert "120 labelled samples form only 4 independent groups" in classifier.notices_[0]


def test_a_class_that_one_group_holds_is_not_unknown():
    features, truth = blobs([60] * 3)
    classifier = FeatureClassifier().fit(features, truth, groups=torch.arange(180).where(truth > 0, 0))
    assert (classifier.unknown_scores()[:60] > UNKNOWN).mean() < 0.1


def test_classes_without_a_name_lower_the_estimate_and_head_the_notices():
    features, truth = blobs([150] * 6)
    classifier = FeatureClassifier().fit(features, few_labels(truth, 30).where(truth < 3, -1))
    assert classifier.estimate().accuracy.low < 50 < classifier.estimate().accuracy.high
    assert classifier.estimate().accuracy.value == pytest.approx(50, abs=5)
    assert "unlike every labelled sample" in classifier.notices_[0]
    assert not FeatureClassifier().fit(features, few_labels(truth, 30)).notices_


@pytest.mark.parametrize("rare", [200, 40])
def test_confidence_is_precision_for_a_rare_class_and_a_common_one(rare):
    features, truth = blobs([4000 - rare, rare], noise=2.5, draw=1)
    classifier = FeatureClassifier().fit(features, truth.where(torch.arange(4000) % 2 == 0, -1))
    new, classes = blobs([5 * (4000 - rare), 5 * rare], noise=2.5, draw=2)
    predicted, probabilities = classifier.predict(new), classifier.predict_proba(new)
    for number in (0, 1):
        precision = (classes.numpy()[predicted == number] == number).mean()
        assert probabilities[predicted == number, number].mean() == pytest.approx(precision, abs=0.1)
    assert (predicted[classes == 1] == 1).mean() > 0.8, "the rare class is still found"


def test_a_scattered_rare_class_is_refused_no_more_than_a_tight_common_one():
    def parts(good, defects, draw):
        features, truth = blobs([good, defects], noise=0.4, draw=draw)
        return features + truth[:, None] * torch.randn(len(truth), 48, generator=rng(10 + draw)), truth

    detector = FeatureClassifier().fit(*parts(400, 20, 1)).solution_.ood_detector
    new, truth = parts(300, 300, 2)
    for number in (0, 1):
        assert (detector(new[truth == number]) > UNKNOWN).float().mean() < 0.1


def test_votes_that_agree_on_a_misleading_sample_leave_doubt():
    features, truth = blobs([30] * 3, noise=3.0, draw=1)
    # Annotators go by the same looks as the classifier does, so that their mistakes are shared.
    centers = torch.stack([blobs([500] * 3, noise=0.0)[0][500 * number] for number in range(3)])
    looks = -torch.cdist(features[:, :16], centers[:, :16])
    votes = (looks[:, None] + 0.7 * torch.randn(90, 3, 3, generator=rng(2))).argmax(2)
    consensus, chances = FeatureClassifier().fit(features, votes=votes).consensus()
    wrong = consensus != truth.numpy()
    assert wrong.sum() >= 5
    assert (chances[wrong] > 0.98).mean() < 0.35


def test_memory_follows_the_number_of_votes():
    features, truth = blobs([1000] * 3)
    rows = torch.cat([torch.arange(3000), torch.zeros(2000, dtype=torch.long)])
    votes = Votes(3000, rows, truth[rows], torch.arange(5000) % 2000)
    with torch.profiler.profile(profile_memory=True) as profile:
        assert (FeatureClassifier().fit(features, classes=range(3), votes=votes).consensus()[0] == truth.numpy()).all()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert largest < 3000 * 2000 * 8, "that is one table of samples by votes"


def test_rows_that_are_each_given_under_both_labels_are_not_predicted():
    features, truth = blobs([20, 20])
    estimate = FeatureClassifier().fit(features.repeat(2, 1), torch.cat([truth, 1 - truth])).estimate()
    assert estimate.accuracy.value < 60


def test_twenty_labels_prove_no_label_right_or_wrong_for_certain():
    features, truth = blobs([10, 10], draw=1)
    classifier = FeatureClassifier().fit(features, flipped(truth, 3, 1))
    assert [0.5 < issue.score < 0.98 for issue in classifier.label_issues()] == [True] * 3
    assert classifier.estimate().accuracy.value < 99.5


def test_a_label_that_no_sample_has_leaves_the_noise_rate_of_the_others_known():
    features, truth = blobs([30, 30])
    assert FeatureClassifier().fit(features, torch.eye(3).long()[truth]).noise_rate_ < 0.05


def test_thumbnails_of_the_wrong_number_are_named():
    with pytest.raises(ValueError, match="40 rows need as many square thumbnails"):
        FeatureClassifier().fit(*blobs([20, 20]), thumbnails=np.zeros((5, 32, 32)))
