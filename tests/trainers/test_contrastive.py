import math

import pytest
import torch
import torch.nn.functional as F
from support.goldens import assert_matches, semicls_cases
from support.harness import Passthrough, batch_of, diagnostics_for, leaf, ready_trainer, tiny

from ssl_toolbox import Output, Step, train
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.losses.contrastive import SoftSupConLoss

EVAL_STEP = 10


class Projecting(Passthrough):
    """Its input is five logits and then the projection."""

    def joint(self, views, labels=None):
        return [Output(view[:, :5], view, view[:, 5:], network=self) for view in views]


def cases(kind, prefixes, status="match"):
    return [one for one in semicls_cases(kind, (status,)) if one.id.startswith(prefixes)]


def case_named(name):
    return next(one.values[0] for one in semicls_cases("trainer", ("match", "upstream_bug")) if one.id == name)


def trainer_for(case, **changes):
    return ready_trainer(case["hyperparameters"] | changes, projection_dim=6, eval_step=EVAL_STEP)


def take_step(trainer, inputs):
    given = {name: leaf(values) for name, values in inputs.items() if name.startswith(("logits", "feats"))}
    x, *u = (torch.cat([given[f"logits_{view}"], given[f"feats_{view}"]], 1) for view in ("x", "u_w", "u_s", "u_s2"))
    step = Step(inputs["epoch"] * EVAL_STEP + inputs["iter"], 100)
    return trainer.compute_loss(batch_of(x, labels=inputs["targets_x"]), batch_of(*u), Projecting(), step), given, step


def anchor_losses(features, weight, temperature=0.07):
    """The formula, pair by pair, as [view][image]. `weight(i, j)` is that of two different images."""
    z = torch.as_tensor(features).double()
    everything = [(i, view) for view in range(z.shape[1]) for i in range(len(z))]
    losses = []
    for a in everything:
        others = [b for b in everything if b != a]
        scores = [math.exp(z[a] @ z[b] / temperature) for b in others]
        weights = [1 if a[0] == b[0] else float(weight(a[0], b[0])) for b in others]
        total = sum(w * math.log(score / sum(scores)) for w, score in zip(weights, scores, strict=True))
        losses.append(-temperature / 0.07 * total / sum(weights))
    return torch.tensor(losses).view(z.shape[1], len(z))


def strong_embeddings(inputs):
    return torch.tensor([inputs["feats_u_s"], inputs["feats_u_s2"]]).transpose(0, 1)


@pytest.mark.parametrize("case", cases("trainer", ("ccssl", "comatch")))
def test_trainers_match_semicls(case, monkeypatch):
    trainer = trainer_for(case)
    for inputs, expected in zip(case["inputs"], case["expected"], strict=True):
        returned, given, step = take_step(trainer, inputs)
        returned["loss"].backward()
        diagnostics = diagnostics_for(inputs["targets_u"], monkeypatch)
        diagnostics.record(*step.observations)
        returned["pseudo_acc"] = diagnostics.summarize(1)["pseudo_acc"]
        assert returned.keys() == expected["returned"].keys()
        for name, value in expected["returned"].items():
            assert_matches(returned[name], value)
        for name, values in given.items():
            zeros = torch.zeros_like(values)
            gradient = zeros if values.grad is None else values.grad
            assert_matches(gradient, expected["grad_of_loss"].get(name, zeros.tolist()))
        for name, value in expected.get("task_specific_info_after", {}).items():
            assert_matches(trainer.state_dict()[name], value)


@pytest.mark.parametrize("case", cases("loss", "softsupcon"))
def test_the_loss_matches_semicls(case):
    settings, inputs = dict(case["hyperparameters"]), case["inputs"]
    features, reduction = leaf(inputs["features"]), settings.pop("reduction")
    others = {name: torch.tensor(value) for name, value in inputs.items() if name != "features" and value is not None}
    loss = SoftSupConLoss(**settings)(features, reduction=reduction, **others)
    loss.mean().backward()
    assert_matches(loss, case["expected"]["loss"])
    assert_matches(features.grad, case["expected"]["grad_features"])


def test_hard_guesses_still_pair_images_unlike_in_semicls():
    case = case_named("ccssl_hard")
    (inputs,), (recorded,) = case["inputs"], case["expected"]
    guess = torch.tensor(inputs["logits_u_w"]).argmax(1)
    contrast = take_step(trainer_for(case), inputs)[0]["loss_contrast"].item()
    expected = anchor_losses(strong_embeddings(inputs), lambda i, j: guess[i] == guess[j]).mean().item()
    assert contrast == pytest.approx(expected, rel=1e-4)
    assert contrast != pytest.approx(recorded["returned"]["loss_contrast"], rel=1e-2)


def test_the_threshold_masks_each_anchor_unlike_in_semicls():
    case = case_named("comatch_ccssl_thresh")
    (inputs,), (recorded,) = case["inputs"], case["expected"]
    p = torch.tensor(inputs["logits_u_w"]).softmax(1)
    q, guess = F.normalize(p / p.mean(0), p=1).max(1)
    losses = anchor_losses(strong_embeddings(inputs), lambda i, j: (guess[i] == guess[j]) * q[i] * q[j])
    assert_matches(losses.mean() * (q >= 0.9).float().mean(), recorded["returned"]["Lcontrast"])
    contrast = take_step(trainer_for(case), inputs)[0]["Lcontrast"].item()
    assert contrast == pytest.approx((losses * (q >= 0.9)).mean().item(), rel=1e-4)
    assert contrast != pytest.approx(recorded["returned"]["Lcontrast"], rel=1e-3)


def test_smoothing_starts_with_the_second_epoch_even_if_the_memory_is_not_full():
    case = case_named("comatch_epoch1")
    trainer = ready_trainer(case["hyperparameters"], projection_dim=6, eval_step=1)
    for index, (inputs, expected) in enumerate(zip(case["inputs"], case["expected"], strict=True)):
        returned = take_step(trainer, inputs | {"epoch": 0, "iter": index})[0]
        assert_matches(returned["loss"], expected["returned"]["loss"])


def test_a_mask_three_views_and_one_anchor_view():
    generator = torch.Generator().manual_seed(0)
    features = F.normalize(torch.randn(4, 3, 6, generator=generator), dim=2)
    mask = torch.rand(4, 4, generator=generator).fill_diagonal_(1)
    expected = anchor_losses(features, lambda i, j: mask[i, j], temperature=0.5)
    for mode, rows in (("all", expected), ("one", expected[:1])):
        assert_matches(SoftSupConLoss(0.5, mode)(features, None, mask=mask, reduction="none"), rows.tolist())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(features=torch.ones(4, 6)), "images, views, dimensions"),
        (dict(labels=torch.zeros(4), mask=torch.eye(4)), "Give one of them"),
        (dict(labels=torch.zeros(3)), "3 labels for 4 images"),
        (dict(reduction="sum"), "'mean' or 'none'"),
    ],
)
def test_the_loss_refuses_what_it_would_misread(arguments, message):
    with pytest.raises(ValueError, match=message):
        SoftSupConLoss()(**dict(features=torch.ones(4, 2, 6), max_probs=torch.ones(4)) | arguments)


@pytest.mark.parametrize("name", ["ccssl_soft", "comatch_sequence", "comatch_ccssl"])
def test_autocast_changes_no_loss(name):
    case = case_named(name)
    trainer = trainer_for(case)
    for inputs, expected in zip(case["inputs"], case["expected"], strict=True):
        with torch.autocast("cpu", torch.bfloat16):
            assert_matches(take_step(trainer, inputs)[0]["loss"], expected["returned"]["loss"])


@pytest.mark.parametrize("name", ["FixMatchCCSSL", "CoMatchCCSSL"])
def test_the_contrast_keys_are_checked(name, warnings_logged):
    with pytest.raises(ConfigError, match="Set 'contrast_with_thresh'"):
        ready_trainer(dict(type=name, contrast_left_out=True))
    ready_trainer(dict(type=name, contrast_with_threshold=0.8))
    assert "'contrast_with_threshold' is accepted for SemiCLS configs" in warnings_logged()


def test_comatch_warns_that_it_takes_no_guesses_from_the_ema(tmp_path):
    cfg = tiny(model=dict(proj=True), ema=dict(pseudo_with_ema=True), train=dict(trainer="CoMatch", total_steps=1))
    assert "pseudo_with_ema has no effect on CoMatch" in (train(cfg, tmp_path).out / "train.log").read_text()
