import json
import sys

import pytest
import torch
from support.goldens import assert_matches
from support.optimizing import SGD, cnn, grouped_names, saved, train
from support.paths import GOLDEN
from torch import nn

from ssl_toolbox import ConfigError, build_optimizer

NAMES = ["RAdam", "Ranger", "AdaBound"]


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_golden_trajectory(name, foreach):
    case = json.loads((GOLDEN / "optimization.json").read_text())[f"optim_{name.lower()}"]
    weight, target = nn.Parameter(torch.tensor(case["inputs"]["start"])), torch.tensor(case["inputs"]["target"])
    optimizer = build_optimizer({"type": name, "foreach": foreach, **case["hyperparameters"]}, [("weight", weight)])
    for expected in case["expected"]["trajectory"]:
        weight.grad = weight.detach() - target
        optimizer.step()
        assert_matches(weight, expected, atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_a_state_saved_between_lookahead_steps_continues_exactly(name):
    cfg, whole, resumed = {"type": name, "lr": 0.01, "weight_decay": 0.1}, cnn(), cnn()
    original, optimizer = build_optimizer(cfg, whole), build_optimizer(cfg, resumed)
    train(whole, original, range(8))
    resumed.load_state_dict(whole.state_dict())
    optimizer.load_state_dict(saved(original.state_dict()))
    train(whole, original, range(8, 14))
    train(resumed, optimizer, range(8, 14))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("name", "key", "held_as"), [("Ranger", "lookahead_k", "k"), ("AdaBound", "gamma", "gamma")])
def test_a_resume_takes_settings_from_the_config(name, key, held_as):
    optimizer = build_optimizer({"type": name, key: 2}, cnn())
    optimizer.load_state_dict(build_optimizer(name, cnn()).state_dict())
    assert {group[held_as] for group in optimizer.param_groups} == {2}


@pytest.mark.parametrize(("keys", "expected"), [({}, [[-1, -3]]), ({"centralize_gradients": True}, [[1, -1]])])
def test_ranger_centralizes_gradients_only_when_asked(keys, expected):
    weight = nn.Parameter(torch.zeros(1, 2))
    weight.grad = torch.tensor([[1.0, 3.0]])
    build_optimizer({"type": "Ranger", "lr": 1, **keys}, [("weight", weight)]).step()
    assert_matches(weight, expected)


def test_decay_and_rate_multipliers_are_independent():
    model, keys = cnn(), dict(lr_multipliers={"stage2": 0.5}, decay_multipliers={"trunk": 2, "stage2.0": 10, "head": 0})
    groups = grouped_names(model, build_optimizer({**SGD, "lr": 1, **keys}, model))
    assert groups["trunk.stage1.0.conv.weight"] == (1, 0.02)
    assert groups["trunk.stage2.0.conv.weight"] == (0.5, 0.1)
    assert groups["trunk.stage2.0.bn.weight"] == (0.5, 0)
    assert groups["head.weight"] == (1, 0)


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        ({"type": "Ranger", "lookahead_alhpa": 0.5}, r"^optimizer\.lookahead_alhpa: .*'lookahead_alpha'"),
        ({"type": "Ranger", "rho_threshold": 3}, r"^optimizer\.rho_threshold"),
        ({"type": "AdaBound", "finallr": 0.5}, r"^optimizer\.finallr: .*'final_lr'"),
        ({**SGD, "decay_multipliers": {"haed": 2}}, r"^optimizer\.decay_multipliers: .*'head'"),
        ({"type": "Adam", "decay_multipliers": {"head": 2}}, r"^optimizer\.decay_multipliers: .*Set weight_decay"),
    ],
)
def test_mistakes_name_the_key(cfg, message):
    with pytest.raises(ConfigError, match=message):
        build_optimizer(cfg, cnn())


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch_optimizer", None)
    with pytest.raises(ConfigError, match=r"pip install 'ssl_toolbox\[optimizers\]'"):
        build_optimizer("Ranger", cnn())
