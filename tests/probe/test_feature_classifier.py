"""`FeatureClassifier` as an estimator."""

import os
import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support.embeddings import blobs, few_labels, untidy_set

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.probe.feature_index import FeatureIndex
from ssl_toolbox.probe.graph_prior import GraphPrior

FEATURES, TRUTH = blobs([40] * 3)
LABELS = few_labels(TRUTH, 5)

DEPARTURES = {
    "check_classifiers_classes": "-1 means no label",
    "check_supervised_y_2d": "a column of labels is taken without a warning",
    "check_dtype_object": "a feature that is no number is a ValueError, like all bad input",
    "check_complex_data": "refused in other words",
    "check_estimators_empty_data_messages": "refused in other words",
    "check_requires_y_none": "refused in other words",
}


def everything(classifier, features):
    estimate = vars(classifier.estimate()) | {"confusion": classifier.estimate().confusion.tolist()}
    arrays = (classifier.predict_proba(features), classifier.unknown_scores(), classifier.to_label())
    return [array.tolist() for array in arrays], classifier.label_issues(), classifier.notices_, estimate


@parametrize_with_checks([FeatureClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    if reason := DEPARTURES.get(check.func.__name__):
        pytest.skip(reason)
    check(estimator)


def test_it_is_tuned_in_a_pipeline_and_scored_on_the_labelled_rows():
    names = np.array(["ant", "bee", "cat", ""])
    pipeline = make_pipeline(StandardScaler(), FeatureClassifier())
    search = GridSearchCV(pipeline, {"featureclassifier__hops": np.array([0, 4])}, cv=2, error_score="raise")
    search.fit(FEATURES.numpy(), names[LABELS])
    assert search.best_score_ > 0.9
    assert (search.predict(FEATURES.numpy()) == names[TRUTH]).mean() > 0.95


def test_a_clone_keeps_the_arguments_and_nothing_that_was_learnt():
    fitted = FeatureClassifier([16, 32], hops=3, clean=False).fit(FEATURES, LABELS)
    assert vars(clone(fitted)) == fitted.get_params()
    for method in ("label_issues", "unknown_scores", "to_label", "estimate"):
        with pytest.raises(NotFittedError):
            getattr(clone(fitted), method)()


def test_a_pickled_one_answers_alike():
    features, _, labels, _ = untidy_set()
    fitted = FeatureClassifier().fit(features, labels)
    assert everything(pickle.loads(pickle.dumps(fitted)), features) == everything(fitted, features)


def test_it_leaves_no_trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "TMPDIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    features, labels, random_state = FEATURES.clone(), LABELS.clone(), torch.get_rng_state()
    everything(FeatureClassifier().fit(features, labels), features)
    assert os.listdir() == []
    assert features.equal(FEATURES)
    assert labels.equal(LABELS)
    assert torch.get_rng_state().equal(random_state)


def test_a_refit_equals_a_fresh_fit_and_computes_no_geometry(monkeypatch):
    features, truth, labels, _ = untidy_set()
    earlier = few_labels(truth, 5).where(truth < 3, -1)
    fresh = everything(FeatureClassifier([12, 20]).fit(features, labels), features)
    classifier = FeatureClassifier([12, 20]).fit(features, earlier)
    everything(classifier, features)
    monkeypatch.setattr(FeatureIndex, "__init__", None)
    monkeypatch.setattr(GraphPrior, "of", None)
    assert everything(classifier.fit(features.numpy().copy(), labels), features) == fresh


def test_features_changed_in_place_and_new_arguments_are_noticed():
    features = FEATURES.clone()
    classifier = FeatureClassifier().fit(features, LABELS)
    features[77] = features[0]
    for arguments in ({}, {"neighbors": 3}, {"widths": [8, 40]}, {"hops": 1}):
        classifier.set_params(**arguments).fit(features, LABELS)
        assert everything(classifier, features) == everything(clone(classifier).fit(features, LABELS), features)


@pytest.fixture
def double_by_default():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture(scope="module")
def usual():
    return everything(FeatureClassifier().fit(FEATURES, LABELS), FEATURES)


def test_torchs_default_type_changes_nothing_and_is_kept(usual, double_by_default):
    assert everything(FeatureClassifier().fit(FEATURES, LABELS), FEATURES) == usual
    assert torch.get_default_dtype() == torch.float64


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu"), lambda: torch.device("meta")])
def test_torchs_modes_change_nothing(mode, usual):
    with mode():
        classifier = FeatureClassifier().fit(FEATURES, LABELS)
        assert everything(classifier, FEATURES) == usual
    assert everything(classifier.fit(FEATURES, LABELS), FEATURES) == usual


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"neighbors": 0}, "neighbors"), ({"balance": -1}, "balance"), ({"widths": [8, 8]}, "add up to 16, but X has 48")],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        FeatureClassifier(**arguments).fit(FEATURES, LABELS)
