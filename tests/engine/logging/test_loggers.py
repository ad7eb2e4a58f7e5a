"""Loggers see a run's figures and cannot change it. The trackers' own clients read back what was written."""

import json
import random
import subprocess
import sys
import threading
from fnmatch import fnmatch

import pytest
import torch
from matplotlib.figure import Figure
from support.harness import tiny
from support.paths import ROOT
from support.resuming import assert_same_end
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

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


def test_tensorboard_has_each_event_at_once_and_leaves_no_thread(tmp_path):
    before = set(threading.enumerate())
    board = LOGGERS.build("TensorBoard", folder=tmp_path, first_step=0)
    board.scalars(1, {"train/loss": 0.5})
    board.histogram(2, "train/weights", torch.arange(200, dtype=torch.bfloat16))
    board.plot(3, "test/curve", Figure(figsize=(2, 1), dpi=50))
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [(each.step, each.value) for each in events.Scalars("train/loss")] == [(1, 0.5)]
    assert [(each.step, each.histogram_value.num) for each in events.Histograms("train/weights")] == [(2, 200)]
    assert [(each.step, each.width, each.height) for each in events.Images("test/curve")] == [(3, 100, 50)]
    board.close(None)
    assert set(threading.enumerate()) <= before


def test_tensorboard_without_room_warns_once_and_hides_only_its_own_traceback(tmp_path):
    """In a process of its own, since pytest catches the tracebacks of threads."""
    script = """
import pathlib, resource, sys, threading, ssl_toolbox
from ssl_toolbox.engine.logging.loggers.events import Events
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
board = Events(pathlib.Path(sys.argv[1]), 0)
for step in range(50):
    board.scalars(step, {str(number): 1.0 for number in range(50)})
board.close(None)
threading.Thread(target=open, args=[""]).start()
"""
    command = [sys.executable, "-c", script, tmp_path]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300, check=True)
    assert fnmatch(ended.stderr, f"cannot write {tmp_path}/events.*: File too large.*Traceback*FileNotFoundError*")
    assert (ended.stderr.count("File too large"), ended.stderr.count("Traceback")) == (1, 1)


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
