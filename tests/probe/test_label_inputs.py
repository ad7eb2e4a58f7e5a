"""Labels, groups and marks, in the forms that people hold them."""

import numpy as np
import pytest
import torch
from support.embeddings import blobs, flagged_by

from ssl_toolbox import DataError, FeatureClassifier

FEATURES, TRUTH = blobs([20] * 2)


def with_gaps(names, gap):
    return [gap if row % 2 else names[number] for row, number in enumerate(TRUTH.tolist())]


def assert_learns(labels, names):
    classifier = FeatureClassifier().fit(FEATURES, labels)
    predictions = classifier.predict(FEATURES).tolist()
    assert classifier.classes_.tolist() == sorted(names)
    assert predictions == [names[number] for number in TRUTH]
    assert type(predictions[0]) is type(names[0])
    assert classifier.estimate().held_out == 20
    assert classifier.score(FEATURES, labels) == 1


@pytest.mark.parametrize("names", [("猫", "007"), (70, -3), (True, False), (2.0, 0.0)], ids=str)
@pytest.mark.parametrize("gap", [None, -1, float("nan"), ""], ids=repr)
def test_labels_keep_their_type_around_any_kind_of_gap(names, gap):
    assert_learns(with_gaps(names, gap), names)


@pytest.mark.parametrize("gap", [-1, float("nan")])
def test_gaps_that_numpy_turned_into_text_are_still_gaps(gap):
    assert_learns(np.array(with_gaps("ab", gap)), "ab")


def test_a_minus_one_read_from_a_column_of_names_is_a_gap():
    assert_learns(with_gaps("ab", "-1"), "ab")


@pytest.mark.parametrize(
    ("names", "dtype"), [("ab", "string"), ("ab", object), ((7, 3), "Int64"), ((7, 3), "category")]
)
def test_a_pandas_column_goes_by_position_and_keeps_its_type(names, dtype):
    pd = pytest.importorskip("pandas")
    assert_learns(pd.Series(with_gaps(names, pd.NA), range(40, 0, -1), dtype), names)


def test_a_class_without_labels_keeps_its_column():
    classifier = FeatureClassifier().fit(FEATURES, with_gaps("ac", None), classes=["b", None])
    assert classifier.classes_.tolist() == ["a", "b", "c"]
    assert classifier.predict_proba(FEATURES)[:, 1].max() < 0.1


@pytest.mark.parametrize("none", [None, -1, -2, float("nan")])
@pytest.mark.parametrize("name", [5, 0.5])
def test_samples_in_no_group_are_held_out_singly(name, none):
    assert FeatureClassifier().fit(FEATURES, TRUTH, [name] * 10 + [none] * 30).estimate().folds == 31


@pytest.mark.parametrize("gap", [False, None, float("nan")])
def test_a_gap_confirms_nothing(gap):
    features, labels = blobs([60] * 2)
    labels[:4] = 1
    classifier = FeatureClassifier().fit(features, labels, confirmed=[True] + [gap] * 119)
    assert flagged_by(classifier).nonzero()[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(y=TRUTH[1:]), "40 rows need as many labels"),
        (dict(y=None), "labels, not None"),
        (dict(y=[None] * 40), "one class or none"),
        (dict(y=2 * TRUTH - 1), "-1 and None mean no label"),
        (dict(y=TRUTH / 3), "continuous"),
        (dict(y=["a", 1] * 20), "some labels are text"),
        (dict(y=[object(), object()] * 20), "cannot be sorted"),
        (dict(y=TRUTH, classes=["a"]), "labels and classes are text"),
        (dict(y=TRUTH, groups=torch.arange(3)), "as many groups"),
        (dict(y=TRUTH, confirmed=["no"] * 40), "True or False, not 'no'"),
    ],
)
def test_what_cannot_be_used_is_named(arguments, message):
    with pytest.raises(DataError, match=message):
        FeatureClassifier().fit(FEATURES, **arguments)


def test_there_is_no_score_without_labels():
    with pytest.raises(DataError, match="nothing to score"):
        FeatureClassifier().fit(FEATURES, TRUTH).score(FEATURES, [None] * 40)
