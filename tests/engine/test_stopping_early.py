"""Ending a run before its last step: from Python, by config, and under Optuna."""

import re

import pytest
import torch
from support.harness import tiny
from support.paths import DOCS, FIXTURES
from support.resuming import assert_same_end

from ssl_toolbox import ConfigError, evaluate, train
from ssl_toolbox.engine.stopping import EarlyStopping
from ssl_toolbox.testing import Ranks

VALIDATED = tiny(data=dict(val_size=100), train=dict(total_steps=16))


def stop_at_eight(step, figures):
    figures.clear(), torch.rand(3)
    return step == 8


def test_a_callback_ends_a_run_that_can_go_on_unchanged(tmp_path):
    stopped = train(VALIDATED, tmp_path / "stopped", on_evaluation=stop_at_eight).metrics
    assert (stopped["step"], stopped["stopped_by"]) == (8, "on_evaluation")
    assert evaluate(tmp_path / "stopped")["top1"] == stopped["top1"]
    assert "stopped_by" not in train(VALIDATED, tmp_path / "stopped", resume=True).metrics
    seen = []
    whole = train(VALIDATED, tmp_path / "whole", on_evaluation=lambda *given: seen.append(given))
    assert_same_end(tmp_path / "whole", tmp_path / "stopped")
    assert [(step, figures["top1"]) for step, figures in seen] == [
        (entry["step"], entry["top1"]) for entry in whole.metrics["history"]
    ]


def last_step(out):
    return train(VALIDATED, out, on_evaluation=stop_at_eight).metrics["step"]


def test_all_ranks_stop_together(tmp_path):
    with Ranks(2, last_step, tmp_path) as ranks:
        assert ranks.results() == [8, 8]


@pytest.mark.parametrize(
    ("scores", "is_due"),
    [([1, 2, 2], False), ([1, 2, 2, 2], True), ([3, 1, 4, 1], False), ([1, 1.2, 1.4], True), ([1, 1.3, 1.6], False)],
)
def test_patience_counts_from_the_last_real_gain(scores, is_due):
    assert EarlyStopping(patience=2, min_delta=0.5).is_due(scores) == is_due


def test_a_config_stops_a_run_and_resuming_leaves_it_stopped(tmp_path):
    hopeless = "train early_stopping dict(patience=2, min_delta=100)"
    for resume in (False, True):
        metrics = train(VALIDATED, tmp_path, overrides=hopeless, resume=resume).metrics
        assert (metrics["step"], metrics["stopped_by"]) == (12, "early_stopping")


def test_the_test_set_does_not_decide_when_to_stop(tmp_path):
    with pytest.raises(ConfigError, match=r"train\.early_stopping: needs validation data"):
        train(tiny(), tmp_path, overrides="train early_stopping dict(patience=2)")


@pytest.mark.parametrize("sets", [["val"], ["test"], ["val", "test"]])
def test_one_held_out_set_cannot_both_stop_a_run_and_score_it(tmp_path, sets):
    cfg, images = tiny(train=dict(trainer="Classifier", total_steps=16)), FIXTURES / "images"
    cfg["data"] = dict(type="ImageFolder", root=str(images / "train"), image_size=8, batch_size=4)
    cfg["data"] |= dict.fromkeys(sets, str(images / "val"))
    with pytest.raises(ConfigError, match=r"train\.early_stopping: needs validation data and a separate test set"):
        train(cfg, tmp_path, overrides="train early_stopping dict(patience=2)")
    with pytest.raises(ConfigError, match="on_evaluation: asked to stop at step 8"):
        train(cfg, tmp_path, on_evaluation=stop_at_eight)
    assert train(cfg, tmp_path, resume=True, on_evaluation=lambda *_: None).metrics["reported"] == "the last step"


def test_a_refused_extension_leaves_a_finished_run_as_it_was(tmp_path):
    train(VALIDATED, tmp_path)
    before = {file: file.read_bytes() for file in (tmp_path / "metrics.json", tmp_path / "resolved_config.py")}
    with pytest.raises(ConfigError, match="patiense"):
        train(VALIDATED, tmp_path, resume=True, overrides="train total_steps 99|train early_stopping dict(patiense=1)")
    assert before == {file: file.read_bytes() for file in before}


def test_the_optuna_example_prunes_and_finds_a_rate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(import optuna.*?)```", (DOCS / "guides/compare.md").read_text(), re.DOTALL)
    exec(code.replace("total_steps=300, eval_step=50", "total_steps=24, eval_step=8"), names := {})
    study = names["study"]
    pruned = [trial for trial in study.trials if trial.state.name == "PRUNED"]
    assert min(trial.last_step for trial in pruned) < 24
    assert study.best_value > 50
