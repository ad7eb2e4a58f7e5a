"""Refusing, at start-up, any part that would misread the data's labels: class numbers, or multi-hot rows.

A trainer or a term declares that it reads multi-hot rows in its `needs`, and any other part by `multi_label = True`.
"""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ssl_toolbox.core.errors import ConfigError, keys_under
from ssl_toolbox.core.registry import SAMPLERS
from ssl_toolbox.models import Network
from ssl_toolbox.models.plain import PlainNetwork
from ssl_toolbox.trainers import Trainer


def check_trainer(trainer: Trainer, multi_label: bool) -> None:
    if multi_label and not trainer.needs.multi_label:
        remedy = "Use Classifier, FixMatch, GHM or KD. A trainer of your own can declare Needs(multi_label=True)."
        raise refusal(type(trainer).__name__, remedy, "train.trainer.type")
    for name, key in (("criterion", "loss_x"), ("criterion_u", "loss_u")):
        if (criterion := getattr(trainer, name, None)) is not None:
            check_made_for(criterion, multi_label, f"train.trainer.{key}")
    if not multi_label:
        return
    for term in trainer.terms:
        if not term.needs.multi_label:
            raise refusal(type(term).__name__, "Remove it, or what in the model asks for it.", "train.trainer.terms")
    if trainer.reweight is not None and not _declares(trainer.reweight):
        raise refusal(type(trainer.reweight).__name__, "Remove this key.", "train.trainer.reweight")
    if (
        trainer.reweight is not None
        and getattr(trainer.reweight, "weighs_labels", False)
        and not hasattr(trainer.criterion, "of_labels")
    ):
        problem = "has no of_labels(logits, targets), so the reweighting cannot weigh each label. Remove either."
        raise ConfigError(problem, "train.trainer.loss_x")
    if trainer.sampler is not None:
        _check_sampler(trainer.sampler)


def check_head(model: Network, multi_label: bool) -> None:
    """A head is handed the labels, and one with a margin takes them for class numbers."""
    head = None if isinstance(model, PlainNetwork) else model.find_head()
    if multi_label and not (head is None or isinstance(head, nn.Linear) or _declares(head)):
        raise refusal(type(head).__name__, "Use the head 'Linear'.", "model.head")


def check_made_for(part: Any, multi_label: bool, key: str) -> None:
    """A criterion or an evaluator reads one form only."""
    name = getattr(part, "__name__", type(part).__name__)
    if multi_label and not _declares(part):
        raise refusal(name, "Remove this key, and the default reads several.", key)
    if _declares(part) and not multi_label:
        remedy = "Remove this key, or set data.multi_label."
        raise ConfigError(f"{name} is for multi-label data, but these images have one label. {remedy}", key)


def refusal(name: str, remedy: str, key: str) -> ConfigError:
    return ConfigError(f"{name} needs one label an image, but this data has several. {remedy}", key)


def _check_sampler(spec: Any) -> None:
    """By its name, as building it would already read the labels."""
    name, key = spec.get("type") if isinstance(spec, Mapping) else spec, "train.trainer.sampler"
    with keys_under(key):
        sampler = SAMPLERS.lookup(name) if isinstance(spec, str | Mapping) else type(spec)
    if not _declares(sampler):
        raise refusal(sampler.__name__, "Remove this key.", key)


def _declares(part: Any) -> bool:
    return bool(getattr(part, "multi_label", False))
