import pytest
import torch

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.probe.calibration import temperature_for
from ssl_toolbox.probe.estimate import CVScorer, Outcome
from ssl_toolbox.probe.label_noise import LabelPosterior
from ssl_toolbox.probe.ood_detector import OODDetector


def around(classes, seed, width=32):
    noise = torch.randn(len(classes), width, generator=torch.Generator().manual_seed(seed))
    return 6 * torch.eye(width)[classes] + noise


def share_unknown(score, vectors):
    return float((score(vectors) > 0.5).float().mean())


def test_new_samples_are_seldom_turned_away_though_the_old_came_in_copies():
    classes, cv_groups = torch.arange(1000) % 4, torch.arange(1000).repeat(2)
    score = OODDetector.fitted(around(classes, 0)[cv_groups], [32], classes[cv_groups], cv_groups)
    assert share_unknown(score, around(classes, 1)) < 0.04
    assert share_unknown(score, around(classes + 4, 2)) > 0.97
    assert score(around(classes, 1)).median() == pytest.approx(0.02, abs=0.01)


def test_what_lies_among_remote_samples_is_turned_away_though_it_is_near_them():
    classes = torch.arange(1000) % 5
    score = OODDetector.fitted(around(classes, 0), [32], classes % 4, torch.arange(1000), 2.0 * (classes == 4))
    assert share_unknown(score, around(classes % 4, 1)) < 0.04
    assert share_unknown(score, around(0 * classes + 4, 2)) > 0.97


@pytest.mark.parametrize("groups", [1, 4, 30])
def test_few_groups_still_turn_strangers_away(groups):
    classes = torch.arange(1000) % 20
    vectors, group = around(classes, 0), torch.arange(1000) // 20 % groups
    cv_groups = FeatureClassifier().fit(vectors, classes, group).solution_.ood_groups
    score = OODDetector.fitted(vectors, [32], classes, cv_groups)
    assert len(score.references) == 512
    assert share_unknown(score, around(classes, 1)) < 0.08
    assert share_unknown(score, around(20 + classes % 12, 2)) > 0.9


def test_a_rare_class_is_no_stranger():
    classes = torch.cat([torch.zeros(6000).long(), torch.ones(12).long()])
    score = OODDetector.fitted(around(classes, 0), [32], classes, torch.arange(len(classes)))
    assert share_unknown(score, around(torch.ones(100).long(), 1)) < 0.15


def test_one_odd_depth_makes_a_stranger_and_later_columns_are_not_read():
    classes = torch.arange(400) % 2
    score = OODDetector.fitted(
        torch.cat([around(classes, 0), around(classes, 1)], 1), [32, 32], classes, torch.arange(400)
    )
    in_distribution, odd = around(classes, 2), around(classes + 2, 3)
    assert share_unknown(score, torch.cat([in_distribution, around(classes, 4), odd], 1)) < 0.08
    assert (
        min(share_unknown(score, torch.cat(pair, 1)) for pair in ([in_distribution, odd], [odd, in_distribution])) > 0.8
    )
    assert OODDetector(**score.arguments())(torch.cat([odd, odd], 1)).equal(score(torch.cat([odd, odd], 1)))


def test_two_samples_give_a_finite_score():
    score = OODDetector.fitted(torch.eye(2), [2], torch.arange(2), torch.arange(2))
    assert (score(torch.eye(2)) < 0.5).all()


def test_the_temperature_undoes_a_factor_on_the_logits():
    logits = torch.randn(500, 5, generator=torch.Generator().manual_seed(0))
    assert temperature_for(3 * logits, logits.softmax(1)) == pytest.approx(3, rel=0.06)


def test_coverage_counts_the_sure_answers_and_scores_those_alone():
    labels = torch.arange(200) % 2
    confidence = torch.tensor([0.55] * 80 + [0.92] * 117 + [0.999] * 3)
    predictions = torch.cat([1 - labels[:40], labels[40:]])
    scorer = CVScorer([LabelPosterior.trusting(labels)], torch.arange(200), torch.ones(200).bool())
    rows = scorer.coverage(Outcome(predictions[:, None], confidence[:, None], torch.zeros(0)))
    assert [(row.min_confidence, row.answered, row.accuracy.value) for row in rows] == [
        (0, 100, pytest.approx(80)),
        (0.6, 60, pytest.approx(100)),
    ]
