"""Using a SemiCLS checkpoint or a bare state dict, which has weights but neither a config nor class names."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ssl_toolbox.compat.configs import read_as_semicls_does, require_split_file
from ssl_toolbox.core.config.arguments import signature_of
from ssl_toolbox.core.config.files import plain
from ssl_toolbox.core.config.loading import ConfigSource, load_config
from ssl_toolbox.core.errors import CheckpointError, DataError
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.core.seeds import seeded
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.models import build_model, context_for
from ssl_toolbox.models.backbones.face import FaceNetwork
from ssl_toolbox.models.initial_weights import load_pretrained, read_pretrained, unwrapped, with_absolute_scales

logger = logging.getLogger(__name__)

_STORED_SIZES = {"CIFAR10SSL": [32, 32], "CIFAR100SSL": [32, 32], "STL10SSL": [96, 96]}


def is_semicls(content: Mapping[str, Any]) -> bool:
    marked = "ema_state_dict" in content or "best_acc" in content
    return marked and "format_version" not in content and isinstance(content.get("state_dict"), Mapping)


def step_of(content: Mapping[str, Any], eval_step: int | None) -> int:
    position = (content.get("scheduler") or {}).get("last_epoch")
    return int(content.get("epoch", 0) * (eval_step or 0) if position is None else position)


def open_foreign(
    content: dict[str, Any], path: str | Path, cfg: ConfigSource | None, overrides: str, needs_data: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What one of our checkpoints would hold to predict, and the config.

    Args:
        needs_data: False downloads nothing, and makes do with class numbers if the data is not here.
    """
    if is_bare := bool(content) and all(isinstance(values, torch.Tensor) for values in content.values()):
        if cfg is None:
            raise CheckpointError(f"{path} holds only weights. Pass the config of their model and data as --cfg.")
        content = {"state_dict": content}
    elif not is_semicls(content):
        raise CheckpointError(f"{path} was not written by ssl_toolbox. To start from its weights, use --pretrained.")
    if cfg is None:
        raise CheckpointError(
            f"{path} is a SemiCLS checkpoint, which holds no config. Pass the one that it was trained with as --cfg; "
            "SemiCLS put a copy in the run's folder."
        )
    config = read_as_semicls_does(load_config(cfg, overrides))
    config["seed"] = config["seed"] or 0  # it chooses only training samples
    try:
        stored, example = _from_data(config, needs_data)
    except DataError as error:
        if needs_data or not (described := _from_config(config, unwrapped(content["state_dict"]))):
            raise
        logger.warning("The classes are numbered, since the data that names them cannot be read: %s", error)
        stored, example = described, Image.new("RGB", (256, 256))
    shape = Preprocessing(**stored["preprocessing"])([example], torch.device("cpu")).shape[1:]
    context = context_for(len(stored["classes"]), shape)
    weights, averages = content["state_dict"], content.get("ema_state_dict")
    if is_bare and "head.weight" not in unwrapped(weights):
        weights = _with_face_head(weights, path, config["model"], context)
    if config.get("abs_norm_scales"):
        weights, averages = with_absolute_scales(weights), averages and with_absolute_scales(averages)
    return stored | {
        "config": config,
        "step": step_of(content, config["train"]["eval_step"]),
        "model_context": context,
        "networks": {"model": weights},
        "ema_networks": {"model": averages} if averages else None,
        "reported": "model",
        "dynamics": {"visits": torch.zeros(0)},
    }, config


def _with_face_head(weights: dict[str, Any], path: str | Path, spec: Any, context: dict[str, Any]) -> dict[str, Any]:
    """TreB1eN's face backbones come without their head. It is in a file beside them or, being of no use, nowhere."""
    with seeded(0):
        model = build_model(spec, fetch_weights=False, **context).requires_grad_(False)
    if not isinstance(model, FaceNetwork):
        return weights
    head = model.get_submodule(model.head_name)
    for values in head.parameters():
        values.zero_()
    load_pretrained(model, *read_pretrained(path))
    if not any(values.any() for values in head.parameters()):
        logger.warning("%s has no head for the config's classes, so only its embeddings mean anything.", path)
    return dict(unwrapped(weights)) | head.state_dict(prefix="head.")


def _from_data(config: dict[str, Any], needs_data: bool) -> tuple[dict[str, Any], Any]:
    require_split_file(config)
    keys = signature_of(DATASETS.lookup(config["data"].get("type"))).parameters
    spared = ["check_images"] if needs_data else ["check_images", "download"]
    data = build_dataset(config["data"] | {key: False for key in spared if key in keys}, config["seed"])
    stored = {"classes": data.classes, "preprocessing": data.preprocessing, "data": data.fingerprint()}
    return stored, data.splits["labeled"].input(0)


def _from_config(config: dict[str, Any], weights: Mapping[str, Any]) -> dict[str, Any] | None:
    data, model = config["data"], config["model"]
    head = weights.get("classifier.weight", weights.get("fc.weight", ()))
    count = model.get("num_classes") or model.get("num_class") or data.get("num_classes") or len(head)
    pipeline = data.get("vpipeline", data.get("eval_pipeline"))
    if pipeline is None or not count:
        return None
    preprocessing = {"pipeline": plain(pipeline), "mode": "RGB", "size": _STORED_SIZES.get(data["type"])}
    return {"classes": [str(number) for number in range(count)], "preprocessing": preprocessing}
