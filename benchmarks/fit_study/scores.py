"""From a method's answer to figures. Only this file looks at test labels. Shares are in percent."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

from fit_study.tasks import Task

BINS = 10


@dataclass
class Answer:
    """What a method says of a task. It leaves out what it does not offer.

    Attributes:
        predictions, confidence, abstains: for each test image.
        errors_left: how many wrong labels it expects among those that it did not flag.
        flagged: the training rows whose labels it doubts.
        pool_predictions, pool_confidence, unknown_scores: for each unlabelled training image. A prediction of -1 means
            that the image was rejected as out-of-distribution (OOD).
        interval, balanced_interval: the estimate of either accuracy, and its two bounds.
        choices: what it settled on.
    """

    predictions: np.ndarray
    confidence: np.ndarray | None = None
    abstains: np.ndarray | None = None
    flagged: np.ndarray | None = None
    errors_left: float | None = None
    pool_predictions: np.ndarray | None = None
    pool_confidence: np.ndarray | None = None
    unknown_scores: np.ndarray | None = None
    interval: tuple[float, float, float] | None = None
    balanced_interval: tuple[float, float, float] | None = None
    noise_rate: float | None = None
    choices: str = ""


def figures_of(task: Task, answer: Answer) -> dict[str, float | str]:
    hits, wrong = answer.predictions == task.test.truth, task.labeled & (task.given != task.train.truth)
    figures = {
        "labels": task.labeled.sum(),
        "accuracy": 100 * hits.mean(),
        "balanced accuracy": 100 * balanced_accuracy_score(task.test.truth, answer.predictions),
    }
    if answer.confidence is not None:
        figures["ECE"] = calibration_error(answer.confidence, hits)
        figures["overconfidence"] = 100 * (answer.confidence.mean() - hits.mean())
        for name, number in {"common": 0, "rare": 1}.items() if task.test.truth.max() == 1 else ():
            called = answer.predictions == number
            figures[f"{name} calls"], figures[f"{name} recall"] = (
                called.sum(),
                100 * hits[task.test.truth == number].mean(),
            )
            if called.any():
                figures[f"{name} confidence"] = 100 * answer.confidence[called].mean()
                figures[f"{name} precision"] = 100 * hits[called].mean()
    for number in np.unique(task.test.truth) if answer.abstains is not None else ():
        figures[f"refused {number}"] = 100 * answer.abstains[task.test.truth == number].mean()
    if answer.flagged is not None:
        flagged = np.isin(np.arange(len(wrong)), answer.flagged)
        figures["flagged"], figures["errors left"] = 100 * flagged.sum() / task.labeled.sum(), (wrong & ~flagged).sum()
    if answer.noise_rate is not None:
        figures["errors expected"], figures["noise unknown"] = answer.errors_left, 100 * np.isnan(answer.noise_rate)
    if answer.flagged is not None and wrong.any():
        figures["found"] = 100 * flagged[wrong].mean()
        figures["flagging F1"] = 100 * f1_score(wrong, flagged)
        figures["flags"], figures["noise"] = len(answer.flagged), 100 * wrong.sum() / task.labeled.sum()
        if answer.noise_rate is not None:
            figures["estimated noise"] = 100 * answer.noise_rate
    for kind, interval in (("", answer.interval), ("balanced ", answer.balanced_interval)):
        if interval is not None:
            (value, low, high), actual = interval, figures[f"{kind}accuracy"]
            figures[f"{kind}coverage"] = 100 * (low <= actual <= high)
            figures[f"{kind}estimate"] = value
            figures[f"{kind}width"], figures[f"{kind}bias"] = high - low, value - actual
        elif not kind:  # no figure is no cover
            figures["coverage"] = 0
    if answer.pool_predictions is not None and len(answer.pool_predictions):
        figures |= _pool_figures(task.train.truth[~task.labeled], answer)
    return {name: float(value) for name, value in figures.items()} | {"choices": answer.choices}


def calibration_error(confidence: np.ndarray, hits: np.ndarray) -> float:
    """The expected calibration error over bins of equal width, from 0 to 1."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return np.abs(np.bincount(bins, confidence - hits)).sum() / len(hits)


def _pool_figures(truth: np.ndarray, answer: Answer) -> dict[str, float]:
    in_distribution, accepted = truth >= 0, answer.pool_predictions >= 0
    rows = in_distribution & accepted
    figures = {
        "unlabelled ECE": calibration_error(answer.pool_confidence[rows], (answer.pool_predictions == truth)[rows]),
        "in-distribution rejected": 100 * (~accepted[in_distribution]).mean(),
    }
    if not in_distribution.all():
        figures["OOD missed"] = 100 * accepted[~in_distribution].mean()
        figures["OOD AUROC"] = 100 * roc_auc_score(~in_distribution, answer.unknown_scores)
    return figures
