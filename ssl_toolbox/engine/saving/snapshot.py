"""What a checkpoint holds, and how a run is put back from one."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ssl_toolbox.core import collectives
from ssl_toolbox.core.config_files import plain
from ssl_toolbox.core.errors import CheckpointError
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.optim import seek

logger = logging.getLogger(__name__)


@dataclass
class Record:
    """A run so far.

    Attributes:
        history: each evaluation's step, seconds trained and figures.
        losses: the step and the mean loss at log lines, thinned out as a run grows long.
    """

    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] | None = None
    seconds: float = 0.0
    losses: list[tuple[int, float]] = field(default_factory=list)

    def add_loss(self, step: int, loss: float) -> None:
        if math.isfinite(loss) and (not self.losses or step - self.losses[-1][0] >= step // 50):
            self.losses.append((step, round(loss, 5)))


def take_snapshot(learner: Learner, record: Record) -> dict[str, Any]:
    """The content of a checkpoint. Every rank must call it."""
    experiment = learner.experiment
    main_metric = experiment.evaluation.main_metric
    networks = {name: network.state_dict() for name, network in learner.networks(averaged=False).items()}
    averages = {name: network.state_dict() for name, network in learner.networks().items()} if learner.average else None
    return {
        # SemiCLS's keys
        "state_dict": networks["model"],
        "ema_state_dict": averages and averages["model"],
        "optimizer": learner.optimizer.state_dict(),
        "scheduler": learner.scheduler.state_dict(),
        "epoch": learner.step // experiment.settings.train.eval_interval,
        "acc": record.history[-1].get(main_metric) if record.history else None,
        "best_acc": record.best and record.best.get(main_metric),
        # to predict
        "config": plain(experiment.cfg),
        "classes": experiment.data.classes,
        "model_context": experiment.model_context | experiment.model.rebuild_context(),
        "preprocessing": experiment.data.preprocessing,
        "networks": networks,
        "ema_networks": averages,
        "reported": experiment.reported,
        # to resume
        "step": learner.step,
        "trainer": experiment.trainer.state_dict(),
        "trainer_by_rank": collectives.gather_objects(_own_state(experiment) if collectives.rank() else {}),
        "streams": {name: stream.state_dict() for name, stream in experiment.streams.items()},
        "scaler": learner.precision.scaler.state_dict(),
        "data": experiment.data.fingerprint(),
        "inputs": experiment.spot_check.digests,
        "batch_size": experiment.data.batch_size,
        "dynamics": learner.dynamics.state_dict(),
        "swa": learner.swa and learner.swa.state_dict(),
        "displaced_ema": learner.ema.module.state_dict() if learner.ema and learner.average is learner.swa else None,
        **vars(record),
    }


def restore_snapshot(learner: Learner, checkpoint: dict[str, Any]) -> Record:
    experiment, by_rank = learner.experiment, checkpoint["trainer_by_rank"]
    _check_same_run(experiment, checkpoint)
    own_state = by_rank[collectives.rank()] if len(by_rank) == collectives.world_size() else {}
    try:
        experiment.model.load_state_dict(checkpoint["state_dict"])
        experiment.trainer.load_state_dict(_fitted_to_batch(experiment, checkpoint, checkpoint["trainer"] | own_state))
        for name, network in learner.networks().items():
            network.load_state_dict(((learner.ema and checkpoint["ema_networks"]) or checkpoint["networks"])[name])
        if learner.ema and checkpoint.get("displaced_ema"):
            learner.ema.module.load_state_dict(checkpoint["displaced_ema"])
        learner.optimizer.load_state_dict(checkpoint["optimizer"])
        for name, stream in experiment.streams.items():
            stream.load_state_dict(checkpoint["streams"][name])
    except (RuntimeError, ValueError, KeyError) as error:
        changes = config_changes(checkpoint["config"], experiment.cfg)
        raise _another_run(
            " ".join(str(error).split())[:400].rstrip(". ") + _causes(changes, "model", "train.trainer", "optimizer")
        ) from error
    if checkpoint["scaler"] and learner.precision.scaler.is_enabled():
        learner.precision.scaler.load_state_dict(checkpoint["scaler"])
    learner.dynamics.load_state_dict(checkpoint["dynamics"])
    learner.step = checkpoint["step"]
    seek(learner.scheduler, learner.step)
    if learner.swa:
        learner.swa.load_state_dict(checkpoint.get("swa"), learner.step)
    comparable = not checkpoint["best"] or experiment.evaluation.main_metric in checkpoint["best"]
    return Record(**{key: checkpoint[key] for key in vars(Record())}) if comparable else Record()


def _own_state(experiment: Experiment) -> dict[str, Any]:
    """The trainer's state apart from its weights, which are the same on every rank."""
    weights = {name for name, _ in experiment.trainer.named_parameters(remove_duplicate=False)}
    state = experiment.trainer.state_dict()
    return {
        name: state[name].cpu() if isinstance(state[name], Tensor) else state[name] for name in state.keys() - weights
    }


def _check_same_run(experiment: Experiment, checkpoint: dict[str, Any]) -> None:
    changes = config_changes(checkpoint["config"], experiment.cfg)
    for key, change in changes.items():
        if key in ("seed", "train.trainer.type", "optimizer.type", "model.type"):
            raise _another_run(change)
    if (old := checkpoint["classes"]) != (new := experiment.data.classes):
        gained, lost = sorted(set(new) - set(old))[:5], sorted(set(old) - set(new))[:5]
        raise _another_run(
            f"the classes gained {gained} and lost {lost}" if gained or lost else "the class order changed"
        )
    for split in experiment.streams:
        if (stored := checkpoint["data"].get(split)) != (found := experiment.data.fingerprint()[split]):
            same_size = str(stored).split()[0] == found.split()[0]
            hint = ", so it has other labels or another choice of samples" if same_size else ""
            raise _another_run(f"the {split} data was {stored} and is now {found}{hint}{_causes(changes, 'data')}")
    if checkpoint["step"] > experiment.settings.train.total_steps:
        raise CheckpointError(f"the checkpoint is at step {checkpoint['step']}. Raise train.total_steps to go on.")
    if changes:
        logger.warning("Resuming with a changed config: %s.", "; ".join(changes.values()))
    for difference in experiment.spot_check.differences(checkpoint.get("inputs", {})):
        logger.warning("Resuming with changed data: %s.", difference)
    if (ranks := len(checkpoint["trainer_by_rank"])) != collectives.world_size():
        _explain_other_ranks(ranks, checkpoint["batch_size"], experiment.data.batch_size)


def _explain_other_ranks(ranks: int, old_batch: int, batch: int) -> None:
    batches = f"is still {batch}"
    if batch != old_batch:
        batches = (
            f"was {old_batch} and is now {batch}, with the same learning rate and number of steps; "
            f"data.global_batch_size = {old_batch} would keep it"
        )
    logger.warning(
        "Resuming on %d process(es) a run from %d. The batch over all ranks %s. Every rank takes rank 0's trainer "
        "state. Augmentation, dropout and batch statistics depend on the rank, so the weights will differ from an "
        "uninterrupted run's.",
        *(collectives.world_size(), ranks, batches),
    )


def _fitted_to_batch(experiment: Experiment, checkpoint: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    """A trainer's memory of its last few batches has another size once the batch has, and starts anew."""
    if checkpoint["batch_size"] == experiment.data.batch_size:
        return state
    resized = {
        name: fresh
        for name, fresh in experiment.trainer.named_buffers()
        if name in state and fresh.shape != state[name].shape and fresh.shape[1:] == state[name].shape[1:]
    }
    if resized:
        logger.warning("The trainer's %s start anew, as their size follows the batch's.", ", ".join(resized))
    return state | resized


def _causes(changes: Mapping[str, str], *sections: str) -> str:
    found = [change for key, change in changes.items() if key.startswith(sections)]
    return f" (in the config, {'; '.join(found)})" if found else ""


def config_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """A sentence for each key that differs, apart from those that cannot change the weights."""
    return {
        key: f"{key} was {old!r} and is now {new!r}"
        for key, old, new in _differences(plain(before), plain(now))
        if not key.startswith(("log.", "ckpt.", "custom_imports", "data.num_workers"))
    }


def _differences(before: Any, now: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for name in {**before, **now}:
            yield from _differences(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif before != now:
        yield key, before, now


def _another_run(difference: str) -> CheckpointError:
    return CheckpointError(
        f"cannot resume, since the checkpoint is from a different run: {difference}. "
        "Undo the change, or start a new run from its weights with --pretrained."
    )
