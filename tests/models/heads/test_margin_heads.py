"""The heads beyond ArcFace and CosFace, and starting a head from class means."""

import json
import math
from contextlib import closing

import pytest
import torch
import torch.nn.functional as F
from support.goldens import assert_matches
from support.harness import batch_of, ready_trainer, tiny
from support.paths import GOLDEN

from ssl_toolbox import HEADS, NO_LABEL, ConfigError, Step, build_model, build_optimizer, load_config, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.engine.class_means import first_of_each_class
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.testing import Ranks, check_trainer, contract, contract_config, host_traffic_of_a_step
from ssl_toolbox.trainers.parts.batch_statistics import frozen_statistics

CASES = json.loads((GOLDEN / "face-models.json").read_text())["cases"]
OURS = [name for name, head in HEADS.entries().items() if head.__module__.startswith("ssl_toolbox.")]
OURS.remove("PartialFC")  # which has a file of its own
COSINE_HEADS = [name for name in OURS if name != "Linear"]
ADAPTIVE = {"AdaCos": "s", "AdaptiveMargin": "m"}


def seeded_head(spec, dim=4, classes=5):
    torch.manual_seed(0)
    return HEADS.build(spec, in_features=dim, num_classes=classes)


def golden_head(name, kind, **keys):
    case = CASES[name]
    given = {key: torch.tensor(values) for key, values in case["inputs"].items()}
    settings = {key: value for key, value in case["hyperparameters"].items() if key != "initial_s"}
    head = seeded_head({"type": kind, **settings, **keys}, dim=8, classes=6)
    head.weight.data = given["class_weights"]
    return head, given, case["expected"]


@pytest.mark.parametrize(
    ("name", "kind", "keys"),
    [
        ("head_arcface_neg", "HardNegativeArcFace", {}),
        ("head_arcsin", "SineMargin", {}),
        ("head_sv_arc", "SVSoftmax", {}),
        ("head_sv_am", "SVSoftmax", {"form": "am"}),
    ],
)
def test_golden_logits_loss_and_gradient(name, kind, keys):
    head, given, expected = golden_head(name, kind, **keys)
    logits = head(given["embeddings"].requires_grad_(), given["labels"])
    loss = F.cross_entropy(logits, given["labels"])
    loss.backward()
    assert_matches(logits, expected["logits"], atol=5e-4)
    assert_matches(loss, expected["loss"], atol=5e-4)
    assert_matches(given["embeddings"].grad, expected["grad_embeddings"], atol=5e-4)


@pytest.mark.parametrize(
    ("name", "kind"), [("head_adacos_m0", "AdaCos"), ("head_adacos_m0.5", "AdaCos"), ("head_adamrg", "AdaptiveMargin")]
)
def test_golden_adaptation(name, kind):
    head, given, expected = golden_head(name, kind)
    for features, step in zip(given["embedding_batches"], expected["steps"], strict=True):
        assert_matches(head(features, given["labels"]), step["logits"], atol=5e-4)
        assert_matches(head.state_dict()[ADAPTIVE[kind]], step[ADAPTIVE[kind]])


def test_golden_learned_margins_need_only_the_head():
    head, given, expected = golden_head("head_adam_arcface", "LearnedMargin")
    head.margins.data = given["margins_before_clamp"]
    model = build_model(dict(type="mlp", hidden=[], head=head), num_classes=6, input_shape=(8,))
    batch = batch_of(given["embeddings"], labels=given["labels"])
    loss = ready_trainer("Classifier", model).compute_loss(batch, None, model, Step(0, 1))["loss"]
    loss.backward()
    assert_matches(loss, expected["loss"], atol=5e-4)
    assert_matches(head.margins.grad, expected["grad_margins"], atol=5e-4)
    assert_matches(head.margins, [0.8, 0.2, 0, 0.35, 0.5, 0.65])


def test_learned_margins_move_at_a_tenth_of_the_heads_rate_without_decay():
    model = build_model(dict(type="mlp", hidden=[], head="LearnedMargin"), num_classes=3, input_shape=(4,))
    for network in (model, model.with_new_head()):
        cfg = dict(type="SGD", lr=0.01, weight_decay=0.5, lr_multipliers={"head": 10})
        optimizer = build_optimizer(cfg, network)
        network.head.margins.grad = torch.ones(3)
        optimizer.step()
        assert_matches(network.head.margins, [0.49] * 3)


def test_sub_centers_use_the_nearest_one():
    head = seeded_head(dict(type="SubCenterArcFace", k=2, s=1, m=0.1), dim=2, classes=2)
    angles = torch.tensor([[0.0, 2.0], [1.0, 3.0]])
    head.weight.data = 3 * torch.stack([angles.cos(), angles.sin()], 2)
    logits = head(torch.tensor([[math.cos(1.8), math.sin(1.8)]]), torch.tensor([0]))
    assert_matches(logits, [[math.cos(0.2 + 0.1), math.cos(0.8)]])
    logits.sum().backward()
    assert head.weight.grad.any(2).tolist() == [[False, True], [True, False]]


@pytest.mark.parametrize("name", COSINE_HEADS)
def test_rows_without_a_label_get_no_margin_and_teach_nothing(name):
    head, twin = seeded_head(name), seeded_head(name)
    features, labels = torch.randn(6, 4), torch.tensor([1, NO_LABEL, 0, 4, NO_LABEL, NO_LABEL])
    logits, given = head(features, labels), labels != NO_LABEL
    torch.testing.assert_close(logits[given], twin(features[given], labels[given]))
    torch.testing.assert_close(logits[~given], twin(features[~given]))


@pytest.mark.parametrize("name", COSINE_HEADS)
def test_two_classes_and_degenerate_features_give_finite_gradients(name):
    head = seeded_head(name, dim=2, classes=2)
    head.imprint(torch.arange(2), torch.eye(2))
    features = torch.tensor([[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, 0.0]], requires_grad=True)
    (head(features, torch.tensor([0, 0, 0, 1])) + head(features, torch.tensor([1, 1, 1, 0]))).sum().backward()
    assert all(values.grad.isfinite().all() for values in (features, *head.parameters()))
    assert head(features)[0].argmax() == 0


@pytest.mark.parametrize(("name", "tuned"), ADAPTIVE.items())
def test_only_a_sound_labelled_training_batch_moves_the_state(name, tuned):
    head, features, labels = seeded_head(name), torch.randn(6, 4), torch.arange(6) % 5
    before = head.get_buffer(tuned).item()
    head.eval()(features, labels)
    head.train()(features)
    head(features, torch.full((6,), NO_LABEL))
    head(features * torch.nan, labels)
    with frozen_statistics(head):
        head(features, labels)
    assert head.get_buffer(tuned) == before
    head(features, labels)
    assert head.get_buffer(tuned) != before
    head.reset_parameters()
    assert head.get_buffer(tuned) == before


def test_a_diverging_scale_is_bounded():
    head = seeded_head(dict(type="AdaCos", m=0.7, max_s=40))
    for _ in range(5):
        head(head.weight.detach(), torch.arange(5).roll(1))
    assert head.s == 40


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (dict(model=dict(head=dict(type="LearnedMargin", m=0.9))), r"model\.head\.clamp: .*m=0\.9"),
        (dict(model=dict(head=dict(type="AdaCos", s=30))), r"model\.head\.s: AdaCos takes no such key"),
        (dict(train=dict(trainer=dict(type="Classifier", terms=["margin_reward"]))), "'LearnedMargin'"),
        (dict(train=dict(init_head_from_means=-1)), r"train\.init_head_from_means: got -1"),
    ],
)
def test_mistakes_name_the_key(sections, message):
    with pytest.raises(ConfigError, match=message):
        Experiment(load_config(tiny(**sections)), torch.device("cpu"))


def under(head):
    return f"model head {head}|model embedding_dim 32|train total_steps 40"


@pytest.mark.parametrize("name", COSINE_HEADS)
def test_a_head_keeps_the_contract(name):
    check_trainer("Classifier", under(name), checks=["learns", "gradients", "precision", "resume"])


@pytest.mark.parametrize("name", OURS)
def test_a_head_and_its_branches_leave_the_host_out(name):
    model = dict(head=name, widths=[4, 4, 4], min_size=2, deep_supervision="pool")
    assert host_traffic_of_a_step(tiny(model=model, train=dict(trainer="Classifier"))) == []


def tuned_by_share(name):
    head, features = seeded_head(name), torch.randn(8, 4)
    labels, own = torch.tensor([0, 1, 2, 3, 4, NO_LABEL, NO_LABEL, NO_LABEL]), collectives.rank()
    head(features.chunk(collectives.world_size())[own], labels.chunk(collectives.world_size())[own])
    return head.get_buffer(ADAPTIVE[name])


def from_means(images=True, **model):
    cfg = tiny(train=dict(init_head_from_means=images), data=dict(eval_batch_size=16), model=model)
    return Experiment(load_config(cfg), torch.device("cpu"))


def on_each_rank():
    """The contract's two checks of ranks for every head, in one pair of processes."""
    with closing(from_means(head="ArcFace")) as experiment:
        states = {name: tuned_by_share(name) for name in ADAPTIVE} | {"means": experiment.model.head.weight.detach()}
    for starved in (False, True):
        if starved:
            contract._starve_second_rank()
        for name in COSINE_HEADS:
            states[name, starved] = contract._state_after_run(contract_config("Classifier", under(name)), False, None)
    return states


def test_two_ranks_agree_with_each_other_and_with_one_process():
    with Ranks(2, on_each_rank) as ranks:
        first, second = ranks.results()
    assert contract.first_difference(first, second) is None
    for name in ADAPTIVE:
        torch.testing.assert_close(first[name], tuned_by_share(name))
    with closing(from_means(head="ArcFace")) as experiment:
        torch.testing.assert_close(first["means"], experiment.model.head.weight)


@pytest.mark.parametrize(("head", "images"), [("ArcFace", True), ("Linear", 2), ("SubCenterArcFace", 1)])
def test_a_head_starts_from_class_means(head, images):
    with closing(from_means(images, head=head)) as experiment:
        model, labels = experiment.model, experiment.data.splits["labeled"].labels
        assert model.training
        assert_matches(Learner(experiment).networks()["model"].head.weight, model.head.weight.tolist())
        features = F.normalize(experiment.evaluation.sweep(lambda batch: model.eval()(batch.views[0]).features))
    means = [features[labels == label][: None if images is True else images].mean(0) for label in range(10)]
    weight = model.head.weight
    torch.testing.assert_close(weight if weight.ndim == 2 else weight[:, 0], F.normalize(torch.stack(means)))


def test_the_first_samples_of_each_class_are_chosen_in_any_order():
    assert first_of_each_class(torch.tensor([3, 0, 3, 3, 0, 5, 0]), 2).tolist() == [0, 1, 2, 4, 5]


def test_resuming_neither_recomputes_the_means_nor_forgets_the_scale(tmp_path, capsys):
    cfg = tiny(model=dict(head="AdaCos"), train=dict(init_head_from_means=True), ckpt=dict(keep=3))
    whole = read_checkpoint(train(cfg, tmp_path / "whole").out)["state_dict"]
    assert "class means of 40 samples" in capsys.readouterr().err
    resumed = train(cfg, tmp_path / "resumed", resume=tmp_path / "whole" / "checkpoint_00000004.pth.tar")
    assert "class means" not in capsys.readouterr().err
    assert whole["head.s"] != pytest.approx(math.sqrt(2) * math.log(9))
    assert contract.first_difference(whole, read_checkpoint(resumed.out)["state_dict"]) is None
