import json

import pytest
import torch
import torch.nn.functional as F
from support.goldens import assert_matches
from support.paths import GOLDEN

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import HEADS

CASES = json.loads((GOLDEN / "identity.json").read_text())["cases"]
MARGIN_HEADS = ["ArcFace", {"type": "ArcFace", "guard": False}, "CosFace"]


def head_with(spec, weight):
    head = HEADS.build(spec, in_features=weight.shape[1], num_classes=weight.shape[0])
    head.load_state_dict({"weight": weight})
    return head


def run_case(name, kind):
    case = CASES[name]
    head = head_with({"type": kind, **case["hyperparameters"]}, torch.tensor(case["inputs"]["class_weights"]))
    features = torch.tensor(case["inputs"]["embeddings"], requires_grad=True)
    labels = torch.tensor(case["inputs"]["labels"])
    logits = head(features, labels)
    return features, logits, F.cross_entropy(logits, labels, reduction="none"), case["expected"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("head_normsoftmax", "NormSoftmax"),
        ("head_arcface", "ArcFace"),
        ("head_arcface_unguarded", "ArcFace"),
        ("head_cosface", "CosFace"),
    ],
)
def test_golden_logits_loss_and_gradient(name, kind):
    features, logits, losses, expected = run_case(name, kind)
    losses.mean().backward()
    assert_matches(logits, expected["logits"], atol=5e-4)
    assert_matches(losses.mean(), expected["loss"], atol=5e-4)
    assert_matches(features.grad, expected["grad_embeddings"], atol=5e-4)


def test_golden_gradient_norms():
    features, _, losses, expected = run_case("embedding_grad_norm", "ArcFace")
    losses.sum().backward()
    assert_matches(features.grad.norm(dim=1), expected["grad_norms"], atol=5e-4)


@pytest.mark.parametrize("spec", MARGIN_HEADS)
def test_margin_touches_only_the_given_labels(spec):
    head = head_with(spec, torch.eye(3))
    features = torch.tensor([[3.0, 2.0, 1.0]]).repeat(3, 1)
    plain, with_margin = head(features), head(features, torch.tensor([1, NO_LABEL, 0]))
    torch.testing.assert_close(plain, 64 * features / 14**0.5)
    assert (with_margin != plain).nonzero().tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize("spec", MARGIN_HEADS)
def test_gradients_are_finite_for_parallel_opposite_and_zero_features(spec):
    head = head_with(spec, torch.eye(2))
    features = torch.tensor([[1.0, 0.0], [-1.0, 0.0], [1.0, 0.0], [0.0, 0.0]], requires_grad=True)
    head(features, torch.tensor([0, 0, NO_LABEL, 1])).sum().backward()
    assert features.grad.isfinite().all()
    assert head.weight.grad.isfinite().all()


def test_a_margin_in_degrees_is_refused():
    with pytest.raises(ConfigError, match=r"^m: got 28\.6"):
        HEADS.build({"type": "ArcFace", "m": 28.6}, in_features=4, num_classes=3)
