"""A challenger's figures on validation labels of which a fifth are wrong, against the truth that made the data."""

import pytest
import torch
import torch.nn.functional as F

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.probe.paired_comparison import PairedComparison

CLASSES, COUNT, HELD = 5, 1500, torch.arange(600)


@pytest.fixture(scope="module")
def noisy():
    """A solution that is right about three times in four, and the true classes."""
    generator, truth = torch.Generator().manual_seed(0), torch.arange(COUNT) % CLASSES
    features = 1.9 * F.one_hot(truth, 16) + torch.randn(COUNT, 16, generator=generator)
    flipped = torch.rand(COUNT, generator=generator) < 0.2
    labels = (truth + flipped * torch.randint(1, CLASSES, (COUNT,), generator=generator)) % CLASSES
    return FeatureClassifier().fit(features, labels).solution_, truth


@pytest.mark.parametrize(("separation", "sign"), [(3.5, 1), (1.0, -1)])
def test_a_challenger_gets_its_true_accuracy_whether_it_is_far_better_or_far_worse(noisy, separation, sign):
    solution, truth = noisy
    noise = torch.randn(len(HELD), CLASSES, generator=torch.Generator().manual_seed(1))
    # For unit normal noise, the calibrated logits are the scores times the separation. These are thrice too sure.
    logits = 3 * separation * (separation * F.one_hot(truth[HELD], CLASSES) + noise)
    result = PairedComparison(solution, HELD, logits)
    accuracy, right = (
        result.estimate(logits[:0]).accuracy,
        100 * float((logits.argmax(1) == truth[HELD]).float().mean()),
    )
    assert accuracy.low < right < accuracy.high
    assert accuracy.value == pytest.approx(right, abs=4)
    assert min(sign * result.gain.low, sign * result.gain.high) > 0
    assert 2 < result.temperature < 4.5
    if sign > 0:  # the solution's own verdicts would have cost it more than that
        by_solution = solution.parts[0].posterior.chance_of(truth[solution.rows])
        assert 100 * by_solution.mean() < right - 8


@pytest.mark.parametrize("count", [40, 80])
def test_one_or_two_held_out_labels_a_class_are_enough_to_allow_for_noise(count):
    generator, truth = torch.Generator().manual_seed(0), torch.arange(400) % 40
    features = 8 * F.one_hot(truth, 48) + torch.randn(400, 48, generator=generator)
    labels = truth.clone()
    labels[torch.arange(400) % 40 // 8 == torch.arange(400) // 80] += 1  # the first two of eight classes, and so on
    labels %= 40
    solution, held = FeatureClassifier().fit(features, labels).solution_, torch.arange(count)
    logits = 10.0 * F.one_hot(truth[held], 40)
    estimate = PairedComparison(solution, held, logits).estimate(logits[:0])
    assert estimate.agreement.value == pytest.approx(80)
    assert estimate.accuracy.value > 95
