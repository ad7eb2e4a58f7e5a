import math

import pytest
import torch
import torch.nn.functional as F
from support.goldens import assert_matches, identity_case
from support.harness import Passthrough, batch_of, leaf, ready_trainer

from ssl_toolbox import LOSSES, Step
from ssl_toolbox.core.errors import ConfigError

PROBABILITIES = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]])
LABELS = torch.tensor([0, 1])
ROBUST = ["focal", "gce", "sce"]


def random_points():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(4, 3, 6, generator=generator), torch.randint(3, (4, 6), generator=generator)


def trained_loss(criterion, logits, labels):
    trainer = ready_trainer(dict(type="Classifier", loss_x=criterion), num_classes=3)
    return trainer.compute_loss(batch_of(logits, labels=labels), None, Passthrough(), Step(0, 1))["loss"]


@pytest.mark.parametrize("name", ["focal", "focal_alpha"])
@pytest.mark.parametrize("detach", [True, False])
def test_focal_golden(name, detach):
    case = identity_case(name)
    logits = leaf(case["inputs"]["logits"])
    criterion = dict(type="focal", detach_factor=detach, **case["hyperparameters"])
    loss = trained_loss(criterion, logits, case["inputs"]["labels"])
    loss.backward()
    assert_matches(loss, case["expected"]["loss"])
    detached = torch.tensor(case["expected"]["grad_logits_detached_factor"])
    assert torch.allclose(logits.grad, detached, atol=1e-6) == detach


@pytest.mark.parametrize("name", ROBUST)
def test_default_gradients_match_finite_differences(name):
    logits, labels = random_points()
    assert torch.autograd.gradcheck(LOSSES.build(name), (logits.double().requires_grad_(), labels))


@pytest.mark.parametrize(
    ("criterion", "expected"),
    [
        ("focal", [0.25 * math.log(2), 0.81 * math.log(10)]),
        (dict(type="focal", gamma=0), [math.log(2), math.log(10)]),
        ("gce", [(1 - 0.5**0.7) / 0.7, (1 - 0.1**0.7) / 0.7]),
        (dict(type="gce", q=1), [0.5, 0.9]),
        (dict(type="gce", q=1e-7), [math.log(2), math.log(10)]),
        ("sce", [0.1 * math.log(2) + 4 * 0.5, 0.1 * math.log(10) + 4 * 0.9]),
        (
            dict(type="cross_entropy", label_smoothing=0.3),
            [1.2 * math.log(2), 0.9 * math.log(10) - 0.1 * math.log(0.8)],
        ),
    ],
)
def test_closed_forms(criterion, expected):
    assert_matches(LOSSES.build(criterion)(PROBABILITIES.log() + 3, LABELS), expected)


def test_sce_is_cross_entropy_both_ways():
    one_hot = F.one_hot(LABELS, 3).float()
    expected = -6 * (one_hot * PROBABILITIES.log()).sum(1) - 0.1 * (PROBABILITIES * one_hot.clamp(1e-4).log()).sum(1)
    criterion = LOSSES.build(dict(type="sce", alpha=6, beta=0.1, log_zero=math.log(1e-4)))
    torch.testing.assert_close(criterion(PROBABILITIES.log(), LABELS), expected)


@pytest.mark.parametrize("name", [*ROBUST, "cross_entropy"])
def test_soft_targets_mix_the_hard_losses(name):
    criterion, (logits, labels) = LOSSES.build(name), random_points()
    others = (labels + 1) % 3
    soft = (0.3 * F.one_hot(labels, 3) + 0.7 * F.one_hot(others, 3)).movedim(-1, 1)
    assert criterion(logits, soft).shape == (4,)
    torch.testing.assert_close(
        criterion(logits, soft), 0.3 * criterion(logits, labels) + 0.7 * criterion(logits, others)
    )


def test_weighted_cross_entropy_on_points_reduces_as_torch_does():
    (logits, labels), weight = random_points(), [0.2, 1.0, 3.0]
    labels[0, :4] = -100
    expected = F.cross_entropy(logits, labels, torch.tensor(weight))
    torch.testing.assert_close(trained_loss(dict(type="cross_entropy", weight=weight), logits, labels), expected)


@pytest.mark.parametrize("criterion", [*ROBUST, dict(type="focal", gamma=0.5)])
def test_saturated_logits_stay_finite(criterion):
    logits = leaf([[500.0, -500.0], [-500.0, 500.0]])
    losses = LOSSES.build(criterion)(logits, torch.tensor([0, 0]))
    losses.sum().backward()
    assert losses[0] == 0 < losses[1] < math.inf
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        (dict(type="focal", alpha=[1, 2]), "2 class weights for 3 classes"),
        (dict(type="gce", q=0), "greater than 0"),
        (dict(type="sce", log_zero=4), "less than 0"),
        (dict(type="sce", alpha=0, beta=0), "nothing would be learnt"),
    ],
)
def test_bad_keys(criterion, message):
    with pytest.raises(ConfigError, match=message):
        LOSSES.build(criterion, num_classes=3)
