"""Other methods, on the last layer's features. Each setting is cross-validated on the given labels."""

import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

from fit_study.scores import Answer
from fit_study.tasks import Task

INVERSE_PENALTIES = (0.1, 0.3, 1, 3, 10, 30, 100)
ALPHAS = (0.9, 0.8, 0.95, 0.5, 0.99)  # a tie goes to the earlier one
NEIGHBORS, FOLDS = 10, 5


def probe(task: Task) -> Answer:
    """It flags what it gets wrong in cross-validation, and gives Wilson's interval for the share that it gets right."""
    (train, test), (model, cv_probs) = _features(task), _tuned_probe(task)
    model.fit(train[task.labeled], task.given[task.labeled])
    hits = model.classes_[cv_probs.argmax(1)] == task.given[task.labeled]
    bounds = binomtest(hits.sum(), len(hits)).proportion_ci(method="wilson")
    return Answer(
        model.predict(test),
        model.predict_proba(test).max(1),
        flagged=np.flatnonzero(task.labeled)[~hits],
        interval=(100 * hits.mean(), 100 * bounds.low, 100 * bounds.high),
        choices=f"C {model.C}",
    )


def cleanlab(task: Task) -> Answer:
    """Every training image must have a label."""
    from cleanlab.classification import CleanLearning

    (train, test), (model, cv_probs) = _features(task), _tuned_probe(task)
    learner = CleanLearning(_logistic(model.C), seed=task.seed, find_label_issues_kwargs={"n_jobs": 1})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "When X and pred_probs")  # it needs the features only after flagging
        learner.fit(train, task.given, pred_probs=cv_probs)
    flagged = np.flatnonzero(learner.get_label_issues()["is_label_issue"])
    return Answer(learner.predict(test), flagged=flagged, choices=f"C {model.C}")


def spreading(task: Task) -> Answer:
    """Label spreading (Zhou et al., 2004), and a probe on its labels for images outside the graph."""
    train, test = _features(task)
    edges = kneighbors_graph(train, NEIGHBORS).toarray()
    edges += edges.T
    values, vectors = np.linalg.eigh(edges / np.sqrt(np.outer(edges.sum(1), edges.sum(1))))
    rows = np.flatnonzero(task.labeled)
    reach = {alpha: vectors / (1 - alpha * values) @ vectors[rows].T for alpha in ALPHAS}
    one_hot = np.eye(task.given.max() + 1)[task.given[rows]]

    def scores(alpha: float, kept: np.ndarray) -> np.ndarray:
        """Each class spreads the same mass, so that leaving a label out does not handicap its class."""
        return reach[alpha][:, kept] @ (one_hot[kept] / one_hot[kept].sum(0))

    def left_out_hits(alpha: float) -> int:
        return sum(scores(alpha, rows != row)[row].argmax() == task.given[row] for row in rows)

    def examples(kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels = scores(alpha, kept).argmax(1)
        labels[rows[kept]] = task.given[rows[kept]]
        return train, labels

    alpha = max(ALPHAS, key=left_out_hits)
    model, _ = _cross_validated(task, examples)
    model.fit(*examples(np.arange(len(rows))))
    return Answer(model.predict(test), choices=f"alpha {alpha}, C {model.C}")


@lru_cache(maxsize=1)
def _features(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """At unit length, centred on all training images, and at unit length again."""
    train, test = (normalize(images.last_layer.astype(np.float32)) for images in (task.train, task.test))
    return normalize(train - train.mean(0)), normalize(test - train.mean(0))


@lru_cache(maxsize=1)
def _tuned_probe(task: Task) -> tuple[LogisticRegression, np.ndarray]:
    features, labels = _features(task)[0][task.labeled], task.given[task.labeled]
    return _cross_validated(task, lambda kept: (features[kept], labels[kept]))


def _cross_validated(
    task: Task, examples: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> tuple[LogisticRegression, np.ndarray]:
    """The probe with the best balanced accuracy, or else log-loss, and its cross-validated probabilities.

    Args:
        examples: what to train on, given the positions among the labels of those in the training folds.
    """
    features, (classes, labels) = (
        _features(task)[0][task.labeled],
        np.unique(task.given[task.labeled], return_inverse=True),
    )
    cv_probs = np.zeros((len(INVERSE_PENALTIES), len(labels), len(classes)), dtype=np.float32)
    groups = None if task.groups is None else task.groups[task.labeled]
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    folds = kind(max(2, min(FOLDS, np.bincount(labels).min())), shuffle=True, random_state=task.seed)
    for kept, hidden in folds.split(features, labels, groups):
        for probs, model in zip(cv_probs, _path(*examples(kept)), strict=True):
            probs[np.ix_(hidden, classes.searchsorted(model.classes_))] = model.predict_proba(features[hidden])
    merits = [(round(balanced_accuracy_score(labels, each.argmax(1)), 9), -log_loss(labels, each)) for each in cv_probs]
    best = merits.index(max(merits))
    return _logistic(INVERSE_PENALTIES[best]), cv_probs[best]


def _path(features: np.ndarray, labels: np.ndarray) -> Iterator[LogisticRegression]:
    model = _logistic(1).set_params(warm_start=True)
    for inverse_penalty in INVERSE_PENALTIES:
        yield model.set_params(C=inverse_penalty).fit(features, labels)


def _logistic(inverse_penalty: float) -> LogisticRegression:
    return LogisticRegression(C=inverse_penalty, class_weight="balanced", max_iter=500)
