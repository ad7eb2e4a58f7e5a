import torch
from support.embeddings import blobs

from ssl_toolbox import FeatureClassifier


def test_selection_starts_with_each_uncovered_cluster_and_skips_copies():
    features, truth = blobs([40] * 4)
    labels = [0] * 3 + [None] * 317
    chosen = FeatureClassifier().fit(torch.cat([features, features]), labels, classes=range(4)).to_label(500)
    assert sorted(truth[chosen[:3]].tolist()) == [1, 2, 3]
    assert sorted(chosen.tolist()) == list(range(3, 160))
