import math

import pytest
import torch
from support.goldens import assert_matches, semicls_cases
from support.harness import Passthrough, batch_of, diagnostics_for, leaf, ready_trainer, tiny

from ssl_toolbox import Step, build_model, train

CASES = [one for one in semicls_cases("trainer") if one.id.startswith(("classifier", "fixmatch"))]


@pytest.mark.parametrize("case", CASES)
def test_trainers_match_semicls(case, monkeypatch):
    trainer = ready_trainer(case["hyperparameters"])
    for index, (inputs, expected) in enumerate(zip(case["inputs"], case["expected"], strict=True)):
        logits = {name: leaf(values) for name, values in inputs.items() if name.startswith("logits")}
        data_x = batch_of(logits["logits_x"], labels=inputs["targets_x"])
        step = Step(index, 100)
        returned = trainer.compute_loss(
            data_x, batch_of(logits["logits_u_w"], logits["logits_u_s"]), Passthrough(), step
        )
        returned["loss"].backward()
        diagnostics = diagnostics_for(inputs["targets_u"], monkeypatch)
        for observation in step.observations:
            diagnostics.record(observation)
        for name, value in expected["returned"].items():
            assert_matches((returned | diagnostics.summarize(1) if name == "pseudo_acc" else returned)[name], value)
        for name, given in logits.items():
            gradient = torch.zeros_like(given) if given.grad is None else given.grad
            assert_matches(gradient, expected["grad_of_loss"].get(name, torch.zeros_like(given).tolist()))


def test_class_weights_give_torchs_weighted_mean():
    weights, logits, labels = [1.0, 2, 3, 4, 0], torch.randn(6, 5), torch.tensor([0, 1, 1, 3, 4, 2])
    trainer = ready_trainer(dict(type="Classifier", loss_x=dict(type="cross_entropy", weight=weights)))
    loss = trainer.compute_loss(batch_of(logits, labels=labels), None, Passthrough(), Step(0, 1))["loss"]
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(logits, labels, torch.tensor(weights)))


def test_a_separate_weak_pass_changes_nothing_without_batch_norm():
    model = build_model(dict(type="mlp", hidden=[8]), num_classes=5, input_shape=(3,))
    data_x, data_u = batch_of(torch.randn(4, 3), labels=[0, 1, 2, 3]), batch_of(torch.randn(8, 3), torch.randn(8, 3))
    gradients = []
    for separate in (False, True):
        trainer = ready_trainer(dict(type="FixMatch", threshold=0.0, separate_weak_pass=separate))
        loss = trainer.compute_loss(data_x, data_u, model, Step(0, 1))["loss"]
        gradients.append(torch.autograd.grad(loss, list(model.parameters())))
    torch.testing.assert_close(*gradients)


def test_ema_pseudo_labels_come_from_the_ema():
    class Reversed(Passthrough):
        def joint(self, views, labels=None):
            return super().joint([view.flip(1) for view in views])

    weak, step = 9 * torch.eye(5)[[0, 1]], Step(0, 1, ema=Reversed())
    trainer = ready_trainer(dict(type="FixMatch", pseudo_with_ema=True))
    trainer.compute_loss(batch_of(weak, labels=[0, 1]), batch_of(weak, weak), Passthrough(), step)
    assert step.observations[0].labels.tolist() == [4, 3]


def observed(diagnostics, labels, mask):
    step = Step(0, 1)
    step.observe(batch_of(torch.zeros(len(labels))), torch.tensor(labels), torch.tensor(mask))
    diagnostics.record(step.observations[0])
    return diagnostics.summarize(steps=20)


def test_spread_is_relative_entropy_and_accuracy_needs_the_truth(monkeypatch):
    figures = observed(diagnostics_for([-1] * 5, monkeypatch), [0, 0, 1, 1, 2], [1, 1, 1, 1, 0])
    assert figures == {"pseudo_spread": pytest.approx(math.log(2) / math.log(5))}


def test_one_class_taking_over_is_warned_of_once(monkeypatch, warnings_logged):
    diagnostics = diagnostics_for([0] * 5, monkeypatch)
    observed(diagnostics, [2, 2, 2, 2, 1], [1] * 5)
    assert not warnings_logged()
    for _ in range(3):
        observed(diagnostics, [2, 2, 2, 2, 1], [1] * 5)
    assert warnings_logged().count("Class 'c' takes 80% of the pseudo-labels but 20% of the labels") == 1


def test_a_threshold_that_nothing_passes_is_warned_of(tmp_path):
    cfg = tiny(train=dict(total_steps=24, eval_step=24, trainer=dict(type="FixMatch", threshold=1.0)))
    assert "lower train.trainer.threshold" in (train(cfg, tmp_path).out / "train.log").read_text()
