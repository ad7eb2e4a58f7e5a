import pytest
import torch
from scipy.stats import norm

from ssl_toolbox.probe.operating_point import at_threshold, leads_of, operating_point


def point_for(positives, negatives, recall=0.98, groups=None):
    leads = torch.cat([positives, negatives])
    groups = torch.arange(len(leads)) if groups is None else groups
    return operating_point(leads, torch.arange(len(leads)) >= len(positives), groups, "good", recall)


@pytest.mark.parametrize(("count", "needed"), [(0, 149), (59, 90), (148, 1), (149, 0)])
def test_a_promise_of_98_takes_149_labels(count, needed):
    """0.98 to the power of n first falls below 0.05 at n = 149."""
    point = point_for(-torch.rand(count), torch.ones(5))
    assert point.labels_needed == needed
    assert point.promised == pytest.approx(100 * 0.05 ** (1 / count) if count else 0)


def test_the_promise_holds_95_times_in_100_and_is_not_needlessly_strict():
    generator = torch.Generator().manual_seed(0)
    draws = (torch.randn(2, 500, generator=generator) for _ in range(400))
    recalls = torch.tensor([norm.cdf(point_for(each[0], each[1] + 2, 0.95).threshold) for each in draws])
    assert 0.93 < (recalls >= 0.95).float().mean() < 0.995


def test_a_group_counts_once_by_its_worst_image():
    point = point_for(torch.tensor([-5.0, 1, -3, -4]), torch.tensor([0.5, 3]), groups=torch.tensor([0, 0, 1, 1, 2, 3]))
    assert (point.positives, point.threshold, point.false_alarms.value) == (2, 2, 50)


def test_an_unknown_image_never_passes():
    logits, unknown = torch.tensor([[9.0, 0, 1], [9, 0, 1], [2, 0, 1]]), torch.tensor([0.1, 0.9, 0.1])
    assert leads_of(logits, unknown, 0).tolist() == [8, -torch.inf, 1]
    assert at_threshold(logits, unknown, 0, 1.5).argmax(1).tolist() == [0, 2, 2]
    assert at_threshold(logits, unknown, 0, -100).argmax(1).tolist() == [0, 2, 0]
