"""Continuing a SemiCLS run. Its checkpoints are converted once, and from then on it is a run like any other."""

import copy
import filecmp
import itertools
import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.compat.adapter import Adapter
from ssl_toolbox.compat.checkpoints import is_semicls, step_of
from ssl_toolbox.core.checkpoint import BEST, LATEST, read_weights_file
from ssl_toolbox.core.config.files import plain
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import CheckpointError, RunFolderError, on_one_line
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.engine.checkpointing.record import Record
from ssl_toolbox.engine.checkpointing.run_folder import RunFolder
from ssl_toolbox.engine.checkpointing.snapshot import take_snapshot
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.models.initial_weights import unwrapped
from ssl_toolbox.optim import seek

logger = logging.getLogger(__name__)

_OWN_KEYS = {"epoch", "state_dict", "ema_state_dict", "acc", "best_acc", "optimizer", "scheduler"}


@dataclass
class ForeignRun:
    """A SemiCLS checkpoint, and the best one beside it if there is any."""

    path: Path
    latest: dict[str, Any]
    best: dict[str, Any] | None

    def take_over(self, learner: Learner, folder: RunFolder) -> Record:
        """Puts the learner where SemiCLS stopped, and saves that in our format. Every rank must call it."""
        record, holder = self._record(learner)
        best = None
        if holder is not None:
            self._restore(learner, holder)
            best = copy.deepcopy(take_snapshot(learner, Record([record.best or {}], record.best)))
        if unused := self._restore(learner, self.latest):
            logger.warning("%s also holds %s, which this trainer does not use.", self.path, ", ".join(unused))
        seek(learner.scheduler, learner.step)
        latest = take_snapshot(learner, record)
        collectives.on_first_rank(lambda: _save(folder, latest, best))
        logger.warning(
            "SemiCLS does not record its seed, which may decide the labelled images. This run's is %d; "
            "if the original's was another, resume its checkpoint with that --seed instead.",
            learner.experiment.seed,
        )
        return record

    def _record(self, learner: Learner) -> tuple[Record, dict[str, Any] | None]:
        """The evaluations that are known, and the checkpoint that holds the best of them."""
        evaluation, latest = learner.experiment.evaluation, self.latest
        if evaluation.splits != ["test"] or evaluation.main_metric != "top1" or latest.get("acc") is None:
            return Record(), None  # SemiCLS's figures are top-1 on the test set

        def entry(content: dict[str, Any], key: str) -> dict[str, float]:
            return {"step": self._step(learner, content), "seconds": 0.0, "top1": float(content.get(key) or 0)}

        last, claimed = entry(latest, "acc"), entry(latest, "best_acc")
        if self.best is None and claimed["top1"] > last["top1"]:
            return Record([last], claimed), None
        holder, best = latest, last
        if self.best is not None and entry(self.best, "best_acc")["top1"] > last["top1"]:
            holder, best = self.best, entry(self.best, "best_acc")
        if best["top1"] < claimed["top1"]:
            logger.warning(
                "SemiCLS did not save its best model (%.2f%%), so the one to beat is the best that it did (%.2f%%).",
                *(claimed["top1"], best["top1"]),
            )
        return Record([last], best), holder

    def _step(self, learner: Learner, content: dict[str, Any]) -> int:
        settings = learner.settings
        step = step_of(content, settings.eval_interval)
        if step >= settings.total_steps + settings.eval_interval:  # SemiCLS rounds a run up to whole epochs
            raise CheckpointError(f"{self.path} is at step {step}. Raise train.total_steps to go on.")
        return min(step, settings.total_steps)

    def _restore(self, learner: Learner, content: dict[str, Any]) -> list[str]:
        """Returns the entries of `task_specific_info` that found no place."""
        experiment = learner.experiment
        info = {name: value for name, value in content.items() if name not in _OWN_KEYS}
        try:
            if learner.ema:
                averages = content.get("ema_state_dict") or content["state_dict"]
                learner.networks()["model"].load_state_dict(unwrapped(averages, experiment.model))
            experiment.model.load_state_dict(unwrapped(content["state_dict"], experiment.model))
            groups = plain(content["optimizer"]["param_groups"])  # a rate may be a NumPy number
            learner.optimizer.load_state_dict(content["optimizer"] | {"param_groups": groups})
            unused = _restore_info(experiment.trainer, info, experiment.device)
        except (RuntimeError, ValueError, KeyError, TypeError) as error:
            raise CheckpointError(
                f"cannot resume {self.path}, since its run does not fit the config: "
                f"{on_one_line(error)}. Use the run's own config, or start anew with --pretrained."
            ) from error
        learner.step = self._step(learner, content)
        for stream in experiment.streams.values():
            stream.drawn = learner.step * learner.settings.accumulate
        return unused


def starting_point(folder: RunFolder, resume: bool | str | Path) -> tuple[dict[str, Any] | None, ForeignRun | None]:
    """Our checkpoint to continue from, or SemiCLS's, or neither."""
    try:
        return folder.starting_point(resume), None
    except CheckpointError:
        path = folder.path if isinstance(resume, bool) else Path(resume).expanduser()
        path = path / LATEST if path.is_dir() else path
        if not is_semicls(latest := _content(path)):
            raise
    if "format_version" in _content(folder.path / LATEST):
        raise RunFolderError(f"{folder.path} has gone on from {path}. Use a bare --resume, or choose another --out.")
    best = _content(path.with_name(f"semicls_{BEST}" if path.name == f"semicls_{LATEST}" else BEST))
    return None, ForeignRun(path, latest, best if is_semicls(best) else None)


def _content(path: Path) -> dict[str, Any]:
    with suppress(CheckpointError):
        return read_weights_file(path)
    return {}


def _restore_info(trainer: torch.nn.Module, info: dict[str, Any], device: torch.device) -> list[str]:
    if isinstance(trainer, Adapter):
        trainer.task_specific_info = {name: _on(device, value) for name, value in info.items()}
        return []
    buffers = dict(trainer.named_buffers())
    for name in info.keys() & buffers.keys():
        stored, own = torch.as_tensor(info[name]), buffers[name]
        if name in ("queue_feats", "queue_probs") and len(stored) != len(own):
            # SemiCLS saves the bank of one process, and ours serves all. Copies of rows leave its averages as they are.
            stored = stored[torch.arange(len(own)) % len(stored)]
        elif name == "queue_ptr" and len(info.get("queue_feats", ())) != len(buffers["queue_feats"]):
            stored = torch.zeros_like(own)
        own.copy_(stored.reshape(own.shape))
    return sorted(info.keys() - buffers.keys())


def _on(device: torch.device, value: Any) -> Any:
    if isinstance(value, dict):
        moved = copy.copy(value)  # a Counter stays one
        for key, item in value.items():
            moved[key] = _on(device, item)
        return moved
    if type(value) in (list, tuple):
        return type(value)(_on(device, item) for item in value)
    return value.to(device) if isinstance(value, Tensor) else value


def _save(folder: RunFolder, latest: dict[str, Any], best: dict[str, Any] | None) -> None:
    """SemiCLS's files have the names of ours, so they are copied aside first."""
    for original in (path for path in (folder.path / LATEST, folder.path / BEST) if path.exists()):
        names = (folder.path / f"semicls{number or ''}_{original.name}" for number in itertools.count())
        kept = next(path for path in names if not path.exists() or filecmp.cmp(path, original, shallow=False))
        with original.open("rb") as source, atomic_write(kept) as target:
            shutil.copyfileobj(source, target)
        logger.info("SemiCLS's %s is kept as %s.", original.name, kept.name)
    folder.save_latest(latest)
    if best is not None:
        folder.save_best(best)
