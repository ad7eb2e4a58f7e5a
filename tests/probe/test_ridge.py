import numpy as np
import pytest
import torch
from sklearn import linear_model
from support.embeddings import blobs, rng

from ssl_toolbox.probe.ridge import Examples, Ridge, Shortlist, balanced

WIDTH, COUNT = 6, 90
ROWS = torch.arange(COUNT)
UNITS = {
    "single": ROWS,
    "small": ROWS % 30,
    "larger than the width": ROWS % 3,
    "of every size": torch.tensor([7, 3, 90, 5, 8]).repeat_interleave(torch.tensor([1, 2, 2, 15, 70]))[
        7 * ROWS % COUNT
    ],
}


def problem(cv_groups):
    features, labels = blobs([30] * 3, width=WIDTH)
    weights, variances = torch.rand(COUNT, generator=rng(1)), 0.1 + torch.rand(WIDTH, generator=rng(2))
    return Examples(features - 3, labels, weights, cv_groups, 3), variances


def reference_scores(examples, variances, kept):
    """An axis with a prior variance v is one that is stretched by its root, under a penalty of 1."""
    inputs = np.c_[examples.points, np.ones(COUNT)] * np.sqrt([*variances.tolist(), 0.5])
    targets, weights = np.eye(3)[examples.labels] - 1 / 3, examples.weights.numpy()
    reference = linear_model.Ridge(1.0, fit_intercept=False).fit(inputs[kept], targets[kept], weights[kept])
    return torch.tensor(reference.predict(inputs)).float()


def assert_proportional(scores, expected):
    factor = (scores * expected).sum() / expected.square().sum()
    assert factor > 0.3
    torch.testing.assert_close(scores / factor, expected, atol=2e-4, rtol=0)
    return factor


@pytest.mark.parametrize("kind", UNITS)
def test_held_out_scores_equal_a_fit_without_the_whole_unit(kind):
    examples, variances = problem(UNITS[kind])
    expected = torch.empty(COUNT, 3)
    for unit in examples.cv_groups.unique():
        inside = examples.cv_groups == unit
        expected[inside] = reference_scores(examples, variances, ~inside.numpy())[inside]

    ridge = Ridge(examples, variances)
    fitted = examples.points @ ridge.weight + ridge.bias
    factor = assert_proportional(fitted, reference_scores(examples, variances, ROWS.numpy()))
    expected = factor * expected
    errors = (expected - (torch.eye(3)[examples.labels] - 1 / 3)).square().sum(1)
    assert np.exp(ridge.surprise / float(examples.weights.sum())) == pytest.approx(
        float(errors @ examples.weights), rel=1e-3
    )

    # Only the given class, which stands first, gets something back for its missing weight.
    listed, scores = expected.gather(1, ridge.cv_scores.classes), ridge.cv_scores.scores[:, :-1]
    torch.testing.assert_close(scores[:, 1:], listed[:, 1:], atol=1e-3, rtol=0)
    assert (scores[:, 0] >= listed[:, 0] - 1e-3).all()


def test_a_shortlist_has_the_given_class_the_strongest_others_and_the_mean_of_the_rest():
    shortlist = Shortlist.of(torch.arange(14.0)[None], torch.tensor([1]))
    assert shortlist.classes.tolist() == [[1, 13, 12, 11, 10, 9, 8, 7, 6, 5]]
    assert shortlist.scores[0, -1] == (0 + 2 + 3 + 4) / 4
    assert shortlist.predictions == 13


def test_the_given_class_does_not_win_a_tie():
    assert Shortlist.of(torch.zeros(2, 2), torch.tensor([0, 1])).predictions.tolist() == [1, 0]


def test_balancing_evens_out_the_classes_and_keeps_the_total():
    labels, weights = torch.tensor([0, 0, 0, 1]), torch.tensor([1.0, 2.0, 3.0, 2.0])
    torch.testing.assert_close(balanced(labels, weights), torch.tensor([2 / 3, 4 / 3, 2, 4]))
