import pytest
import torch
from support.harness import learner_of, tiny
from support.optimizing import scheduled
from torch import nn

from ssl_toolbox import ConfigError, build_model, evaluate, load, train
from ssl_toolbox.core.checkpoint import BEST, LATEST, read_checkpoint
from ssl_toolbox.core.config.settings import Settings
from ssl_toolbox.data.loading import Request
from ssl_toolbox.engine.batch_norm import StatisticsPass
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.engine.swa import snapshot_steps
from ssl_toolbox.testing import Ranks
from ssl_toolbox.testing.contract import first_difference

RUN = tiny(
    swa=dict(start=4, interval=2, bn_batches=3),
    train=dict(eval_step=2),
    ckpt=dict(keep=9),
    evaluation=dict(eval_both=True),
    scheduler=dict(type="constant"),
)
UNAUGMENTED = dict(labeled_pipelines=[[]], unlabeled_pipelines=[[], []], eval_pipeline=[])
STATE = ("networks", "ema_networks", "displaced_ema", "swa", "optimizer", "acc")


def at(folder, step):
    return read_checkpoint(folder / f"checkpoint_{step:08d}.pth.tar")


def assert_same(one, other, parts=STATE):
    for part in parts:
        assert first_difference(one[part], other[part], part) is None


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(RUN, tmp_path_factory.mktemp("swa"))


@pytest.mark.parametrize(
    ("swa", "scheduler", "expected"),
    [
        (dict(use=True), "constant", [30, 35, 40]),
        (dict(start=7, interval=15), "constant", [7, 15, 30]),
        (dict(start=1), dict(type="cyclic", up_steps=1, down_steps=11), [1, 12, 24, 36]),
        (dict(start=0.5), dict(type="cyclic", cycles=3, num_warmup_steps=3), [27, 39]),
        (dict(start=0.0, interval=20), "cyclic", [20, 40]),
    ],
)
def test_when_snapshots_are_taken(swa, scheduler, expected):
    settings = Settings.of(dict(swa=swa, train=dict(total_steps=40, eval_step=5)))
    assert snapshot_steps(settings, scheduled(scheduler, 40)[1]) == expected


def test_fewer_than_two_snapshots_are_refused():
    with pytest.raises(ConfigError, match=r"^swa: .* gives 1 to average"):
        learner_of(tiny(swa=dict(start=0.9)))


def test_the_stored_average_is_the_mean_of_the_snapshots(run):
    last = read_checkpoint(run.out / LATEST)
    snapshots = [checkpoint["state_dict"] for checkpoint in (at(run.out, 4), at(run.out, 6), last)]
    for name, _ in build_model(RUN["model"], **last["model_context"]).named_parameters():
        torch.testing.assert_close(last["ema_state_dict"][name], sum(one[name] for one in snapshots) / 3)


def test_the_average_is_what_is_reported_tested_and_loaded(run):
    tested, last = evaluate(run.out), run.metrics["history"][-1]
    assert (run.metrics["swa"], run.metrics["ema"]) == (True, False)
    assert run.metrics["loss"] == last["loss"] == tested["loss"] != tested["raw_loss"] == last["raw_loss"]
    assert first_difference(load(run.out).network.state_dict(), read_checkpoint(run.out)["ema_state_dict"]) is None


def test_training_and_the_ema_go_on_as_without_it(run, tmp_path):
    plain, last = read_checkpoint(train(RUN, tmp_path, overrides="swa use False").out), read_checkpoint(run.out)
    assert_same(plain, last, ["networks", "optimizer"])
    assert_same(at(tmp_path, 6), at(run.out, 6), ["ema_networks", "acc"])
    assert last["displaced_ema"]["model.head.weight"].equal(plain["ema_state_dict"]["head.weight"])


def test_statistics_are_those_of_the_average_on_the_weak_view_without_dropout():
    model = dict(type="mlp", hidden=[6, 5], batch_norm=True, dropout=0.5)
    learner = learner_of({**RUN, "model": model, "data": {**RUN["data"], **UNAUGMENTED, "eval_batch_size": 5000}})
    for _ in range(8):
        learner.update()
    network, loader, inputs = learner.networks()["model"], learner.experiment.evaluation.loader("unlabeled"), {}
    for layer in (part for part in network.modules() if isinstance(part, nn.BatchNorm1d)):
        layer.register_forward_pre_hook(lambda layer, given: inputs.update({layer: given[0]}))
    network(loader.load(Request(torch.arange(len(loader.samples)))).views[0])
    assert len(inputs) == 2
    for layer, seen in inputs.items():  # the second layer sees the first's variance with n - 1 in place of n
        torch.testing.assert_close(layer.running_mean, seen.mean(0), rtol=0, atol=2e-3)
        torch.testing.assert_close(layer.running_var, seen.var(0), rtol=2e-3, atol=0)


def test_batches_count_equally_unless_they_are_not_finite_or_only_fill_up():
    layer, unused = nn.BatchNorm1d(1).eval(), nn.BatchNorm1d(1).eval()
    with StatisticsPass([layer, unused]) as statistics:
        for values, counts in [([0, 2], True), ([torch.nan, 1], True), ([2, 8], True), ([50, 90], False)]:
            layer(torch.tensor(values).float()[:, None])
            statistics.end_batch(counts)
    assert (layer.running_mean.item(), layer.running_var.item()) == pytest.approx((3, 10))
    assert (unused.running_mean.item(), unused.running_var.item(), layer.training, layer.momentum) == (0, 1, False, 0.1)


def test_a_frozen_layer_keeps_its_statistics():
    learner = learner_of(RUN, "swa mode modify")
    frozen, live = (part for part in learner.experiment.model.modules() if isinstance(part, nn.BatchNorm2d))
    frozen.eval()
    learner.swa.after_update(4)
    assert not frozen.running_mean.any()
    assert live.running_mean.all()


def test_modify_trains_on_from_the_average():
    learner = learner_of(RUN, "swa mode modify|optimizer dict(type=Ranger, lr=0.1)")
    weight, before = learner.experiment.model.head.weight, {}
    learner.optimizer.register_step_post_hook(lambda *_: before.update({learner.step + 1: weight.detach().clone()}))
    for _ in range(6):
        learner.update()
    torch.testing.assert_close(weight.detach(), (before[4] + before[6]) / 2)
    assert learner.optimizer.state[weight]["slow_buffer"].equal(weight)
    assert first_difference(learner.experiment.networks.state_dict(), learner.swa.module.state_dict()) is None


@pytest.mark.parametrize(
    "overrides",
    [
        "ema use False",
        "swa mode modify|optimizer dict(type=Ranger, lr=0.05)|scheduler dict(type=cyclic, min_momentum=0.8, up_steps=2)"
        "|train bn_momentum decay_samples 16|train trainer dict(type=MutualLearning, share_trunk=True)",
    ],
    ids=["final", "modify"],
)
def test_a_run_resumes_exactly(tmp_path, overrides):
    whole = train(RUN, tmp_path / "whole", overrides=overrides).out
    resumed = train(RUN, tmp_path / "resumed", resume=whole / "checkpoint_00000004.pth.tar", overrides=overrides).out
    assert read_checkpoint(whole)["swa"]["count"] == 3
    assert_same(read_checkpoint(whole), read_checkpoint(resumed))


def test_a_run_that_is_cut_short_repeated_and_extended_ends_the_same(run, tmp_path):
    shorter = "train total_steps 6"
    short = read_checkpoint(train(RUN, tmp_path / "short", overrides=shorter).out)
    cut = train(RUN, tmp_path / "cut", resume=run.out / "checkpoint_00000006.pth.tar", overrides=shorter).out
    assert_same(short, read_checkpoint(cut), ["networks", "ema_networks"])
    assert train(RUN, tmp_path / "short", resume=True, overrides=shorter).metrics["swa"]
    assert_same(short, read_checkpoint(tmp_path / "short"))
    assert_same(read_checkpoint(run.out), read_checkpoint(train(RUN, tmp_path / "short", resume=True).out))


def test_it_can_be_added_to_a_finished_run(tmp_path, warnings_logged):
    train(RUN, tmp_path, overrides="swa use False|train total_steps 4")
    assert read_checkpoint(train(RUN, tmp_path, resume=True).out)["swa"]["count"] == 2
    assert "misses 1 of its 3 snapshots" in warnings_logged()


def average_on_this_rank(cfg):
    learner = learner_of(cfg)
    for _ in range(8):
        learner.update()
    return learner.networks()["model"].state_dict()


def test_every_rank_has_the_average_of_a_single_process():
    cfg = {**RUN, "optimizer": dict(type="SGD", lr=0)}  # batch statistics would make the updates depend on the ranks
    with Ranks(2, average_on_this_rank, cfg) as ranks:
        first, second = ranks.results()
    assert first_difference(first, second) is None
    torch.testing.assert_close(first, average_on_this_rank(cfg), rtol=1e-6, atol=1e-7)


def test_evaluating_at_the_start_changes_nothing_and_happens_once(run, tmp_path):
    result = train(RUN, tmp_path / "whole", overrides="evaluation at_start True")
    first, *later = result.metrics["history"]
    untrained = learner_of(RUN).experiment
    assert (first["step"], first["loss"]) == (0, untrained.evaluation.evaluate(untrained.model, "test")["loss"])
    assert result.metrics["mean_of_last_20"] == run.metrics["mean_of_last_20"]
    assert_same(read_checkpoint(result.out), read_checkpoint(run.out))
    assert [entry["step"] for entry in later] == [2, 4, 6, 8]


def test_a_run_that_dies_after_its_first_evaluation_resumes(run, tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "update", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(RUN, tmp_path, overrides="evaluation at_start True")
    monkeypatch.undo()
    assert read_checkpoint(tmp_path / BEST)["step"] == 0
    result = train(RUN, tmp_path, resume=True, overrides="evaluation at_start True")
    assert [entry["step"] for entry in result.metrics["history"]] == [0, 2, 4, 6, 8]
    assert_same(read_checkpoint(result.out), read_checkpoint(run.out))
