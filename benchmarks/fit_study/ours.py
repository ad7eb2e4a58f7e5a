"""The classifier behind `fit`, with its defaults, on all four layers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from fit_study.scores import Answer
from fit_study.tasks import Task
from ssl_toolbox import FeatureClassifier
from ssl_toolbox.data.features.thumbnails import thumbnails_of
from ssl_toolbox.probe.ood_detector import UNKNOWN

ROUND, BUDGET = 20, 100


def answer(task: Task, confirmed: np.ndarray | None = None) -> Answer:
    model = _classifier(task).fit(task.train.features, task.given, task.groups, confirmed, thumbnails=thumbnails(task))
    unknown_scores, estimate = model.unknown_scores()[~task.labeled], model.estimate()

    def predicted(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        classes = model.predict(features)
        return classes, model.predict_proba(features)[np.arange(len(classes)), model.classes_.searchsorted(classes)]

    test, pool = predicted(task.test.features), [each[~task.labeled] for each in predicted(task.train.features)]
    solution = model.solution_
    return Answer(
        predictions=test[0],
        confidence=test[1],
        abstains=(solution.ood_detector(torch.from_numpy(task.test.features)) > UNKNOWN).numpy(),
        errors_left=float(solution.wrong[~solution.flagged].sum()),
        flagged=np.array([issue.row for issue in model.label_issues()]),
        pool_predictions=np.where(unknown_scores > UNKNOWN, -1, pool[0]),
        pool_confidence=pool[1],
        unknown_scores=unknown_scores,
        interval=estimate and estimate.accuracy,
        balanced_interval=estimate and estimate.balanced_accuracy,
        noise_rate=model.noise_rate_,
        choices=f"layer weights {model.layer_weights_.round(2).tolist()}",
    )


def thumbnails(task: Task) -> Callable[[], torch.Tensor] | None:
    paths = task.train.paths
    return (lambda: thumbnails_of(list(map(str, paths)), None)) if isinstance(paths[0], Path) else None


def reviewed(task: Task) -> tuple[Task, Answer]:
    """Once the flagged labels have been given their true answers."""
    flagged = np.isin(np.arange(len(task.train)), answer(task).flagged)
    task = replace(task, given=np.where(flagged, task.train.truth, task.given))
    return task, answer(task, flagged)


def rounds(task: Task) -> Iterator[tuple[Task, Answer]]:
    """After each round of true answers to `to_label`. They count as confirmed, as those in a review file do."""
    answer(task)
    first = task.labeled
    while left := BUDGET - task.labeled.sum():
        asked = _classifier(task).to_label(min(ROUND, int(left)))
        task = task.labeled_at(np.r_[np.flatnonzero(task.labeled), asked])
        yield task, answer(task, confirmed=task.labeled & ~first)


def _classifier(task: Task) -> FeatureClassifier:
    """The same one for the same images and seed, since it keeps what does not depend on labels."""
    return _kept(tuple(task.train.paths), tuple(task.train.widths), task.seed)


@lru_cache(maxsize=40)
def _kept(paths: tuple[Path, ...], widths: tuple[int, ...], seed: int) -> FeatureClassifier:
    return FeatureClassifier(list(widths), random_state=seed)
