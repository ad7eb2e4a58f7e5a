"""The labels decide which layers are read."""

import numpy as np
import pytest
import torch
from support.embeddings import blobs, few_labels, rng

from ssl_toolbox import FeatureClassifier


@pytest.mark.parametrize("followed", [0, 1], ids=["shallow", "deep"])
def test_the_layers_that_show_the_labelled_trait_are_chosen(followed):
    features, classes = blobs([60] * 3, noise=2, width=32)
    order = torch.randperm(180, generator=rng(1))
    both = torch.cat([features, features[order]], 1)  # two traits that have nothing to do with each other
    truth = (classes, classes[order])[followed]
    classifier = FeatureClassifier([16] * 4).fit(both, few_labels(truth, 15))
    assert classifier.layer_weights_.reshape(2, 2).sum(1)[followed] > 0.75
    assert classifier.score(both, truth) > 0.9


def test_without_evidence_the_deepest_is_read_alone():
    features, truth = blobs([30] * 3)
    assert FeatureClassifier([12] * 4).fit(features, few_labels(truth, 1)).layer_weights_.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(("layers", "usable"), [(2, 1), (4, 1), (4, 2), (4, 3), (8, 3)])
def test_layers_past_the_usable_ones_are_not_read(layers, usable):
    features, truth = blobs([30] * 3)
    classifier = FeatureClassifier([48 // layers] * layers, usable_layers=usable).fit(features, truth)
    assert not classifier.layer_weights_[usable:].any()
    cut = features.index_fill(1, torch.arange(48 // layers * usable, 48), 0)
    np.testing.assert_array_equal(classifier.predict_proba(cut), classifier.predict_proba(features))
