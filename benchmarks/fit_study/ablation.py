"""The classifier without one of its stages, for a task that the stage is meant for."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.probe.ood import Misfit


class Stage(NamedTuple):
    """`removed` gives a context in which the stage does nothing."""

    task: str
    figure: str
    removed: Callable[[], AbstractContextManager[Any]]


def _patched(name: str, value: Any) -> Callable[[], AbstractContextManager[Any]]:
    return partial(patch, f"ssl_toolbox.probe.{name}", value)


def _with(**arguments: Any) -> Callable[[], AbstractContextManager[Any]]:
    fit = FeatureClassifier.fit

    def changed(self: FeatureClassifier, *inputs: Any, **more: Any) -> FeatureClassifier:
        before = self.get_params()
        return fit(self.set_params(**arguments), *inputs, **more).set_params(**before)

    return partial(patch.object, FeatureClassifier, "fit", changed)


STAGES = {
    "Earlier layers": Stage("4 a class", "accuracy", _patched("learner._MARGIN", 1e9)),
    "Graph prior and self-training": Stage("4 a class", "accuracy", _with(unlabeled_weight=0)),
    "Self-training": Stage("4 a class", "accuracy", _patched("learner.Learner.self_train", lambda *_: None)),
    "Restoring a left-out label's weight": Stage("4 a class, alone", "bias", _patched("ridge._MOST_RESTORED", 0.0)),
    "A stricter penalty": Stage("20% flipped", "accuracy", _patched("learner._STRICTER", 1.0)),
    "Cleaning": Stage("10 a class, 15% flipped", "accuracy", _with(clean=False)),
    "Priors of the noise model": Stage(
        "10 a class, 15% flipped", "flagging F1", _patched("noise_model._PRESUMED_WRONG", 0.01)
    ),
    "Pairs that cannot be told apart": Stage(
        "45% to the next class", "noise unknown", _patched("label_noise.find_confusions", lambda *_: [])
    ),
    "Logistic regression": Stage("digits, shuffled", "accuracy", _patched("learner._MOST_LOGITS", 0)),
    "Thumbnails": Stage("copies", "coverage", partial(patch, "fit_study.ours.thumbnails", lambda _: None)),
    "Class shares": Stage(
        "95:5 Flowers", "rare confidence", _patched("learner.log_shares", lambda _, sizes: 0 * sizes)
    ),
    "Allowing for images that fit no class": Stage(
        "half unnamed", "coverage", _patched("solution.misfit_of", lambda *_: Misfit())
    ),
}
