"""DeFixMatch, Dash, ReMixMatch, ProMix and the long-tail terms, against plain transcriptions of their formulas."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from support.harness import batch_of, learner_of, ready_trainer, tiny
from support.mixup import assert_same_loss_and_gradients, plain_mix, plain_sharpen, seeded_draws, small_network

from ssl_toolbox import ConfigError, FixMatch, Network, Step, build_model, build_trainer
from ssl_toolbox.losses.mixing import fmix_mask
from ssl_toolbox.trainers.parts.darp import _pruned

LABELS = torch.tensor([0, 1, 2, 3])


class Identity(Network):
    """Its inputs are its features and its logits."""

    def embed(self, inputs):
        return inputs

    def classify(self, features, labels=None):
        return features


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def logits(rows):
    return (3 * torch.randn(rows, 5)).requires_grad_()


def fixmatch_loss(weak, strong, threshold):
    confidence, pseudo_label = weak.softmax(1).max(1)
    assert 0 < (confidence >= threshold).sum() < len(weak)
    return (F.cross_entropy(strong, pseudo_label, reduction="none") * (confidence >= threshold)).mean()


def test_defixmatch_subtracts_its_loss_on_the_labelled_samples():
    x_weak, x_strong, weak, strong = logits(4), logits(4), logits(8), logits(8)
    batches = batch_of(x_weak, x_strong, labels=LABELS), batch_of(weak, strong)
    loss = ready_trainer(dict(type="DeFixMatch", threshold=0.7)).compute_loss(*batches, Identity(), Step(0, 9))["loss"]
    supervised = (F.cross_entropy(x_weak, LABELS) + F.cross_entropy(x_strong, LABELS)) / 2
    torch.testing.assert_close(
        loss, supervised + (fixmatch_loss(weak, strong, 0.7) - fixmatch_loss(x_weak, x_strong, 0.7)) / 2
    )


def test_labelled_samples_borrow_the_strong_view_unless_it_may_not_match():
    loaders = {k: v.loader for k, v in learner_of(tiny(train=dict(trainer="DeFixMatch"))).experiment.streams.items()}
    assert [type(each) for each in loaders["labeled"].pipelines[1]._batched_part] == [
        type(each) for each in loaders["unlabeled"].pipelines[1]._batched_part
    ]
    with pytest.raises(ConfigError, match="has 1 pipeline"):
        learner_of(tiny(train=dict(trainer="DeFixMatch"), data=dict(labeled_pipelines=[["ToTensor"]])))


def test_dashs_threshold_decays_from_the_warm_ups_loss_and_its_targets_harden():
    trainer = ready_trainer(dict(type="Dash", C=0.25, gamma=2, rho_min=0.2, warmup_steps=2, interval=2))
    warm, kinds = [], set()
    for index in range(12):
        labeled, weak, strong = logits(4), logits(8), logits(8)
        returned = trainer.compute_loss(
            batch_of(labeled, labels=LABELS), batch_of(weak, strong), Identity(), Step(index, 99)
        )
        if index < 2:
            warm.append(F.cross_entropy(labeled, LABELS).item())
            assert returned["loss_u"] == 0
            continue
        rho = max(0.2, 0.25 * np.mean(warm) / 2 ** ((index - 2) // 2))
        targets = (weak / 0.5).softmax(1) if rho > 0.2 else weak.argmax(1)
        mask = F.cross_entropy(weak, targets, reduction="none") <= rho
        torch.testing.assert_close(
            returned["loss_u"], (F.cross_entropy(strong, targets, reduction="none") * mask).mean()
        )
        kinds |= {rho > 0.2} if mask.any() else set()
    assert kinds == {True, False}


def test_remixmatch_follows_its_formulas():
    model, given = small_network(), torch.tensor([0, 0, 0, 1, 2, 3, 4, 4])
    x, weak, first, second = (3 * torch.randn(4, 3) for _ in range(4))
    trainer = ready_trainer(dict(type="ReMixMatch", ramp=0.5), labels=given, feature_dim=8)
    share, partners, generator = seeded_draws(0.75, 16)
    batches = batch_of(x, labels=LABELS), batch_of(weak, first, second)
    actual = trainer.compute_loss(*batches, model, Step(25, 100, generator))["loss"]

    q = model(weak).logits.detach().softmax(1)
    q = torch.stack([plain_sharpen(row * given.bincount() / q.mean(0), 0.5) for row in q])
    inputs = torch.stack(plain_mix(torch.cat([x, first, second, weak]), share, partners))
    targets = torch.stack(plain_mix(torch.cat([F.one_hot(LABELS, 5), q, q, q]), share, partners))
    losses = F.cross_entropy(model(inputs).logits, targets, reduction="none")
    expected = losses[:4].mean() + 0.5 * (1.5 * losses[4:].mean() + 0.5 * F.cross_entropy(model(first).logits, q))
    assert_same_loss_and_gradients(actual, expected, model)


def test_remixmatchs_rotation_head_is_asked_for_the_turn_that_was_made():
    class Corners(Identity):
        def embed(self, images):  # a quarter turn takes the top left corner to the bottom left
            return images.flatten(1)[:, [0, 2, 3, 1]]

    trainer, images = (
        ready_trainer("ReMixMatch", feature_dim=4),
        torch.tensor([[[[30.0, 0], [0, 0]]]]).repeat(20, 1, 1, 1),
    )
    trainer.rotation_head.load_state_dict({"weight": torch.eye(4), "bias": torch.zeros(4)})
    assert trainer.rotation_loss(images, Corners(), Step(0, 1)) < 1e-6


def promix(**keys):
    run = dict(labels=torch.tensor([0, 0, 0, 0, 0, 0, 1, 1, 1, 2]), new_network=small_network, feature_dim=8)
    return ready_trainer(dict(type="ProMix", warmup_steps=10, ramp_steps=30, **keys), small_network(), **run)


def test_promix_keeps_an_equal_quota_of_each_class_by_each_networks_own_losses():
    trainer, losses = promix(rho=1.0), torch.tensor([5.0, 1, 4, 2, 6, 3, 9, 7, 8, 99])
    trainer.divide(torch.stack([losses, -losses], 1))
    assert [own.nonzero()[:, 0].tolist() for own in trainer.small_loss.T] == [[1, 3, 7, 8, 9], [0, 4, 6, 8, 9]]


def test_promix_adds_confident_matches_and_later_agreements_up_to_nine_tenths():
    trainer, labels = promix(relabel_from=0.5), torch.zeros(10, dtype=torch.long)
    trainer.small_loss[6:] = False
    first = torch.zeros(10, 5)
    first[6, 0], first[7, 1], first[8, 2], first[9, 3] = 20, 8, 9, 10
    second = first.clone()
    second[9] = second[9].roll(1)
    both, batch = torch.stack([first, second]), batch_of(first, labels=labels)
    assert trainer.select(both, batch, Step(49, 100))[0][0].tolist() == [True] * 7 + [False] * 3
    trusted, relabeled = trainer.select(both, batch, Step(50, 100))
    assert (trusted[0, 7:].tolist(), relabeled[0, 7:].tolist()) == ([True, True, False], [1, 2, 0])
    trusted, relabeled = trainer.select(torch.stack([first, first]), batch, Step(50, 100))
    assert (trusted[1, 7:].tolist(), relabeled[1, 7:].tolist()) == ([False, True, True], [0, 2, 3])


@pytest.mark.parametrize(("index", "gamma", "beta"), [(20, 0.5, 0.025), (60, 1, 0.075), (80, 1, 0)])
def test_promix_follows_its_formulas(index, gamma, beta):
    trainer, model, trusted = promix(), small_network(), torch.tensor([False, True, False, True])
    trainer.priors.copy_(torch.rand(2, 2, 5).softmax(2))
    weak, strong = 3 * torch.randn(2, 4, 3)
    share, partners, generator = seeded_draws(4.0, 4)
    batch, step = batch_of(weak, strong, labels=LABELS), Step(index, 100, generator)
    actual = trainer.loss_of(0, model(torch.cat([weak, strong])), batch, trusted, step)

    prior, other_prior = 0.8 * trainer.priors[0].log()
    auxiliary, partners = trainer.auxiliary[0], [[1, 3].index(row) for row in partners if trusted[row]]

    def both(inputs, targets):
        output = model(inputs)
        return sum(F.cross_entropy(z + prior, targets) for z in (output.logits, auxiliary(output.features)))

    y = F.one_hot(LABELS[trusted], 5).float()
    blends = [torch.stack(plain_mix(each, share, partners)) for each in (weak[trusted], y)]
    q = torch.stack([plain_sharpen((z - other_prior).softmax(0), 0.5) for z in model(weak[~trusted]).logits.detach()])
    on_weak, on_strong = (
        F.cross_entropy(auxiliary(model(v[~trusted]).features) + other_prior, q) for v in (weak, strong)
    )
    expected = both(weak[trusted], y) + gamma * (both(strong[trusted], y) + both(*blends))
    assert_same_loss_and_gradients(actual, expected + beta * (on_weak + gamma * on_strong), model, auxiliary)


def test_fmix_masks_are_blotches_of_any_size():
    np.random.seed(0)
    masks = torch.from_numpy(np.stack([fmix_mask(32, 24) for _ in range(200)]))
    assert np.quantile(masks.mean((1, 2)), [0.25, 0.75]) == pytest.approx([0.25, 0.75], abs=0.08)
    assert masks.diff().abs().mean() < 0.08  # independent pixels would give a third


def test_debiaspl_shifts_the_weak_logits_down_and_the_strong_ones_up():
    term = dict(type="DebiasPL", tau=0.7, momentum=0.5)
    trainer, mean = ready_trainer(dict(type="FixMatch", threshold=0.7, terms=[term])), torch.full((5,), 0.2)
    for index in range(3):
        weak, strong = logits(8), logits(8)
        returned = trainer.compute_loss(
            batch_of(logits(4), labels=LABELS), batch_of(weak, strong), Identity(), Step(index, 9)
        )
        mean = (mean + weak.softmax(1).mean(0)) / 2
        torch.testing.assert_close(
            returned["loss_u"], fixmatch_loss(weak - 0.7 * mean.log(), strong + 0.7 * mean.log(), 0.7)
        )


def test_darp_finds_the_optimum_of_its_programme_over_the_samples_seen():
    term = dict(type="DARP", shares=[3, 2, 1], alpha=9, start=0, iterations=200)
    (darp,) = ready_trainer(dict(type="FixMatch", terms=[term]), num_classes=3, labels=torch.arange(3)).terms
    weak = torch.randn(6, 3)
    refined = darp.weak_logits(weak, batch_of(weak), Step(0, 9)).softmax(1)  # six of the pool's twelve

    p = weak.softmax(1) * torch.tensor([3, 2, 1]) / weak.softmax(1).sum(0)
    p = (p / p.sum(1, keepdim=True)).double().numpy()
    weights = 1 / -(p * np.log(p)).sum(1, keepdims=True)
    sums = dict(type="eq", fun=lambda q: np.r_[q.reshape(6, 3).sum(1) - 1, q.reshape(6, 3).sum(0)[:2] - [3, 2]])
    best = minimize(
        lambda q: (weights * q.reshape(6, 3) * np.log(q.reshape(6, 3) / p)).sum(),
        p.ravel(),
        constraints=sums,
        bounds=[(1e-9, 1)] * 18,
        tol=1e-12,
    )
    assert refined.flatten().tolist() == pytest.approx(best.x, abs=1e-3)


def test_darp_keeps_only_each_class_s_likeliest_samples():
    term = dict(type="DARP", shares=[3, 1], alpha=1, start=0)
    (darp,) = ready_trainer(dict(type="FixMatch", terms=[term]), num_classes=2, labels=torch.arange(2)).terms
    weak = torch.tensor([[0, 1.0], [0, 2], [0, 3], [0, 4]])
    assert darp.weak_logits(weak, batch_of(weak), Step(0, 9)).argmax(1).tolist() == [0, 0, 0, 1]
    assert _pruned(weak.softmax(1), *darp.solution[:2])[0].exp().amax(1).min() > 0.99


def test_cossl_draws_classes_evenly_and_blends_the_rare_ones():
    labels, model = torch.tensor([0] * 8 + [1] * 2), small_network()
    (cossl,) = ready_trainer(dict(type="FixMatch", terms=["CoSSL"]), model, labels=labels, feature_dim=8).terms
    rows, _, shares = cossl.draw(20_000, 8, Step(0, 9))
    is_rare = labels[rows] == 1
    assert is_rare.float().mean() == pytest.approx(0.5, abs=0.02)
    assert (shares[~is_rare] == 1).all()
    assert (shares[is_rare] < 1).float().mean() == pytest.approx(0.75, abs=0.02)
    assert shares[shares < 1].mean() == pytest.approx(0.8, abs=0.01)


def test_cossls_head_spares_the_trunk_and_later_gives_the_pseudo_labels():
    def trained(terms):
        learner = learner_of(tiny(train=dict(trainer=dict(type="FixMatch", threshold=0.1, terms=terms))))
        for _ in range(8):
            learner.update()
        return learner.experiment

    plain, silent, speaking = (trained([dict(type="CoSSL", start=start)][: start != 0]) for start in (0, 1, 0.5))
    assert silent.reported == "cossl"
    torch.testing.assert_close(silent.model.state_dict(), plain.model.state_dict())
    assert not torch.allclose(speaking.model.head.weight, plain.model.head.weight)


@pytest.mark.parametrize(
    "name", ["AdaMatch", "Dash", "DeFixMatch", "FixMatchCCSSL", "FreeMatch", "IOMatch", "SimMatch"]
)
def test_the_whole_family_calls_a_debiaser(name, monkeypatch):
    learner = learner_of(tiny(train=dict(trainer=dict(type=name, terms=["DebiasPL"])), model=dict(proj=True)))
    (term,), strong = learner.experiment.trainer.terms, []
    monkeypatch.setattr(term, "strong_logits", lambda logits: strong.append(logits) or logits)
    learner.update()
    assert len(strong) == 1
    assert term.mean.std() > 0


def test_a_subclass_that_passes_it_by_is_stopped(monkeypatch):
    monkeypatch.setattr(FixMatch, "guided", lambda self, weak, *_: weak)
    with pytest.raises(ConfigError, match="pseudo-labels without DARP"):
        learner_of(tiny(train=dict(trainer=dict(type="FixMatch", terms=["DARP"])))).update()


def test_cossl_discards_no_other_correction():
    terms, means = ["DebiasPL", dict(type="CoSSL", start=0)], []
    for order in (terms, terms[::-1]):
        (learner := learner_of(tiny(train=dict(trainer=dict(type="FixMatch", terms=order))))).update()
        means.append(learner.experiment.trainer.debiasers[order.index("DebiasPL")].mean)
    torch.testing.assert_close(*means)


def test_an_extended_dash_run_does_not_warm_up_again():
    short, long = ready_trainer("Dash", total_steps=100), ready_trainer("Dash", total_steps=5000)
    long.load_state_dict(short.state_dict())
    assert (long.warmup, long.period) == (10, 1)


def test_defixmatch_refuses_a_supervised_loss_that_the_subtraction_outgrows():
    with pytest.raises(ConfigError, match="same criterion"):
        build_trainer(dict(type="DeFixMatch", loss_x="gce"))


def test_another_trainer_refuses_one():
    with pytest.raises(ConfigError, match="DARP is for the FixMatch family, and MixMatch is not"):
        build_trainer(dict(type="MixMatch", terms=["DARP"]))


def sigmoid_loss(scores, targets, **keys):
    trainer = build_trainer(dict(type="Classifier", **keys), num_classes=5, multi_label=True)
    return trainer.supervised_loss(Identity()(scores), batch_of(scores, labels=targets), Step(0, 1))


def test_ghm_gives_every_occupied_bin_of_labels_the_same_weight():
    scores, targets = logits(8), F.one_hot(torch.arange(8) % 5)
    losses = F.binary_cross_entropy_with_logits(scores, targets.float(), reduction="none")
    bins = ((scores.sigmoid() - targets).abs() * 10).long()
    expected = 5 * torch.stack([losses[bins == each].mean() for each in bins.unique()]).mean()
    actual = sigmoid_loss(scores, targets, reweight=dict(type="GHM", bins=10, max_ratio=math.inf))
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, scores)) for loss in (actual, expected)))
    torch.testing.assert_close(sigmoid_loss(scores, targets, reweight=dict(type="GHM", bins=1)), losses.sum(1).mean())


def test_the_binary_focal_loss_is_torchvisions():
    from torchvision.ops import sigmoid_focal_loss

    scores, targets = logits(8), F.one_hot(torch.arange(8) % 5)
    expected = sigmoid_focal_loss(scores, targets.float(), alpha=0.25, gamma=2).sum(1).mean()
    torch.testing.assert_close(sigmoid_loss(scores, targets, loss_x="binary_focal"), expected)


def test_one_vs_rest_makes_classes_labels_and_a_prior_starts_them_rare():
    cfg = tiny(data=dict(one_vs_rest=True), train=dict(trainer="GHM"))
    data, plain = learner_of(cfg).experiment.data, learner_of(tiny()).experiment.data
    assert data.splits["labeled"].labels.equal(F.one_hot(plain.splits["labeled"].labels))
    assert (data.splits["unlabeled"].labels == -1).all()
    head = build_model(dict(type="mlp", head=dict(type="Linear", prior=0.01)), num_classes=3, input_shape=(2,)).head
    assert head.bias.tolist() == pytest.approx([-math.log(99)] * 3)
