import numpy as np
import pandas as pd
import pytest
import torch
from support.embeddings import blobs, few_labels, rng

from ssl_toolbox import DataError, FeatureClassifier

FEATURES, TRUTH = blobs([40] * 3)
LABELS = few_labels(TRUTH, 20)


def test_a_feature_that_is_not_finite_is_named():
    with pytest.raises(DataError, match="row 2"):
        FeatureClassifier().fit(torch.eye(4).index_fill(0, torch.tensor(2), torch.nan), [0, 1, 0, 1])


@pytest.mark.parametrize(
    "form",
    [
        torch.Tensor.tolist,
        torch.Tensor.double,
        torch.Tensor.half,
        torch.Tensor.bfloat16,
        list,
        torch.nn.Parameter,
        np.asfortranarray,
    ],
)
def test_features_may_come_in_any_form(form):
    features = FEATURES.bfloat16().float()  # which each of the forms holds exactly
    expected = FeatureClassifier().fit(features, LABELS).predict_proba(features)
    np.testing.assert_allclose(
        FeatureClassifier().fit(form(features), LABELS).predict_proba(form(features)), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    "features", [FEATURES[:, 0], FEATURES[:, :0], FEATURES.to_sparse(), [["a"]] * 120, FEATURES.cfloat()]
)
def test_anything_but_a_dense_matrix_of_real_numbers_is_refused(features):
    with pytest.raises(DataError, match="dense"):
        FeatureClassifier().fit(features, LABELS)


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_the_scale_of_the_features_changes_nothing(scale):
    expected = FeatureClassifier().fit(FEATURES, LABELS).predict_proba(FEATURES)
    found = FeatureClassifier().fit(scale * FEATURES, LABELS).predict_proba(scale * FEATURES)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_classes_that_differ_only_in_magnitude_are_told_apart():
    column = (10 * (TRUTH + 1) + torch.randn(120, generator=rng()))[:, None]
    classifier = FeatureClassifier().fit(column, TRUTH)
    assert classifier.score(column, TRUTH) > 0.98
    assert classifier.estimate().accuracy.value > 95


@pytest.mark.parametrize("size", [1e6, 1e20, 3e38])
@pytest.mark.parametrize("row", [0, 30], ids=["labelled", "unlabelled"])
def test_one_huge_row_is_unknown_and_spoils_nothing(row, size):
    features = (FEATURES / 100).index_fill(0, torch.tensor(row), size)
    classifier = FeatureClassifier().fit(features, LABELS)
    unknown = classifier.unknown_scores()
    assert np.isfinite(unknown).all()
    assert unknown[row] > 0.5
    assert (unknown > 0.5).sum() <= 3
    assert np.isfinite(classifier.predict_proba(features)).all()
    assert classifier.score(features, TRUTH) > 0.98


def test_constant_features_give_even_odds_and_a_notice():
    classifier = FeatureClassifier().fit(torch.ones(120, 8), TRUTH)
    np.testing.assert_allclose(classifier.predict_proba(torch.ones(1, 8)), 1 / 3, atol=1e-3)
    assert "no better than chance" in classifier.notices_[0]


def test_a_frame_with_its_columns_in_another_order_is_refused():
    labels = np.arange(40) % 2
    frame = pd.DataFrame(np.eye(2)[labels] + np.random.default_rng(0).normal(0, 0.1, (40, 2)), columns=["a", "b"])
    fitted = FeatureClassifier().fit(frame, labels)
    assert (fitted.score(frame, labels), fitted.feature_names_in_.tolist()) == (1, ["a", "b"])
    with pytest.raises(DataError, match="must be in the same order"):
        fitted.predict(frame[["b", "a"]])
