"""How long it takes to learn from 20 new answers, on CIFAR-10 with CIFAR-10N's aggregate labels."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from image_sets import IMAGE_SIZE

import ssl_toolbox
from fit_study.tasks import Task
from ssl_toolbox.data.tables.spreadsheets import write_csv

ANSWERS, REPEATS, WHOLE_REPEATS = 20, 7, 3
Timings = list[dict[str, float | str]]


def with_labels(task: Task, count: int) -> Task:
    return replace(task, given=np.where(task.rng("refit").permutation(len(task.given)) < count, task.given, -1))


def timings_of(task: Task) -> Timings:
    """The classifier alone, and then a whole round on the image files, with its checkpoint, tables and report."""
    features, rows = task.train.features, _answered(task)
    model = ssl_toolbox.FeatureClassifier(task.train.widths)
    given, confirmed = task.given.copy(), np.isin(np.arange(len(features)), rows)
    given[rows] = task.train.truth[rows]
    timings = [_timing("first fit", _seconds(lambda: model.fit(features, task.given)))]
    for _ in range(REPEATS):
        refit = _seconds(lambda: model.fit(features, given, confirmed=confirmed))
        review = _seconds(lambda: (model.estimate(), model.label_issues(), model.to_label(ANSWERS)))
        timings += [_timing("refit", refit), _timing("refit and review", refit + review)]
        model.fit(features, task.given)
    for _ in range(WHOLE_REPEATS):
        with tempfile.TemporaryDirectory() as scratch:
            listing, corrections = _write_lists(task, Path(scratch))
            first = ssl_toolbox.fit(listing, Path(scratch, "out"), image_size=IMAGE_SIZE)
            timings.append(_timing("whole round", _seconds(first.correct, corrections)))
    return timings


def _answered(task: Task) -> np.ndarray:
    return task.rng("answers").choice(np.flatnonzero(~task.labeled), ANSWERS, replace=False)


def _write_lists(task: Task, folder: Path) -> tuple[Path, Path]:
    paths, listing, corrections = task.train.paths, folder / "train.csv", folder / "answers.csv"
    names = np.array([*sorted({path.parent.name for path in paths}), ""])
    write_csv(listing, ["path", "label"], zip(paths, names[task.given], strict=True))
    write_csv(corrections, ["path", "label"], ((path, path.parent.name) for path in paths[_answered(task)]))
    return listing, corrections


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def _timing(step: str, seconds: float) -> dict[str, float | str]:
    return {"step": step, "seconds": seconds, "threads": torch.get_num_threads()}
