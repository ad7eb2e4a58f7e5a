import numpy as np
import pytest
import torch
from sklearn import metrics

from ssl_toolbox.evaluation.scorecard import Answer, Scorecard, weak_spots


def scorecard(given, predicted, probabilities=None, classes="abc", **others):
    answers = [Answer(str(n), *pair, n / 1000) for n, pair in enumerate(zip(given, predicted, strict=True))]
    probabilities = torch.zeros(len(given), len(classes)) if probabilities is None else probabilities
    return Scorecard(answers, list(classes), probabilities, others.pop("groups", torch.arange(len(given))), **others)


def test_it_agrees_with_scikit_learn_also_on_a_class_that_the_model_lacks():
    rng = np.random.default_rng(0)
    given = rng.choice(list("abcz"), 200)
    scores = rng.random((200, 3)) + 0.5 * (given[:, None] == np.array(list("abc")))
    predicted = np.array(list("abc"))[scores.argmax(1)]
    card = scorecard(given.tolist(), predicted.tolist(), torch.tensor(scores))
    expected = metrics.precision_recall_fscore_support(given, predicted, zero_division=0)
    for column, name in enumerate("abc"):
        row = card.results[name]
        assert [each.value / 100 for each in row[1:4]] == pytest.approx([each[column] for each in expected[:3]])
        assert row.average_precision / 100 == pytest.approx(
            metrics.average_precision_score(given == name, scores[:, column])
        )
        assert row.f1.low < row.f1.value < row.f1.high
    assert (card.results["z"].precision, card.results["z"].recall.value) == (None, 0)
    assert card.confusion.tolist() == metrics.confusion_matrix(given, predicted).tolist()
    assert card.headline()["balanced_accuracy"] / 100 == pytest.approx(expected[1].mean())


def test_the_interval_is_wilsons_and_a_group_widens_it():
    given, predicted = "a" * 100, "a" * 90 + "b" * 10
    assert scorecard(given, predicted).accuracy == pytest.approx((90, 82.6, 94.5), abs=0.06)
    assert scorecard(given, predicted, groups=torch.arange(100) // 10).accuracy.low < 62


def test_a_comparison_counts_the_images_fixed_and_broken():
    new, old = scorecard("a" * 100, "b" + "a" * 99), scorecard("a" * 100, "a" * 84 + "c" * 16)
    comparison = new.against(old, "last week")
    assert (comparison.gain.value, len(comparison.fixed), comparison.broken) == (pytest.approx(15), 16, new.mistakes)
    assert comparison.fixed[0][:3] == ("99", "a", "c")
    assert comparison.in_words().startswith("Better than last week: +15.0 points")
    assert old.against(old, "itself").in_words().startswith("No clear difference")


def test_any_other_class_is_an_alarm():
    alarms = scorecard("aaaabbcz", "aaabcaca", negative="a").alarms
    assert (alarms["recall"].value, alarms["false_alarms"].value) == (50, 25)


def test_with_several_labels_each_is_scored_alone():
    card = scorecard(["a;b", "none", "b"], ["a", "none", "a;b"], multi_label=True)
    assert (card.results["a"].precision.value, card.results["b"].recall.value, card.confusion) == (50, 50, None)
    assert list(card.results) == ["a", "b"]


def test_weak_spots_hold_more_than_their_share_of_the_mistakes():
    weak = weak_spots(torch.tensor([[99, 1, 0], [0, 14, 6], [0, 2, 98]]), "abc")
    assert weak == ([("b", pytest.approx(70))], [("b", "c", 8)])
