"""Refusing, at start-up, any part that would misread the output of a head that never computes all logits.

A trainer or a term declares that it does without them in its `needs`, and any other part by `all_logits = False`.
"""

from typing import Any

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.data.samplers import Sampler
from ssl_toolbox.models import Network
from ssl_toolbox.trainers import Trainer


def check_parts(model: Network, trainer: Trainer, sampler: Sampler) -> None:
    if getattr(head := model.find_head(), "gives_all_logits", True):
        return
    parts = [("type", trainer), ("loss_x", trainer.criterion), ("reweight", trainer.reweight)]
    parts += [("perturb", trainer.perturb), ("sampler", None if sampler.lag is None else sampler)]
    for key, part in [*parts, *(("terms", term) for term in trainer.terms)]:
        if part is not None and _needs_all(part):
            remedy = "Use Classifier, DOPMining or GHM" if part is trainer else "Remove or change it"
            problem = f"{type(part).__name__} needs every class's logit, which {type(head).__name__} never computes."
            raise ConfigError(f"{problem} {remedy}, or use a plain head.", f"train.trainer.{key}")


def _needs_all(part: Any) -> bool:
    return bool(getattr(getattr(part, "needs", part), "all_logits", True))
