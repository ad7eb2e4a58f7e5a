"""A plugin takes the place of a built-in part of its name."""

import importlib.metadata
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support.harness import tiny

from ssl_toolbox import (
    LOSSES,
    MODELS,
    TRAINERS,
    CheckpointError,
    Classifier,
    ConfigError,
    UserError,
    build_trainer,
    compare,
    load,
    train,
)
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.registry import load_installed_plugins


class Mine(Classifier):
    def compute_loss(self, data_x, data_u, model, step):
        return super().compute_loss(data_x, data_u, model, step) | {"is_mine": 1.0}


@pytest.fixture
def forget_plugins():
    before = {registry: dict(registry.entries()) for registry in (TRAINERS, MODELS, LOSSES)}

    def forget():
        for registry, entries in before.items():
            registry.module_dict.update(entries)
            registry.replaced.clear()

    yield forget
    forget()


def test_the_plugin_trains_and_the_log_says_so(forget_plugins, tmp_path):
    TRAINERS.register_module("SimMatch", module=Mine)
    train(tiny(train=dict(trainer="SimMatch")), tmp_path)
    log = (tmp_path / "train.log").read_text()
    assert "The trainer 'SimMatch' of test_replacements takes the place of the built-in one." in log
    assert "is_mine 1" in log


def test_two_plugins_of_one_name_are_an_error(forget_plugins):
    TRAINERS.register_module("FixMatch", module=Mine)
    with pytest.raises(ConfigError, match="'FixMatch' exists already, from test_replacements"):
        TRAINERS.register_module("FixMatch", module=Classifier)
    TRAINERS.register_module("FixMatch", module=Classifier, force=True)
    assert type(build_trainer("FixMatch")) is Classifier


def test_a_default_part_is_named_too(forget_plugins, tmp_path):
    LOSSES.register_module("cross_entropy", module=LOSSES.lookup("focal"))
    assert read_checkpoint(train(tiny(), tmp_path).checkpoint)["replacements"].keys() == {"losses"}
    assert "The loss 'cross_entropy' of " in (tmp_path / "train.log").read_text()


def test_a_plugin_never_stands_in_for_a_runs_built_in(forget_plugins, tmp_path):
    train(cfg := tiny(train=dict(trainer="SOP")), tmp_path)
    TRAINERS.register_module("SOP", module=Mine)
    with pytest.raises(CheckpointError, match="'SOP' is the built-in one, whose place test_replacements has taken"):
        train(cfg, tmp_path, resume=True)


def test_a_comparison_does_not_train_its_baseline_with_the_plugin(forget_plugins, tmp_path):
    TRAINERS.register_module("FixMatch", module=Mine)
    (tmp_path / "mine.py").write_text('_base_ = "quickstart"\ncustom_imports = dict(imports=["test_replacements"])')
    with pytest.raises(UserError, match="quickstart names the built-in 'FixMatch'"):
        compare(["quickstart", tmp_path / "mine.py"], tmp_path / "out")


def test_the_built_in_never_stands_in_for_a_runs_plugin(forget_plugins, tmp_path):
    usual = MODELS.lookup("mlp")
    MODELS.register_module("mlp", module=lambda num_classes: usual(num_classes=num_classes, input_shape=(1, 8, 8)))
    TRAINERS.register_module("SOP", module=Mine)
    cfg = tiny(train=dict(trainer="SOP")) | dict(model="mlp")
    train(cfg, tmp_path)
    forget_plugins()
    with pytest.raises(CheckpointError, match="model 'mlp' is a plugin's, from test_replacements"):
        load(tmp_path)
    with pytest.raises(CheckpointError, match="is a plugin's"):
        train(cfg, tmp_path, resume=True)


def test_an_installed_plugin_replaces_too_and_a_broken_one_only_warns(forget_plugins, monkeypatch, warnings_logged):
    broken = SimpleNamespace(module="broken", load=lambda: 1 / 0)
    sound = SimpleNamespace(module="sound", load=lambda: TRAINERS.register_module("SOP", module=Mine))
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: [broken, sound])
    load_installed_plugins.cache_clear()
    assert isinstance(build_trainer("SOP"), Mine)
    assert "The installed plugin broken cannot be loaded: division by zero." in warnings_logged()


def test_a_plugin_that_is_imported_first_replaces_a_type_of_the_second_home():
    program = """
from ssl_toolbox.core.registry import DATASETS
DATASETS.register_module("MyDataset", module=print)
assert DATASETS.get("MyDataset") is print and DATASETS.replaced == {"MyDataset"} and DATASETS.get("CIFAR10SSL")
"""
    subprocess.run([sys.executable, "-c", program], check=True)
