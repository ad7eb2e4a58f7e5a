import pytest
import torch
from support.embeddings import rng

from ssl_toolbox.probe.intervals import mean_recall, paired_gain


def test_the_interval_is_wilsons_and_copies_do_not_narrow_it():
    hits, one_class = torch.arange(100) < 90, torch.zeros(100, dtype=torch.long)
    wilson = pytest.approx((0.9, 0.8256, 0.9448), abs=1e-4)
    assert mean_recall(hits, one_class, torch.arange(100)) == wilson
    assert mean_recall(hits.repeat(5), one_class.repeat(5), torch.arange(100).repeat(5)) == wilson


def test_the_balanced_interval_covers_the_truth_under_imbalance():
    classes, recalls = torch.tensor([0] * 200 + [1] * 30 + [2] * 6), torch.tensor([0.98, 0.9, 0.7])
    draws = torch.rand(300, len(classes), generator=rng()) < recalls[classes]
    intervals = [mean_recall(hits, classes, torch.arange(len(classes))) for hits in draws]
    assert sum(low <= recalls.mean() <= high for _, low, high in intervals) >= 0.93 * 300


def test_a_paired_gain_needs_evidence():
    cv_groups, right = torch.arange(100), torch.ones(100, dtype=torch.bool)
    for wrong, clear in ((0, False), (2, False), (15, True)):
        value, low, high = paired_gain(right, cv_groups >= wrong, cv_groups % 2, cv_groups)
        assert value == pytest.approx(wrong / 100)
        assert (low > 0) == clear
        assert high > value
