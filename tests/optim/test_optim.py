import copy

import pytest
import torch
from support.goldens import assert_matches, semicls_cases
from support.optimizing import SGD, cnn, grouped_names, rates, saved, scheduled, train
from torch import nn

from ssl_toolbox.core.errors import CheckpointError, ConfigError
from ssl_toolbox.optim import build_optimizer, build_scheduler, seek

OPTIMIZERS = {"SGD": SGD, "Adam": {"type": "Adam", "weight_decay": 0.01}, "AdamW": {"type": "AdamW", "amsgrad": True}}
every_optimizer = pytest.mark.parametrize("cfg", OPTIMIZERS.values(), ids=OPTIMIZERS)


def assert_same_weights(model, reference):
    torch.testing.assert_close(dict(model.named_parameters()), dict(reference.named_parameters()))


@every_optimizer
@pytest.mark.parametrize("overflow", [False, True], ids=["plain", "first step overflows"])
def test_fused_kernels_match_unfused_ones_on_channels_last_weights(cfg, overflow, monkeypatch):
    reference, model = cnn(torch.contiguous_format), cnn()
    train(reference, build_optimizer({**cfg, "fused": False}, reference), range(3))
    optimizer, scaler = build_optimizer(cfg, model), torch.amp.GradScaler("cpu", enabled=overflow)
    assert optimizer.defaults["fused"]
    if overflow:
        monkeypatch.setattr(torch, "empty_like", lambda like, **keys: torch.full_like(like, 1e25, **keys))
        train(model, optimizer, [9], scaler, loss_factor=torch.inf)
    train(model, optimizer, range(3), scaler)
    assert_same_weights(model, reference)


@every_optimizer
def test_an_unfused_nchw_state_continues_in_a_fused_optimizer(cfg):
    reference, model = cnn(torch.contiguous_format), cnn()
    original, optimizer = build_optimizer({**cfg, "fused": False}, reference), build_optimizer(cfg, model)
    train(reference, original, range(2))
    state = saved(original.state_dict())
    for group in state["param_groups"]:  # as an old torch wrote it
        del group["fused"], group["foreach"], group["maximize"]
    for entry in state["state"].values():
        entry.update({"step": int(entry["step"])} if "step" in entry else {})
    model.load_state_dict(reference.state_dict())
    optimizer.load_state_dict(state)
    assert all(group["fused"] for group in optimizer.param_groups)
    train(reference, original, range(2, 4))
    train(model, optimizer, range(2, 4))
    assert_same_weights(model, reference)


@pytest.mark.parametrize(
    ("other", "message"), [({"type": "Adam"}, "not saved by Adam"), ({**SGD, "no_decay": []}, "groups hold")]
)
def test_another_optimizers_state_is_refused(other, message):
    with pytest.raises(CheckpointError, match=message):
        build_optimizer(other, cnn()).load_state_dict(build_optimizer(SGD, cnn()).state_dict())


def test_dampening_keeps_torchs_undamped_first_step():
    weight = nn.Parameter(torch.zeros(1))
    optimizer = build_optimizer({"type": "SGD", "lr": 1, "momentum": 0.9, "dampening": 0.5}, [("weight", weight)])
    weight.grad = torch.ones(1)
    optimizer.step()
    assert weight.item() == -1


def test_vectors_exempts_by_rank():
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2))
    groups = grouped_names(model, build_optimizer({**SGD, "no_decay": "vectors"}, model))
    assert [name for name, (_, decay) in groups.items() if decay] == ["0.weight"]


def test_the_longest_matching_multiplier_counts():
    model = cnn()
    optimizer = build_optimizer({**SGD, "lr": 1, "lr_multipliers": {"trunk": 0.5, "trunk.stage1": 0.25}}, model)
    build_scheduler("constant", optimizer, 10).step()
    groups = grouped_names(model, optimizer)
    assert groups["head.weight"] == (1, 0.01)
    assert groups["trunk.stage2.0.bn.weight"] == (0.5, 0)
    assert groups["trunk.stage1.0.conv.weight"] == (0.25, 0.01)


@pytest.mark.parametrize("decay", [0.0, 0.1])
def test_lars_scales_weights_by_their_trust_ratio_but_not_biases(decay):
    weight, bias = nn.Parameter(torch.tensor([3.0, 4.0])), nn.Parameter(torch.ones(1))
    cfg = {"type": "SGD", "lr": 1, "weight_decay": decay, "lars": True, "trust_coefficient": 0.02}
    optimizer = build_optimizer(cfg, [("weight", weight), ("bias", bias)])
    weight.grad, bias.grad = torch.tensor([0.0, 2.0]), torch.tensor([0.5])
    optimizer.step()
    ratio = 0.02 * 5 / (2 + decay * 5)
    assert_matches(weight, [3 - ratio * decay * 3, 4 - ratio * (2 + decay * 4)])
    assert bias.item() == 0.5


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        ({**SGD, "no_decya": []}, r"^optimizer\.no_decya: .*'no_decay'"),
        ({**SGD, "lr": -1}, r"^optimizer\.lr: got -1"),
        ({**SGD, "momentum": 0}, "^optimizer: Nesterov"),
        ({**SGD, "lr_multipliers": {"trnk": 0.1}}, r"^optimizer\.lr_multipliers: .*'trunk'"),
        ({**SGD, "fused": True, "foreach": True}, r"^optimizer\.fused"),
        ({"type": "AdamW", "lars": True}, r"^optimizer\.lars: AdamW"),
        ({"type": "Adam", "lars": False, "momentum": 0.9}, r"^optimizer\.momentum: Adam"),
        ({"type": "sgd"}, r"^optimizer\.type: .*'SGD'"),
    ],
)
def test_optimizer_mistakes_name_the_key(cfg, message):
    with pytest.raises(ConfigError, match=message):
        build_optimizer(cfg, cnn())


@pytest.mark.parametrize("case", semicls_cases("scheduler"))
def test_golden_schedule(case):
    keys, steps = dict(case["hyperparameters"], type="cosine_schedule_with_warmup"), case["inputs"]["steps"]
    lr = keys.pop("lr")
    used = rates(*scheduled(keys, keys["num_training_steps"], lr), max(steps) + 1)
    assert_matches([used[step] for step in steps], case["expected"]["lr"], atol=1e-9)


@pytest.mark.filterwarnings("error")  # the optimizer never steps here, as when the scaler skips an update
@pytest.mark.parametrize(
    ("cfg", "expected"),
    [
        ({"type": "constant", "num_warmup_steps": 4}, [0, 0.25, 0.5, 0.75, 1, 1, 1, 1]),
        ({"type": "cosine", "num_warmup_steps": 3}, [0, 1 / 3, 2 / 3, 1, 0.75, 0.25, 0, 0]),
        ({"type": "cosine", "num_warmup_steps": 4, "min_factor": 0.2}, [0, 0.25, 0.5, 0.75, 1, 0.6, 0.2, 0.2]),
        (
            {"type": "multistep", "milestones": [1, 0.5, 1.0], "gamma": 0.5},
            [1, 0.5, 0.5, 0.25, 0.25, 0.25, 1 / 8, 1 / 8],
        ),
        ({"type": "linear", "decay_from": 1 / 3}, [1, 1, 1, 0.75, 0.5, 0.25, 0, 0]),
        ({"type": "linear", "num_warmup_steps": 2, "min_factor": 0.2}, [0, 0.5, 1, 0.8, 0.6, 0.4, 0.2, 0.2]),
    ],
)
def test_schedules_over_six_steps_and_beyond(cfg, expected):
    assert rates(*scheduled(cfg, 6), 8) == pytest.approx(expected)


def test_a_resume_follows_the_new_config():
    old_optimizer, old_scheduler = scheduled("linear", 10)
    rates(old_optimizer, old_scheduler, 5)
    optimizer = build_optimizer({"type": "SGD", "lr": 2, "weight_decay": 0.3}, nn.Linear(1, 1))
    scheduler = build_scheduler("linear", optimizer, 20)
    scheduler.load_state_dict(saved(old_scheduler.state_dict()))
    assert scheduler.get_last_lr() == [1.5, 1.5]
    optimizer.load_state_dict(saved(old_optimizer.state_dict()))
    seek(scheduler, 5)
    assert rates(optimizer, scheduler, 2) == pytest.approx([1.5, 1.4])
    assert optimizer.param_groups[0]["weight_decay"] == 0.3


@pytest.mark.filterwarnings("error")
def test_seek_replays_a_scheduler_with_history():
    optimizer = build_optimizer({"type": "SGD", "lr": 1}, nn.Linear(1, 1))
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, gamma=0.5)
    state = copy.deepcopy(optimizer.state_dict())
    state["param_groups"][0]["lr"] = 0.25
    optimizer.load_state_dict(state)
    seek(scheduler, 5)
    assert optimizer.param_groups[0]["lr"] == 0.25


@pytest.mark.parametrize(
    ("cfg", "key"),
    [
        ({"type": "cosine", "num_training_steps": 9}, "num_training_steps"),
        ({"type": "cosine_schedule_with_warmup", "num_cycles": 1}, "num_cycles"),
    ],
)
def test_a_schedule_that_ends_before_the_run_is_refused(cfg, key):
    with pytest.raises(ConfigError, match=rf"^scheduler\.{key}: "):
        scheduled(cfg, 10)


def test_a_misspelt_exemption_from_decay_is_refused():
    with pytest.raises(ConfigError, match=r"no_decay: .* Did you mean 'vectors'"):
        build_optimizer({**SGD, "no_decay": ["vector"]}, cnn())


def test_a_run_that_ends_before_its_schedule_is_warned_about(caplog):
    scheduled({"type": "cosine", "num_training_steps": 10}, 10)
    assert not caplog.text
    scheduled({"type": "multistep", "milestones": [30], "num_training_steps": 20}, 10)
    assert "num_training_steps is 20 but train.total_steps is 10" in caplog.text
    assert "[30] will not be reached" in caplog.text
