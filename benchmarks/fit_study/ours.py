"""The classifier behind `fit`, with its defaults, on all four layers."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from fit_study.scores import Answer
from fit_study.tasks import Task
from ssl_toolbox import FeatureClassifier
from ssl_toolbox.probe.ood import UNKNOWN

ROUND, BUDGET = 20, 100


def answer(task: Task, confirmed: np.ndarray | None = None) -> Answer:
    model = _classifier(task).fit(task.train.features, task.given, confirmed=confirmed)
    test, pool = model.predict_proba(task.test.features), model.predict_proba(task.train.features)[~task.labeled]
    unknown_scores, estimate = model.unknown_scores()[~task.labeled], model.estimate()
    return Answer(
        predictions=model.classes_[test.argmax(1)],
        confidence=test.max(1),
        flagged=np.array([issue.row for issue in model.label_issues()]),
        pool_predictions=np.where(unknown_scores > UNKNOWN, -1, model.classes_[pool.argmax(1)]),
        pool_confidence=pool.max(1),
        unknown_scores=unknown_scores,
        interval=estimate and estimate.accuracy,
        balanced_interval=estimate and estimate.balanced_accuracy,
        noise_rate=model.noise_rate_,
        choices=f"layer weights {model.layer_weights_.round(2).tolist()}",
    )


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
