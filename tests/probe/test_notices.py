"""What cleaning cannot resolve is left alone, and said."""

import numpy as np
import torch
import torch.nn.functional as F
from support.embeddings import blobs, flagged_by, rng

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.probe.confusions import Confusion
from ssl_toolbox.probe.label_noise import LabelPosterior
from ssl_toolbox.probe.notices import notices_on_labels

NAMES = np.array(["ant", "bee", "cat", "dog", "eel"])


def test_clean_labels_and_ordinary_noise_need_no_notice():
    features, truth = blobs([100] * 3)
    for labels in (truth, truth.where(torch.arange(300) % 10 > 0, (truth + 1) % 3)):
        classifier = FeatureClassifier().fit(features, labels)
        assert classifier.notices_ == []
        assert classifier.noise_rate_ < 0.12


def test_features_that_tell_nothing_are_said_to():
    classifier = FeatureClassifier().fit(torch.randn(300, 48, generator=rng()), torch.arange(300) % 3)
    (notice,) = classifier.notices_
    assert "no better than chance" in notice
    assert np.isnan(classifier.noise_rate_)


def test_two_names_for_one_class_are_named_and_not_flagged():
    features, labels = blobs([300, 150, 150])
    labels[:300:2] = 3
    classifier = FeatureClassifier().fit(features, NAMES[labels])
    (notice,) = classifier.notices_
    assert "cannot be told apart" in notice
    assert [name for name in NAMES if f"'{name}'" in notice] == ["ant", "dog"]
    assert len(classifier.label_issues()) <= 5
    assert np.isnan(classifier.noise_rate_)


def test_a_rare_lookalike_class_is_not_cleaned_away():
    figures, truth = [], torch.arange(4).repeat_interleave(torch.tensor([400, 400, 400, 12]))
    for generator in map(rng, range(0, 800, 100)):
        centers = 0.8 * torch.randn(4, 32, generator=generator)
        centers[3] = centers[0] + 2 * F.normalize(torch.randn(32, generator=generator), dim=0)
        features = centers[truth] + torch.randn(len(truth), 32, generator=generator)
        rare = centers[3] + torch.randn(500, 32, generator=generator), [3] * 500
        cleaned, plain = (FeatureClassifier(clean=clean).fit(features, truth) for clean in (True, False))
        figures.append([flagged_by(cleaned)[truth == 3].sum(), cleaned.score(*rare), plain.score(*rare)])
    flagged, recall, without_cleaning = np.mean(figures, 0)
    assert flagged <= 1
    assert recall > max(0.4, without_cleaning - 0.04)


def test_nearly_half_of_each_class_labelled_as_the_next_is_said_to_be_unresolved():
    features, truth = blobs([200] * 5, noise=1.15, width=32)
    wrong = torch.arange(1000) % 20 < 9
    classifier = FeatureClassifier().fit(features, NAMES[(truth + wrong) % 5])
    pairs = [(f"'{one}'", f"'{other}'") for one, other in zip(NAMES, np.roll(NAMES, -1), strict=True)]
    named = [pair for pair in pairs if any(all(name in notice for name in pair) for notice in classifier.notices_)]
    assert len(named) >= 3
    assert np.isnan(classifier.noise_rate_)


def test_each_pair_is_named_once_and_the_sixth_is_only_counted():
    pairs = [(1, 0), *((number, number + 1) for number in range(7))]
    confusions = [Confusion(*pair, confused=40, total=100, cause="noise") for pair in pairs]
    notices = notices_on_labels(
        LabelPosterior(torch.zeros(800, 1), torch.ones(800, 1), confusions=confusions), "abcdefgh"
    )
    assert len(notices) == 6
    assert "'b' and 'a' are heavily mixed: 40 of the 100" in notices[0]
    assert notices[-1].startswith("2 more pairs")
