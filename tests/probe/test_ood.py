import pytest
import torch
from support.embeddings import blobs

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.ood_detector import UNKNOWN


def unknown_scores(features, labels):
    return torch.tensor(FeatureClassifier().fit(features, labels).unknown_scores())


@pytest.mark.parametrize("counts", [(4, 4, 4, 4), (100, 100, 100, 4)])
def test_an_unseen_class_is_unknown_and_sparsely_labelled_ones_are_not(counts):
    features, truth = blobs([150] * 5)
    labels = truth.where(torch.arange(750) % 150 < torch.tensor([*counts, 0])[truth], NO_LABEL)
    unknown = unknown_scores(features, labels) > UNKNOWN
    assert unknown[truth == 4].float().mean() > 0.95
    assert unknown[truth < 4].float().mean() < 0.02


def test_evenly_scattered_samples_are_known_and_an_unseen_class_is_not():
    # In many dimensions, noise puts every sample about equally far from the labelled ones.
    generator, truth = torch.Generator().manual_seed(0), torch.arange(3000) % 5
    features = 0.25 * torch.randn(5, 768, generator=generator)[truth] + torch.randn(3000, 768, generator=generator)
    labels = truth.where((torch.arange(3000) < 1500) & (truth < 4), -1)
    unknown = unknown_scores(features, labels)[1500:] > UNKNOWN
    assert unknown[truth[1500:] < 4].float().mean() < 0.02
    assert unknown[truth[1500:] == 4].float().mean() > 0.95
