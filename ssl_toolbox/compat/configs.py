"""Reading a config as SemiCLS does, where its keys would mean something else here."""

import logging
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.registry import TRAINERS

logger = logging.getLogger(__name__)

_CIFAR = {"root", "num_labeled", "expand_labels"}
_KEYS_READ = {
    "CIFAR10SSL": _CIFAR | {"lanno_file", "uanno_file"},
    "CIFAR100SSL": _CIFAR,
    "STL10SSL": {"root", "folds"},
    "TxtDatasetSSL": {"l_anno_file", "u_anno_file", "v_anno_file"},
    "MyDataset": {"root", "labeled_names_file", "test_names_file"},
    "ImagenetSSL": {"root", "percent", "anno_file"},
}
_ALL_KEYS = set().union(*_KEYS_READ.values())
_LISTS = ("TxtDatasetSSL", "MyDataset", "ImagenetSSL")
_COMATCH = ("CoMatch", "CoMatchCCSSL")


def is_semicls_config(config: dict[str, Any]) -> bool:
    return isinstance(config["data"], dict) and str(config["data"].get("type")) in _KEYS_READ


def read_as_semicls_does(config: dict[str, Any]) -> dict[str, Any]:
    """Changes a loaded config in place, if its `data.type` is one of SemiCLS's, and returns it."""
    if not is_semicls_config(config):
        return config
    data, kind, trainer = config["data"], config["data"]["type"], config["train"]["trainer"]
    config["ema"]["warmup"] = bool(config["ema"]["warmup"])
    unread = _ALL_KEYS - _KEYS_READ[kind]
    if kind == "CIFAR10SSL" and data.get("lanno_file"):
        unread |= {"num_labeled", "expand_labels"}
    elif kind == "CIFAR10SSL" and data.get("uanno_file") and data.get("num_labeled", "sup") != "sup":
        data["split_size"] = data.pop("num_labeled")  # or the images that lose their label would join the pool
    for key in sorted(unread & data.keys()):
        if data.pop(key):
            logger.warning("data.%s has no effect on this %s, as in SemiCLS.", key, kind)
    if kind in _LISTS:
        _bound_class_count(data, config["model"])

    name = trainer.get("type") if isinstance(trainer, dict) else None
    if name == "Classifier" and config["ema"]["pseudo_with_ema"]:
        logger.warning("ema.pseudo_with_ema has no effect on Classifier, as in SemiCLS.")
        config["ema"]["pseudo_with_ema"] = False
    if (
        name in _COMATCH
        and name not in TRAINERS.replaced
        and isinstance(loss := trainer.get("loss_x"), dict)
        and loss.get("reduction") == "sum"
    ):
        loss["reduction"] = "batch_sum"
    return config


def _bound_class_count(data: dict[str, Any], model: Any) -> None:
    """SemiCLS never counts a list's classes, so a config may have more than the labelled list shows."""
    model = {"type": model} if isinstance(model, str) else model if isinstance(model, dict) else {}
    default = 1000 if model.get("type") in ("resnet18", "resnet50") else None
    counts: list[Any] = [model.get("num_classes", model.get("num_class", default))]
    if _is_count(data.get("num_classes")):
        counts.append(data.pop("num_classes"))
    if any(map(_is_count, counts)):
        data["min_classes"] = max(filter(_is_count, [*counts, data.get("min_classes", 1)]))


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def require_seed(config: dict[str, Any]) -> None:
    """A SemiCLS run must go on with the labelled images that it had."""
    data = config["data"] if isinstance(config["data"], dict) else {}
    drawn = _is_count(data.get("num_labeled")) or _is_count(data.get("split_size"))
    if config["seed"] is None and (drawn or (data.get("type") == "STL10SSL" and data.get("folds") is not None)):
        raise ConfigError(
            "decides which images are labelled, and a SemiCLS checkpoint does not record it. "
            "Pass the one that the run was started with.",
            "--seed",
        )


def require_split_file(config: dict[str, Any]) -> None:
    """Only a new run may draw ImageNet's split: a later draw would pass for the one that was trained on."""
    data = config["data"] if isinstance(config["data"], dict) else {}
    file = data.get("anno_file") if data.get("type") == "ImagenetSSL" else None
    if isinstance(file, str | Path) and not Path(file).expanduser().exists():
        raise DataError(f"there is no {file}, which lists the run's labelled images. Set data.anno_file to that file.")
