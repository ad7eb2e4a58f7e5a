import pytest
import torch
from support.embeddings import blobs, few_labels

from ssl_toolbox import DataError, FeatureClassifier


def test_selection_starts_with_each_uncovered_cluster_and_skips_copies():
    features, truth = blobs([40] * 4)
    labels = [0] * 3 + [None] * 317
    chosen = FeatureClassifier().fit(torch.cat([features, features]), labels, classes=range(4)).to_label(500)
    assert sorted(truth[chosen[:3]].tolist()) == [1, 2, 3]
    assert sorted(chosen.tolist()) == list(range(3, 160))


def test_skipped_rows_are_passed_over():
    features, truth = blobs([20] * 2)
    classifier = FeatureClassifier().fit(features, few_labels(truth, 2))
    first = classifier.to_label(5)
    assert sorted([*first, *classifier.to_label(99, skip=first)]) == [*range(2, 20), *range(22, 40)]
    with pytest.raises(DataError, match="cannot skip row 40"):
        classifier.to_label(skip=[40])
