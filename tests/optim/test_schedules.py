import json
import os

import pytest
import torch
from support.harness import learner_of, tiny
from support.optimizing import rates, saved, scheduled
from support.paths import GOLDEN
from torch import nn

from ssl_toolbox import SCHEDULERS, ConfigError, Term, build_optimizer, build_scheduler, train
from ssl_toolbox.core.config.settings import TrainSettings
from ssl_toolbox.engine.batch_norm import ScheduledMomentum
from ssl_toolbox.engine.hardware.device import with_sync_batch_norm
from ssl_toolbox.engine.hardware.kernels import deterministic_kernels
from ssl_toolbox.optim import seek


def settings_used(optimizer, scheduler, count):
    used = []
    for _ in range(count):
        group = optimizer.param_groups[0]
        used += [group["lr"], *group.get("betas", [group.get("momentum")])]
        optimizer.step()
        scheduler.step()
    return used


@pytest.mark.parametrize("optimizer", [dict(type="SGD", momentum=0.9), dict(type="Adam")], ids=["SGD", "Adam"])
@pytest.mark.parametrize(
    ("ours", "torchs"),
    [
        (dict(min_factor=0.01), dict(base_lr=0.01, step_size_up=40 // 6, cycle_momentum=False)),
        (dict(down_steps=4, min_momentum=0.8), dict(base_lr=0.1, step_size_up=4)),
        (
            dict(up_steps=1, down_steps=7, decay=0.7, min_momentum=0.8),
            dict(base_lr=0.1, step_size_up=1, step_size_down=7, scale_fn=lambda cycle: 0.7 ** (cycle - 1)),
        ),
    ],
)
def test_cycles_match_torchs(optimizer, ours, torchs):
    own, other = (build_optimizer({**optimizer, "lr": 1}, nn.Linear(1, 1)) for _ in range(2))
    for group in other.param_groups:
        del group["initial_lr"]
    expected = settings_used(other, torch.optim.lr_scheduler.CyclicLR(other, max_lr=1, **torchs), 40)
    assert settings_used(own, build_scheduler({"type": "cyclic", **ours}, own, 40), 40) == pytest.approx(expected)


def test_a_state_saved_in_mid_cycle_continues_with_the_same_momentum():
    def fresh():
        optimizer = build_optimizer(dict(type="SGD", lr=1, momentum=0.9), nn.Linear(1, 1))
        return optimizer, build_scheduler(dict(type="cyclic", cycles=2, min_momentum=0.5), optimizer, 16)

    whole, resumed = fresh(), fresh()
    settings_used(*whole, 3)
    resumed[0].load_state_dict(saved(whole[0].state_dict()))
    seek(resumed[1], 3)
    assert settings_used(*resumed, 13) == settings_used(*whole, 13)


@pytest.mark.parametrize(
    ("cfg", "expected"),
    [
        (dict(type="cyclic", cycles=1, min_factor=0.2, num_warmup_steps=2), [0, 0.1, 0.2, 0.6, 1, 0.6]),
        (dict(type="constant", num_warmup_steps=3, warmup_from=0.25), [0.25, 0.5, 0.75, 1, 1, 1]),
    ],
)
def test_a_warm_up_rises_to_where_the_schedule_starts(cfg, expected):
    assert rates(*scheduled(cfg, 6), 6) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:Detected call")
def test_a_plugin_that_knows_no_warm_up_gets_one(monkeypatch):
    def halving(optimizer, total_steps):
        return torch.optim.lr_scheduler.StepLR(optimizer, total_steps // 2, gamma=0.5)

    monkeypatch.setitem(SCHEDULERS.module_dict, "halving", halving)
    cfg, expected = dict(type="halving", num_warmup_steps=2), [0, 0.5, 1, 1, 0.5, 0.5]
    for start in range(5):
        optimizer, scheduler = scheduled(cfg, 6)
        seek(scheduler, start)
        assert rates(optimizer, scheduler, 6 - start) == expected[start:]
    loaded = scheduled(cfg, 6)[1]
    loaded.load_state_dict(saved(scheduler.state_dict()))
    assert (loaded.last_epoch, loaded.get_last_lr()) == (6, [0.25, 0.25])


@pytest.mark.parametrize(
    ("keys", "message"),
    [(dict(cycles=2, up_steps=3), r"^scheduler\.cycles"), (dict(min_momentum=0.8), r"^scheduler\.min_momentum.* 0")],
)
def test_cyclic_mistakes_name_the_key(keys, message):
    with pytest.raises(ConfigError, match=message):
        scheduled({"type": "cyclic", **keys}, 10)


def test_golden_momentum_reaches_every_kind_of_batch_norm():
    from timm.layers import BatchNormAct2d

    case = json.loads((GOLDEN / "optimization.json").read_text())["bn_momentum"]
    keys = case["hyperparameters"]
    batch_size = keys.pop("batch_size")
    layers = [nn.BatchNorm1d(2), nn.BatchNorm3d(2), nn.SyncBatchNorm(2), with_sync_batch_norm(BatchNormAct2d(2))]
    schedule = ScheduledMomentum(TrainSettings(bn_momentum=keys), nn.Sequential(*layers), batch_size)
    for step, expected in zip(case["inputs"]["iterations"], case["expected"]["momentum"], strict=True):
        schedule.seek(step)
        assert [layer.momentum for layer in layers] == pytest.approx([expected] * 4)


@pytest.mark.parametrize(
    ("overrides", "expected"), [("", [0.1] * 3), ("train bn_momentum decay_samples 16", [0.9, 0.9, 0.45])]
)
def test_a_run_follows_the_momentum_schedule_in_both_its_networks(overrides, expected):
    learner = learner_of(tiny(train=dict(trainer=dict(type="MutualLearning"))), overrides)
    layers = [part for part in learner.experiment.networks.modules() if isinstance(part, nn.BatchNorm2d)]
    for momentum in expected:
        learner.update()
        assert [layer.momentum for layer in layers] == [momentum] * 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train bn_momentum dict(intial=0.5)", r"^train\.bn_momentum\.intial: .*'initial'"),
        ("train bn_momentum dict(initial=0.001)", r"^train\.bn_momentum\.floor"),
        ("train bn_momentum dict()|model dict(type=mlp)", r"^train\.bn_momentum: .*no batch norm"),
    ],
)
def test_momentum_mistakes_name_the_key(overrides, message):
    with pytest.raises(ConfigError, match=message):
        learner_of(tiny(), overrides)


def switches():
    cudnn = torch.backends.cudnn
    workspace = os.environ.get("CUBLAS_WORKSPACE_CONFIG")
    return cudnn.benchmark, cudnn.deterministic, torch.are_deterministic_algorithms_enabled(), workspace


def test_a_deterministic_run_sets_the_switches_and_gives_them_back(tmp_path, monkeypatch):
    seen = set()

    class Watch(Term):
        def forward(self, scores, step):
            seen.add(switches())
            return scores.losses.mean()

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    train(tiny(train=dict(deterministic=True, trainer=dict(type="FixMatch", terms=[Watch()]))), tmp_path)
    assert seen == {(False, True, True, ":4096:8")}
    assert switches() == (True, False, False, None)


def test_an_operation_without_a_deterministic_kernel_is_named():
    def scatter():
        torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))

    before = switches()
    with pytest.raises(ConfigError, match=r"^train\.deterministic: .*put_"), deterministic_kernels(True):
        scatter()
    assert switches() == before
    with pytest.warns(UserWarning, match="put_"), deterministic_kernels("warn"):
        scatter()
