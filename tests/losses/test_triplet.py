import math

import pytest
import torch
import torch.nn.functional as F
from support.goldens import assert_matches, identity_case
from support.harness import Passthrough, batch_of, leaf, ready_trainer

from ssl_toolbox import Step
from ssl_toolbox.losses.triplet import triplet_loss

INPUTS = identity_case("triplet_scale64")["inputs"]
LABELS = torch.tensor(INPUTS["labels"])


@pytest.mark.parametrize("name", ["triplet_scale64", "triplet_scale1"])
def test_loss_and_gradient_match_the_reference(name):
    case = identity_case(name)
    embeddings = leaf(case["inputs"]["embeddings"])
    loss = triplet_loss(embeddings, torch.tensor(case["inputs"]["labels"]), **case["hyperparameters"])
    loss.backward()
    assert_matches(loss, case["expected"]["loss"])
    assert_matches(embeddings.grad, case["expected"]["grad_embeddings"], atol=1e-4)


def test_classes_may_differ_in_size():
    corners, root = torch.tensor([[1.0, 0], [0, 1], [-1, 0]]), math.sqrt(2)
    gaps = torch.tensor([(root + 1e-3) / 2 - 2, (root + 1e-3) / 2 - root, 1e-3 - (2 + root) / 2])
    loss = triplet_loss(corners, torch.tensor([0, 0, 1]), scale=1, pos_weight=0, neg_weight=0)
    assert_matches(loss, float(F.softplus(gaps).mean()))


def test_dropped_samples_are_neither_anchors_nor_partners():
    embeddings, keep = leaf(INPUTS["embeddings"]), torch.arange(9) % 4 > 0
    loss = triplet_loss(embeddings, LABELS, keep)
    loss.backward()
    torch.testing.assert_close(loss, triplet_loss(embeddings[keep], LABELS[keep]))
    assert not embeddings.grad[~keep].any()


@pytest.mark.parametrize(("labels", "keep"), [(LABELS * 0, None), (LABELS, LABELS == 1), (LABELS, LABELS < 0)])
def test_without_negatives_the_loss_and_gradient_are_zero(labels, keep):
    embeddings = leaf(INPUTS["embeddings"])
    loss = triplet_loss(embeddings, labels, keep)
    loss.backward()
    assert loss == 0
    assert not embeddings.grad.any()


def test_equal_embeddings_have_a_finite_gradient():
    embeddings = leaf([[1.0, 2.0]] * 4)
    loss = triplet_loss(embeddings, torch.tensor([0, 0, 1, 1]))
    loss.backward()
    assert_matches(loss, math.log(2))
    assert embeddings.grad.isfinite().all()


def test_autocast_does_not_reach_it():
    embeddings = leaf(INPUTS["embeddings"])
    with torch.autocast("cpu", torch.bfloat16):
        loss = triplet_loss(embeddings, LABELS)
    assert loss.equal(triplet_loss(embeddings, LABELS))


def test_the_term_adds_to_the_criterion_over_the_kept_samples():
    trainer = ready_trainer(dict(type="Classifier", terms=[dict(type="triplet", weight=0.25, scale=1)]))
    features, step = leaf([*INPUTS["embeddings"], [1.0] * 5]), Step(0, 1)
    batch = batch_of(features, labels=[*INPUTS["labels"], 0])
    loss = trainer.supervised_loss(Passthrough()(features), batch, step, keep=torch.arange(10) < 9)
    triplet = identity_case("triplet_scale1")["expected"]["loss"]
    assert_matches(step.logged["loss_triplet"], triplet)
    assert_matches(loss, F.cross_entropy(features[:9], LABELS).item() + 0.25 * triplet)
