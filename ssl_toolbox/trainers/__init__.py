"""The algorithms: a base class, and one short file for each."""

import importlib
import pkgutil
import sys
from typing import Any

from ssl_toolbox.core.errors import ConfigError, keys_under
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.data.splits import class_sizes
from ssl_toolbox.losses import Criterion
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers import parts
from ssl_toolbox.trainers.base import Debiaser, Part, Reweighter, Term, Trainer
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step, Sweep

__all__ = [
    "Debiaser",
    "Needs",
    "Part",
    "Reweighter",
    "RunInfo",
    "Step",
    "Sweep",
    "Term",
    "Trainer",
    "build_trainer",
    "set_up",
]


def build_trainer(cfg: Any, **context: Any) -> Trainer:
    """Builds a config's `train.trainer`."""
    trainer = TRAINERS.build(cfg, "train.trainer", **context)
    if not isinstance(trainer, Trainer):
        raise ConfigError(f"{type(trainer).__name__} must be a subclass of ssl_toolbox.Trainer.", "train.trainer")
    return trainer


def set_up(trainer: Trainer, model: Network, run: RunInfo) -> None:
    """Calls `setup` on a trainer and then on its parts, so that no override has to pass the call on."""
    with keys_under("train.trainer"):
        trainer.adopt_terms(model)
        trainer.setup(model, run)
        for part in [module for module in trainer.modules() if isinstance(module, Part)]:
            part.setup(model, run)
        for criterion in [module for module in trainer.modules() if isinstance(module, Criterion)]:
            criterion.take_class_sizes(class_sizes(run.labels, run.num_classes))


for _package in (parts.__name__, __name__):  # importing a file registers what it holds
    for _module in pkgutil.iter_modules(sys.modules[_package].__path__):
        importlib.import_module(f"{_package}.{_module.name}")
