"""The FixMatch family and the mean teacher, against USB's recorded numbers and plain transcriptions."""

import copy
import json
import math

import pytest
import torch
from support.goldens import assert_matches, semicls_cases
from support.harness import Passthrough, batch_of, leaf, ready_trainer
from support.paths import GOLDEN

from ssl_toolbox import Step, build_model
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.trainers.parts.alignment import AverageAlignment, WindowAlignment
from ssl_toolbox.trainers.parts.contract import RunInfo

USB = {case["id"]: case for case in json.loads((GOLDEN / "usb.json").read_text())["cases"]}
ALIGNMENTS = [name for name in USB if USB[name]["method"] == "distribution_alignment"]
TYPES = dict(fixmatch="FixMatch", flexmatch="FlexMatch", freematch="FreeMatch", softmatch="SoftMatch", uda="UDA")
STATEFUL = [
    dict(type="FixMatch", threshold=0.5, DA=dict(da_len=2)),
    dict(type="FlexMatch", threshold=0.5),
    dict(type="FreeMatch", use_quantile=True),
    dict(type="SoftMatch", alignment_target="labeled"),
]


def config_of(case):
    """USB's UDA does not sharpen, so its cases are ours at the temperature that took effect."""
    ours = dict(unsupervised_weight="lambda_u", temperature_effective="T", temperature="T")
    not_keys = ("num_classes", "num_unlabeled", "total_steps", "temperature_configured")
    keys = {ours.get(key, key): value for key, value in case["hyperparameters"].items() if key not in not_keys}
    if (tsa := keys.pop("tsa", "none")) != "none":
        keys |= dict(tsa=tsa, tsa_form="usb")
    return dict(type=TYPES[case["method"]], **keys)


def run(trainer, inputs, step):
    """Everything that a step returned or logged, and the gradients."""
    labeled = leaf(inputs.get("logits_labeled", [[0.0] * 5]))
    weak, strong = leaf(inputs["logits_weak"]), leaf(inputs["logits_strong"])
    data_x = batch_of(labeled, labels=inputs.get("labels", [0]))
    data_u = batch_of(weak, strong, indices=inputs.get("unlabeled_indices"))
    returned = trainer.compute_loss(data_x, data_u, Passthrough(), step)
    returned["loss"].backward()
    assert weak.grad is None
    return returned | step.logged | dict(weak=weak.detach(), strong_grad=strong.grad)


@pytest.mark.parametrize("name", [name for name in USB if name not in ALIGNMENTS])
def test_trainers_match_usb(name):
    case = USB[name]
    trainer = ready_trainer(config_of(case))
    policy, aligned = trainer.policy, []
    if case["method"] == "softmatch":
        policy.align.register_forward_hook(lambda _part, _inputs, output: aligned.append(output))

    def thresholds():
        return policy.thresholds() if hasattr(policy, "thresholds") else [policy.threshold] * 5

    readers = dict(
        mask=lambda: step.observations[0].mask,
        weights=lambda: step.observations[0].mask,
        targets=lambda: trainer.targets(got["weak"].softmax(1)),
        supervised_loss=lambda: got["loss_x"],
        unsupervised_loss=lambda: got["loss_u"],
        fairness_loss=lambda: got["loss_fairness"],
        total_loss=lambda: got["loss"],
        grad_total_wrt_logits_strong=lambda: got["strong_grad"],
        tsa_threshold=lambda: got.get("tsa_threshold", 1),
        class_thresholds_used=lambda: thresholds() if case["method"] == "freematch" else before,
        selected_labels_after=lambda: policy.memory,
        learning_effect_after=lambda: 2 * thresholds() / (policy.threshold + thresholds()),
        global_threshold=lambda: policy.level,
        class_probability_ema=lambda: policy.align.mean if aligned else policy.class_means,
        label_histogram_ema=lambda: policy.class_shares,
        aligned_probabilities=lambda: aligned[-1],
        confidence_mean=lambda: policy.mean,
        confidence_variance=lambda: policy.variance,
    )
    for index, (inputs, expected) in enumerate(zip(case["inputs"], case["expected"], strict=True)):
        before, step = None if case["method"] == "softmatch" else thresholds(), Step(index, 3)
        got = run(trainer, inputs, step)
        for key, value in expected.items():
            assert_matches(readers[key](), value)


@pytest.mark.parametrize("name", ALIGNMENTS)
def test_alignment_matches_usb(name):
    case, keys = USB[name], USB[name]["hyperparameters"]
    if windowed := "queue_length" in keys:
        align = WindowAlignment(keys["queue_length"])
    else:
        align = AverageAlignment(keys["momentum"], "uniform" if keys["target"] == "uniform" else "labeled")
    align.setup(None, RunInfo(5, torch.arange(5), 12, 4, 8, 3, 3, 5, None, Passthrough))
    for inputs, expected in zip(case["inputs"], case["expected"], strict=True):
        labeled = [] if windowed else [torch.tensor(inputs.get("logits_labeled", []))]
        aligned = align(torch.tensor(inputs["logits_weak"]).softmax(1), *labeled, Step(0, 3))
        assert_matches(aligned, expected["aligned_probabilities"])
        assert_matches(align.window.mean(0) if windowed else align.mean, expected["running_mean"])
        if not windowed:
            assert_matches(align.target, expected["target"])


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("case", [one for one in semicls_cases("trainer", ["derived"]) if "pseudolabel" in one.id])
def test_pseudo_label_is_fixmatch_on_one_view(case, separate):
    (inputs,), (expected,) = case["inputs"], case["expected"]
    trainer = ready_trainer(case["hyperparameters"] | dict(type="PseudoLabel", separate_weak_pass=separate))
    labeled, unlabeled, step = leaf(inputs["logits_x"]), leaf(inputs["logits_u_s"]), Step(0, 1)
    returned = trainer.compute_loss(
        batch_of(labeled, labels=inputs["targets_x"]), batch_of(unlabeled), Passthrough(), step
    )
    returned["loss"].backward()
    (seen,) = step.observations
    returned["pseudo_acc"] = (seen.labels == torch.tensor(inputs["targets_u"]))[seen.mask > 0].float().mean()
    for name, value in expected["returned"].items():
        assert_matches(returned[name], value)
    assert_matches(labeled.grad, expected["grad_of_loss"]["logits_x"])
    assert_matches(unlabeled.grad, expected["grad_of_loss"]["logits_u_s"])


@pytest.mark.parametrize(("index", "weight"), [(0, 0), (1, 0.75), (4, 3), (9, 3)])
def test_pseudo_label_ramps_up(index, weight):
    trainer = ready_trainer(dict(type="PseudoLabel", lambda_u=3, ramp=0.4))
    logits = 5 * torch.eye(5)
    got = trainer.compute_loss(batch_of(logits, labels=range(5)), batch_of(logits), Passthrough(), Step(index, 10))
    assert got["loss_u"] > 0
    assert_matches(got["loss"], (got["loss_x"] + weight * got["loss_u"]).item())


def test_uda_applies_its_temperature_unlike_usb():
    shipped, sharpened = (USB[name]["expected"][0]["unsupervised_loss"] for name in ("uda_as_shipped", "uda_sharpened"))
    loss = run(ready_trainer("UDA"), USB["uda_as_shipped"]["inputs"][0], Step(0, 1))["loss_u"].item()
    assert loss == pytest.approx(sharpened, rel=1e-4)
    assert loss != pytest.approx(shipped, rel=0.1)


@pytest.mark.parametrize("form", ["paper", "usb"])
@pytest.mark.parametrize(
    ("tsa", "released"), [("linear", 0.6), ("exp", math.exp(-2)), ("log", 1 - math.exp(-3))], ids=str
)
def test_signal_annealing_follows_its_formula(tsa, released, form):
    rows = [[own, *[(1 - own) / 4] * 4] for own in (0.25, 0.5, 0.8, 0.99)] + [[0.005, 0.98, 0.005, 0.005, 0.005]]
    ceiling = 0.2 + 0.8 * released
    kept = [-math.log(row[0]) for row in rows if (row[0] if form == "paper" else max(row)) <= ceiling]
    inputs = USB["fixmatch"]["inputs"][0] | dict(logits_labeled=torch.tensor(rows).log().tolist(), labels=[0] * 5)
    got = run(ready_trainer(dict(type="UDA", tsa=tsa, tsa_form=form)), inputs, Step(6, 10))
    assert_matches(got["tsa_threshold"], ceiling)
    assert_matches(got["loss_x"], sum(kept) / len(kept if form == "paper" else rows))


def test_freematch_caps_its_threshold_on_request():
    sure = USB["fixmatch"]["inputs"][0] | dict(logits_weak=[[30.0, 0, 0, 0, 0]] * 8)
    for clip, level in ((False, 1), (True, 0.95)):
        trainer = ready_trainer(dict(type="FreeMatch", momentum=0.0, clip_threshold=clip))
        assert_matches(run(trainer, sure, Step(0, 1))["threshold"], level)


def test_freematch_adds_nothing_when_nothing_passes():
    trainer = ready_trainer(dict(type="FreeMatch", momentum=0.999))
    trainer.policy.level.fill_(1)
    got = run(trainer, USB["fixmatch"]["inputs"][0] | dict(logits_weak=[[0.0] * 5] * 8), Step(0, 1))
    assert got["loss"] == got["loss_x"]
    assert not got["strong_grad"].any()


@pytest.mark.parametrize(("steps", "momentum"), [(1000, 0.98), (2**20, 0.999), (8, 0)])
def test_the_default_momentum_suits_the_length_of_the_run(steps, momentum):
    sure = USB["fixmatch"]["inputs"][0] | dict(logits_weak=[[30.0, 0, 0, 0, 0]] * 8)
    assert_matches(run(ready_trainer("FreeMatch"), sure, Step(0, steps))["threshold"], 0.2 * momentum + 1 - momentum)


def test_softmatch_without_alignment_follows_its_formula():
    inputs = USB["fixmatch"]["inputs"][0]
    confidences = [math.exp(max(row)) / sum(map(math.exp, row)) for row in inputs["logits_weak"]]
    average = sum(confidences) / 8
    mean, variance = 0.1 * 0.2 + 0.9 * average, 0.1 + 0.9 * sum((one - average) ** 2 for one in confidences) / 7
    step = Step(0, 1)
    run(ready_trainer(dict(type="SoftMatch", momentum=0.1, n_sigma=3, alignment_target=None)), inputs, step)
    expected = [math.exp(-9 * min(one - mean, 0) ** 2 / (2 * variance)) for one in confidences]
    assert_matches(step.observations[0].mask, expected)


@pytest.mark.parametrize("cfg", STATEFUL, ids=lambda cfg: cfg["type"])
def test_half_a_batch_on_each_of_two_ranks_leaves_the_state_of_the_whole(cfg):
    """In USB each process has a FlexMatch memory of its own."""
    inputs = USB["flexmatch_warmup"]["inputs"][0]
    whole, first, second = (ready_trainer(cfg) for _ in range(3))
    run(whole, inputs, Step(0, 100))
    halves = [{key: rows[rank * len(rows) // 2 :][: len(rows) // 2] for key, rows in inputs.items()} for rank in (0, 1)]

    def on_rank(trainer, rank, others):
        """Returns what this rank sent. Where the other rank's values are not known yet, its own stand in."""
        step, sent = Step(0, 100), []

        def gather(values):
            other = others[len(sent)] if others else values
            sent.append(values)
            return torch.cat([other, values] if rank else [values, other])

        step.gather = gather
        run(trainer, halves[rank], step)
        return sent

    # A value may depend on an earlier gather, so the exchange is repeated until all of them are settled.
    sent = on_rank(ready_trainer(cfg), 0, None)
    sent = on_rank(first, 0, on_rank(ready_trainer(cfg), 1, sent))
    on_rank(second, 1, sent)
    assert whole.state_dict()
    torch.testing.assert_close(first.state_dict(), whole.state_dict())
    torch.testing.assert_close(second.state_dict(), whole.state_dict())


def test_flexmatch_keeps_a_confident_guess_when_the_sample_recurs_in_doubt():
    trainer = ready_trainer("FlexMatch")
    weak = [[0, 0, 30.0, 0, 0], [0.0] * 5]
    run(trainer, dict(logits_weak=weak, logits_strong=weak, unlabeled_indices=[7, 7]), Step(0, 1))
    assert trainer.policy.memory.tolist() == [-1] * 7 + [2] + [-1] * 4


@pytest.mark.parametrize("cfg", STATEFUL, ids=lambda cfg: cfg["type"])
def test_an_overflowed_batch_does_not_spoil_later_ones(cfg):
    trainer, inputs = ready_trainer(cfg), USB["fixmatch"]["inputs"][0]
    overflowed = dict(logits_weak=[[math.nan] * 5] * 8, logits_labeled=[[math.nan] * 5] * 4)
    for _ in range(2):
        run(trainer, inputs | overflowed, Step(0, 100))
        got = run(trainer, inputs, Step(1, 100))
        assert got["loss"].isfinite()
        assert got["mask_prob"] > 0


@pytest.mark.parametrize(
    ("shape", "index", "share"),
    [("linear", 1, 0.25), ("linear", 7, 1), ("gaussian", 1, math.exp(-5 * 0.75**2)), ("gaussian", 7, 1)],
)
def test_mean_teacher_follows_its_formula_and_is_not_zero_as_in_usb(shape, index, share):
    class Reversed(Passthrough):
        def joint(self, views, labels=None):
            return super().joint([view.flip(1) for view in views])

    def softmax(row):
        return [math.exp(value) / sum(map(math.exp, row)) for value in row]

    inputs = USB["fixmatch"]["inputs"][0]
    got = run(ready_trainer(dict(type="MeanTeacher", ramp_shape=shape)), inputs, Step(index, 10, ema=Reversed()))
    loss_u, gradient = 0, []
    for for_teacher, for_student in zip(inputs["logits_weak"], inputs["logits_strong"], strict=True):
        p = softmax(for_student)
        errors = [own - target for own, target in zip(p, softmax(for_teacher[::-1]), strict=True)]
        loss_u += sum(error**2 for error in errors) / 40
        mean_error = sum(p[k] * errors[k] for k in range(5))
        gradient.append([50 * share * 2 / 40 * p[k] * (errors[k] - mean_error) for k in range(5)])
    assert loss_u > 0.01
    assert_matches(got["loss"], USB["fixmatch"]["expected"][0]["supervised_loss"] + 50 * share * loss_u)
    assert_matches(got["strong_grad"], gradient)


def test_the_mean_teacher_uses_batch_statistics_and_leaves_the_ema_as_it_was():
    model = build_model(dict(type="mlp", hidden=[8], batch_norm=True), num_classes=5, input_shape=(3,)).train()
    ema, view = copy.deepcopy(model).eval().requires_grad_(False), 5 + torch.randn(8, 3)
    before, expected = copy.deepcopy(ema.state_dict()), model(view).logits.softmax(1)
    data_x, data_u = batch_of(torch.randn(4, 3), labels=[0, 1, 2, 3]), batch_of(view, view)
    student = model.joint([data_x.views[0], view])[1].logits.softmax(1)
    returned = ready_trainer("MeanTeacher").compute_loss(data_x, data_u, model, Step(0, 1, ema=ema))
    torch.testing.assert_close(returned["loss_u"], (student - expected).square().mean())
    torch.testing.assert_close(ema.state_dict(), before)
    assert not any(layer.training for layer in ema.modules())


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("FreeMatch", dict(threshold=0.9)),
        ("SoftMatch", dict(DA=dict(use=True))),
        ("MeanTeacher", dict(separate_weak_pass=True)),
        ("MeanTeacher", dict(ramp_shape="gaussian", ramp=0)),
        ("UDA", dict(tsa_form="usb")),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(name, keys):
    with pytest.raises(ConfigError, match=f"train.trainer.{next(iter(keys))}"):
        ready_trainer(dict(type=name, **keys))
