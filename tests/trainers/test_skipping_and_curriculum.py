"""Skipping rejected strong views, and the curriculum of the unlabelled batch."""

from contextlib import closing

import pytest
import torch
import torch.nn.functional as F
from support.harness import Passthrough, batch_of, leaf, ready_trainer, tiny

from ssl_toolbox import ConfigError, Step, build_model, build_trainer, load_config
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.testing import check_trainer
from ssl_toolbox.trainers.parts.view_passes import accepted_rows


@pytest.mark.parametrize(("accepted", "size"), [(0, 56), (1, 56), (56, 56), (57, 112), (359, 392), (448, 448)])
def test_accepted_rows_are_rounded_up_to_eighths_and_never_none(accepted, size):
    weights = (torch.randperm(448) < accepted).float()
    rows = accepted_rows(weights)
    assert len(rows.unique()) == len(rows) == size
    assert weights[rows].sum() == accepted


@pytest.mark.parametrize(
    "settings",
    [
        dict(type="FixMatch", threshold=0.6, DA=dict(da_len=2)),
        dict(type="FixMatch", threshold=1.0),
        dict(type="UDA", threshold=0.6),
        dict(type="PseudoLabel", threshold=0.6),
        dict(type="FreeMatch", momentum=0.0, fairness_weight=0.5),
    ],
    ids=lambda settings: settings["type"],
)
def test_skipping_changes_nothing_without_batch_norm(settings):
    torch.manual_seed(0)
    model, rows_seen = build_model(dict(type="mlp", hidden=[8]), num_classes=5, input_shape=(3,)), []
    model.trunk.register_forward_pre_hook(lambda _, inputs: rows_seen.append(len(inputs[0])))
    views = 9 * torch.randn(1 if settings["type"] == "PseudoLabel" else 2, 40, 3)
    data_x, data_u = batch_of(torch.randn(4, 3), labels=[0, 1, 2, 3]), batch_of(*views)
    results = []
    for skip in (False, True):
        returned = ready_trainer(settings | dict(skip_rejected=skip)).compute_loss(data_x, data_u, model, Step(0, 1))
        results.append([returned, torch.autograd.grad(returned["loss"], list(model.parameters()))])
    torch.testing.assert_close(*results)
    assert rows_seen[-1] < 4 + 40
    assert (returned["mask_prob"] > 0) == (settings.get("threshold") != 1.0)


@pytest.mark.parametrize("name", ["SoftMatch", "FixMatchCCSSL"])
def test_a_trainer_that_uses_every_view_refuses_to_skip(name):
    with pytest.raises(ConfigError, match=r"skip_rejected.*learns from every strong view"):
        build_trainer(dict(type=name, skip_rejected=True), num_classes=5)


@pytest.mark.parametrize(("workers", "accumulate"), [(0, 1), (1, 2)])
def test_the_curriculum_loads_a_growing_part_of_each_batch(workers, accumulate):
    # 1 - (1 - x) / (0.3 + 0.7 (1 - x)) at x = 0, 0.2, … 0.8 is 0, 0.07, 0.17, 0.31, 0.55, rounded up to eighths.
    data = dict(mu=4, num_workers=workers, unlabeled_pipelines=[[dict(type="RandomPerspective")]] * 2)
    streams = []
    for curriculum in (0.7, None):
        train = dict(total_steps=5, accumulate=accumulate, trainer=dict(type="FixMatch", curriculum=curriculum))
        with closing(Experiment(load_config(tiny(data=data, train=train)), torch.device("cpu"))) as experiment:
            streams.append([next(experiment.streams["unlabeled"]).indices for _ in range(5 * accumulate)])
    assert [len(indices) for indices in streams[0]] == [size for size in (4, 4, 8, 12, 20) for _ in range(accumulate)]
    assert all(part.equal(whole[: len(part)]) for part, whole in zip(*streams, strict=True))


def test_the_unlabeled_loss_weighs_as_much_as_its_share_of_the_batch():
    weak, strong, labeled = 9 * torch.eye(5)[:3], leaf(torch.randn(3, 5).tolist()), torch.randn(2, 5)
    trainer = ready_trainer(dict(type="FixMatch", curriculum=0.0, lambda_u=2.0))
    returned = trainer.compute_loss(batch_of(labeled, labels=[0, 1]), batch_of(weak, strong), Passthrough(), Step(1, 4))
    expected = F.cross_entropy(labeled, torch.arange(2)) + 2.0 / 4 * F.cross_entropy(strong, torch.arange(3))
    torch.testing.assert_close(returned["loss"], expected)


def test_both_keep_the_contract_while_ranks_accept_different_counts():
    check_trainer(dict(type="FixMatch", threshold=0.5, skip_rejected=True, curriculum=0.7), "train total_steps 60")
