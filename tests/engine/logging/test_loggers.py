"""Loggers see a run's figures and cannot change it. The trackers' own clients read back what was written."""

import json
import random

import pytest
import torch
from support.harness import tiny
from support.resuming import assert_same_end

from ssl_toolbox import LOGGERS, ConfigError, Logger, train


def with_loggers(*loggers):
    return tiny(log=dict(loggers=list(loggers)))


def accuracies(result):
    return [(entry["step"], entry["top1"]) for entry in result.metrics["history"]]


@LOGGERS.register_module()
class Meddles(Logger):
    def scalars(self, step, values):
        values.clear()
        torch.rand(3), random.random()
        if step == 8:
            raise OSError("the server is down")


def test_a_logger_can_neither_change_nor_end_a_run(tmp_path, warnings_logged):
    train(tiny(), tmp_path / "alone")
    train(with_loggers("Meddles", "JsonLines"), tmp_path / "watched")
    assert_same_end(tmp_path / "alone", tmp_path / "watched")
    assert "goes on without the logger Meddles: the server is down" in warnings_logged()
    assert (tmp_path / "watched/figures.jsonl").read_text().count("test/top1") == 2


def test_json_lines_hold_each_step_once_after_resuming(tmp_path):
    train(with_loggers("JsonLines"), tmp_path)
    for name in ("checkpoint.pth.tar", "metrics.json"):
        (tmp_path / name).unlink()
    result = train(with_loggers("JsonLines"), tmp_path, resume=True)
    lines = [json.loads(line) for line in (tmp_path / "figures.jsonl").read_text().splitlines()]
    assert [(line["step"], line["test/top1"]) for line in lines if "test/top1" in line] == accuracies(result)
    assert [line["step"] for line in lines if "train/loss" in line] == [4, 8]


def test_mlflow_keeps_one_run_over_a_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    cfg = with_loggers(dict(type="MLflow", tracking_uri=(uri := f"sqlite:///{tmp_path}/store.db")))
    train(cfg, "digits")
    result = train(cfg, "digits", resume=True, overrides="train total_steps 12")
    client = mlflow.MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("ssl_toolbox").experiment_id])
    assert (run.info.run_name, run.info.status) == ("digits", "FINISHED")
    assert run.data.params["train.trainer.threshold"] == "0.1"
    assert run.data.metrics["final/top1"] == result.metrics["top1"]
    history = client.get_metric_history(run.info.run_id, "test/top1")
    assert sorted((entry.step, entry.value) for entry in history) == accuracies(result)


def test_weights_and_biases_gets_the_config_and_figures(tmp_path, monkeypatch):
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    result = train(with_loggers(dict(type="WandB", options=dict(mode="offline"))), tmp_path / "digits")
    wandb.teardown()
    (file,) = tmp_path.glob("digits/wandb/offline-run-*/*.wandb")
    records = [Record.FromString(each) for each in leveldb_records(file.read_bytes())]
    (run,) = [record.run for record in records if record.HasField("run")]
    assert (run.project, run.display_name) == ("ssl_toolbox", "digits")
    assert json.loads(next(item.value_json for item in run.config.update if item.key == "seed")) == 1
    items = [record.history.item for record in records]
    rows = [{item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in row} for row in items]
    assert [(row["step"], row["test/top1"]) for row in rows if "test/top1" in row] == accuracies(result)


def leveldb_records(content):
    """A .wandb file is a LevelDB log: blocks of 32 KiB, and 7 bytes before the file and before each fragment."""
    position, record = 7, b""
    while position + 7 <= len(content):
        size, kind = int.from_bytes(content[position + 4 : position + 6], "little"), content[position + 6]
        record += content[position + 7 : (position := position + 7 + size)]
        if kind in (1, 4):  # whole, or the last fragment
            yield record
            record = b""
        position += -position % 2**15 if -position % 2**15 < 7 else 0


def test_a_logger_that_cannot_start_is_refused_before_training(tmp_path):
    with pytest.raises(ConfigError, match=r"log\.loggers\.0.*'JsonLines'"):
        train(with_loggers("JsonLine"), tmp_path)
    assert train(tiny(), tmp_path).metrics["step"] == 8
