import pytest
import torch
from support.embeddings import blobs, flagged_by, rng, untidy_set

from ssl_toolbox import FeatureClassifier


def flags(features, labels):
    return flagged_by(FeatureClassifier().fit(features, labels))


def chances_of_being_wrong(classifier):
    solution = classifier.solution_
    return torch.zeros(len(solution.labels)).index_copy(0, solution.rows, solution.wrong)


def test_flipped_labels_are_flagged_under_imbalance():
    features, truth = blobs([400, 150, 40])
    flipped = torch.arange(len(truth)) % 6 == 0
    labels = truth.where(~flipped, (truth + 1 + torch.arange(len(truth)) // 6 % 2) % 3)
    classifier = FeatureClassifier().fit(features, labels)
    issues = classifier.label_issues()
    assert (flagged_by(classifier) != flipped).sum() <= 3
    suggested = {issue.row: issue.suggested_label for issue in issues}
    assert [suggested.get(row) for row in flipped.nonzero()[:, 0].tolist()] == truth[flipped].tolist()
    assert classifier.noise_rate_ == pytest.approx(1 / 6, abs=0.03)
    assert all(issue.given_label == labels[issue.row] for issue in issues)
    assert [issue.score for issue in issues] == sorted((issue.score for issue in issues), reverse=True)


def test_flipped_labels_are_flagged_among_many_classes():
    features, truth = blobs([10] * 100, noise=0.8)
    flipped = torch.arange(1000) % 10 == 0
    others = (truth + torch.randint(1, 100, (1000,), generator=rng())) % 100
    assert (flags(features, truth.where(~flipped, others)) != flipped).sum() <= 15


def test_right_labels_and_useless_features_flag_nothing():
    features, labels = blobs([150, 150, 4, 1])
    assert not flags(features, labels).any()
    assert not flags(torch.randn(600, 48, generator=rng()), torch.arange(600) % 4).any()


def test_a_group_cannot_vouch_for_its_own_wrong_labels():
    features, labels = blobs([200, 200])
    features[:20] = features[0] + 0.6 * torch.randn(20, 48, generator=rng(1))  # alike, yet no duplicates
    labels[:20], labels[200::10] = 1, 0
    groups = torch.arange(400).clamp_min(19)
    together = chances_of_being_wrong(FeatureClassifier().fit(features, labels, groups))
    singly = chances_of_being_wrong(FeatureClassifier().fit(features, labels))
    assert together[:20].mean() > 30 * singly[:20].mean()


def test_a_class_of_only_wrong_labels_keeps_one():
    features, labels = blobs([200, 200])
    labels[::10], labels[[5, 15, 205, 215]] = 1 - labels[::10], 2
    assert not flags(features, labels)[labels == 2].all()


def flags_in_two_classes(count, wrong, distance):
    """The first `wrong` samples of class 0 are labelled 1."""
    generator, labels = rng(), torch.arange(count) % 2
    centers = distance * torch.randn(2, 192, generator=generator)
    features = centers[labels] + torch.randn(count, 192, generator=generator)
    labels[: 2 * wrong : 2] = 1
    return flags(features, labels).nonzero()[:, 0].tolist()


@pytest.mark.parametrize(("count", "wrong"), [(120, 6), (1000, 150)])
def test_errors_in_one_direction_are_found_between_classes_that_lie_far_apart(count, wrong):
    assert flags_in_two_classes(count, wrong, distance=3) == list(range(0, 2 * wrong, 2))


def test_features_that_tell_nothing_do_not_condemn_the_rarer_class():
    assert flags_in_two_classes(1000, 150, distance=0) == []


def test_an_untidy_set_is_understood():
    features, truth, labels, confirmed = untidy_set()
    classifier = FeatureClassifier().fit(features.half(), labels, confirmed=confirmed)
    wrong = (labels != truth) & (labels >= 0) & ~confirmed
    assert (flagged_by(classifier) != wrong).sum() <= 6
    assert not flagged_by(classifier)[10]
    assert chances_of_being_wrong(classifier)[10] == 0
    assert classifier.noise_rate_ == pytest.approx(0.1, abs=0.03)
    unknown = torch.tensor(classifier.unknown_scores()) > 0.5
    assert unknown[truth == 3].float().mean() > 0.8
    assert unknown[truth < 3].float().mean() < 0.02
    to_label = classifier.to_label(100)
    assert len(set(to_label)) == 100
    assert (labels[to_label] == -1).all()
    assert 3 in truth[to_label[:3]]
    assert classifier.estimate().confusion.sum(1).tolist() == labels[labels >= 0].bincount().tolist()
