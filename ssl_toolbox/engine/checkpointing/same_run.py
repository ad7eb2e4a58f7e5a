"""Whether a checkpoint belongs to the run that wants to resume it, and what has changed since."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ssl_toolbox.core.checkpoint import version_advice
from ssl_toolbox.core.config.files import plain
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import CheckpointError
from ssl_toolbox.core.replacements import refuse_new_replacements, require_replacements
from ssl_toolbox.engine.experiment import Experiment

logger = logging.getLogger(__name__)


def check_same_run(experiment: Experiment, checkpoint: dict[str, Any]) -> None:
    require_replacements(checkpoint)
    refuse_new_replacements(checkpoint)
    changes = config_changes(checkpoint["config"], experiment.cfg)
    for key, change in changes.items():
        if key in ("seed", "train.trainer.type", "optimizer.type", "model.type"):
            raise _another_run(change)
    if (old := checkpoint["classes"]) != (new := experiment.data.classes):
        gained, lost = sorted(set(new) - set(old))[:5], sorted(set(old) - set(new))[:5]
        raise _another_run(
            f"the classes gained {gained} and lost {lost}" if gained or lost else "the class order changed"
        )
    for split in [split for split in experiment.streams if split != "val"]:
        if (stored := checkpoint["data"].get(split)) != (found := experiment.data.fingerprint()[split]):
            same_size = str(stored).split()[0] == found.split()[0]
            hint = ", so it has other labels or another choice of samples" if same_size else ""
            raise _another_run(f"the {split} data was {stored} and is now {found}{hint}{_causes(changes, 'data')}")
    if checkpoint["step"] > experiment.settings.train.total_steps:
        raise CheckpointError(f"the checkpoint is at step {checkpoint['step']}. Raise train.total_steps to go on.")
    for difference in experiment.spot_check.differences(checkpoint.get("inputs", {})):
        raise _another_run(difference + _causes(changes, "data"))
    if changes:
        logger.warning("Resuming with a changed config: %s.", "; ".join(changes.values()))
    if (ranks := len(checkpoint["trainer_by_rank"])) != collectives.world_size():
        _explain_other_ranks(ranks, checkpoint["batch_size"], experiment.data.batch_size)


@contextmanager
def explaining_misfits(experiment: Experiment, checkpoint: dict[str, Any]) -> Iterator[None]:
    """Reports state that does not load as another run's, with the changes to the config that may be why."""
    try:
        yield
    except (RuntimeError, ValueError, KeyError) as error:
        problem = " ".join(str(error).split())[:400].rstrip(". ")
        changes = config_changes(checkpoint["config"], experiment.cfg)
        misfit = _another_run(problem + _causes(changes, "model", "train.trainer", "optimizer"))
        raise CheckpointError(f"{misfit}{version_advice(checkpoint)}") from error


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


def _causes(changes: Mapping[str, str], *sections: str) -> str:
    found = [change for key, change in changes.items() if key.startswith(sections)]
    return f" (in the config, {'; '.join(found)})" if found else ""


def config_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """A sentence for each key that differs, apart from those that cannot change the weights."""
    return {
        key: f"{key} was {old!r} and is now {new!r}"
        for key, old, new in _differences(plain(before), plain(now))
        if not key.startswith(("log.", "ckpt.", "custom_imports", "data.num_workers"))
        and not (new is None and key in ("ema.warmup", "model.bn_momentum"))  # which a run then takes from `before`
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
