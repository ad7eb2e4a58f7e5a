import numpy as np
import pytest
import torch
from support.embeddings import blobs, few_labels, rng

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.probe.noise_model import NoiseModel
from ssl_toolbox.probe.ridge import Shortlist
from ssl_toolbox.probe.votes import Votes


def calibration_error(classifier, features, truth):
    probabilities = classifier.predict_proba(features)
    confidence, hits = probabilities.max(1), probabilities.argmax(1) == truth.numpy()
    return np.abs(np.bincount((10 * confidence).astype(int), hits - confidence)).sum() / len(hits)


@pytest.mark.parametrize("sharpness", [4.0, 15.0])
def test_the_sharpness_that_labels_were_drawn_with_is_found(sharpness):
    scores = 0.2 * torch.randn(3000, 5, generator=rng())
    labels = (sharpness * scores).softmax(1).multinomial(1, generator=rng(1))[:, 0]
    noise = NoiseModel(Shortlist.of(scores, labels), Votes.single(labels * 0 - 1), labels >= 0, torch.ones(3000), 5, 0)
    assert noise.sharpness == pytest.approx(sharpness, rel=0.1)


@pytest.mark.parametrize(("noise", "flipped"), [(1.5, False), (2.5, False), (4.0, False), (2.0, True)])
def test_confidence_is_the_share_of_right_answers(noise, flipped):
    features, truth = blobs([200] * 5, noise, draw=1)
    labels = few_labels(truth, 100)
    if flipped:
        others = (truth + torch.randint(1, 5, truth.shape, generator=rng())) % 5
        labels = labels.where((labels < 0) | (torch.arange(1000) % 5 > 0), others)
    assert calibration_error(FeatureClassifier().fit(features, labels), *blobs([600] * 5, noise, draw=2)) < 0.05


def test_among_many_classes_guesses_are_as_right_as_reported_and_as_confident():
    features, truth = blobs([10] * 200, noise=1.75, width=128)
    labels = few_labels(truth, 5)
    labeled, classifier = labels >= 0, FeatureClassifier().fit(features, labels)
    rest = features[~labeled], truth[~labeled]
    accuracy = classifier.score(*rest)
    assert 100 * accuracy == pytest.approx(classifier.estimate().accuracy.value, abs=3)
    assert accuracy >= FeatureClassifier().fit(features[labeled], truth[labeled]).score(*rest) - 0.01
    assert classifier.predict_proba(rest[0]).max(1).mean() == pytest.approx(accuracy, abs=0.05)
