"""What fine-tuning and distilling share: a teacher's cache, and how many steps fit into a given time."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.errors import ConfigError, counted
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.content_keys import content_keys
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.hardware.kernels import configured_device
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.engine.teacher.cache import Cache

logger = logging.getLogger(__name__)

TAUGHT, TEACHER_CACHE = "taught.csv", "teacher.npz"
_WARM_UP_STEPS, _FEWEST_TIMED, _MOST_TIMED, _TIMED_SECONDS = 2, 3, 50, 3.0


def write_teacher_cache(
    folder: Path, recipe: Mapping[str, Any], logits_of: Callable[[list[str]], Tensor], classes: Sequence[str], key: str
) -> None:
    """For the recipe's images. `logits_of` takes their paths, and gives a column for each of `classes`."""
    data = build_dataset(recipe["data"], recipe["seed"])
    pool = data.splits["unlabeled"]  # which holds the labelled images too
    logits = logits_of([pool.name(position) for position in range(len(pool))])
    outputs = torch.zeros(len(pool.items), len(data.classes), dtype=torch.float16)
    keys = torch.zeros(len(pool.items), dtype=torch.long)
    outputs[pool.rows], keys[pool.rows] = in_order(logits, classes, data.classes).half(), content_keys(pool)
    with atomic_write(folder / TEACHER_CACHE) as file:
        Cache(outputs, keys, None, len(keys), data.classes, key, margin=False).write(file)


def in_order(columns: Tensor, classes: Sequence[str], wanted: Sequence[str]) -> Tensor:
    position = {name: column for column, name in enumerate(classes)}
    return columns[:, [position[name] for name in wanted]]


def check_minutes(minutes: float | None) -> None:
    if minutes is not None and not 0 < minutes < math.inf:
        raise ConfigError(f"got {minutes}, but it should be greater than 0.", "--minutes")


def steps_within(seconds: float, recipe: dict[str, Any]) -> int:
    """By the time of a few real updates, with their loading, which are then thrown away."""
    with configured_device(recipe["train"]) as device:
        learner = Learner(Experiment(recipe, device))
        with closing(learner.experiment):
            for _ in range(_WARM_UP_STEPS):
                learner.update()
            durations: list[float] = []
            while len(durations) < _FEWEST_TIMED or (sum(durations) < _TIMED_SECONDS and len(durations) < _MOST_TIMED):
                started = time.perf_counter()
                learner.update()
                learner.monitor.summarize(learner.step)  # which waits for the device
                durations.append(time.perf_counter() - started)
    steps = max(1, round(seconds / statistics.fmean(durations)))
    logger.info("A step takes %.2g s, so there is time for %s.", statistics.fmean(durations), counted(steps, "step"))
    return steps
