"""Loading an encoder from timm, Hugging Face or a folder. Only code in those two libraries ever runs."""

import inspect
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ssl_toolbox.core.errors import CheckpointError, ConfigError, first_line, nearest
from ssl_toolbox.models.encoders.interface import Encoder, TimmEncoder, TransformersEncoder, has_class_token

logger = logging.getLogger(__name__)

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_IDLE_KEYS = ("architectures", "dtype", "torch_dtype", "transformers_version", "transformers_weights")
_FOLDER_REMEDY = "A model's folder needs its config.json and its weights, as `hf download` writes them."
_OFFLINE_REMEDY = (
    "Check the name and the connection. To work offline, run `hf download OWNER/MODEL --local-dir FOLDER` on a "
    "connected machine (timm's models have the owner timm), copy FOLDER here and give it as the backbone; "
    "or copy that machine's Hugging Face cache, name it in HF_HOME and set HF_HUB_OFFLINE=1."
)


def load_encoder(name: str | Path, image_size: int | None = None, fetch_weights: bool = True) -> Encoder:
    """The backbone called `name`, for square images of side `image_size` (by default its native size).

    Args:
        name: a timm model (`resnet18.a1_in1k`), a Hugging Face repository (`facebook/dinov2-small`,
            `timm/resnet18.a1_in1k`), or a folder with the `config.json` and the weights of either kind.
        fetch_weights: False leaves the weights random, and reads at most the model's description.
    """
    if image_size is not None and image_size < 1:
        raise ConfigError(f"got {image_size}, but it should be greater than 0.", "image_size")
    folder = Path(name).expanduser()
    source = str(folder) if folder.is_dir() else str(name)
    try:
        architecture, weights = _describe(source)
        architecture["image_size"] = image_size or architecture["native_size"]
        return _build(architecture, weights if fetch_weights else None)
    except (ConfigError, MemoryError):
        raise
    except Exception as error:  # the hub, its HTTP client and each weight format have errors of their own
        remedy = _FOLDER_REMEDY if folder.is_dir() else _OFFLINE_REMEDY
        raise ConfigError(f"cannot load the backbone '{name}': {first_line(error)}. {remedy}") from error


def rebuild_encoder(architecture: Mapping[str, Any]) -> Encoder:
    """The backbone that `architecture` describes, with random weights. It reads no file and needs no network."""
    try:
        return _build(architecture, None)
    except MemoryError:
        raise
    except Exception as error:
        raise CheckpointError(
            f"cannot rebuild the checkpoint's backbone: {first_line(error)}. "
            "Install the versions of timm and transformers that it was trained with."
        ) from error


def _describe(source: str) -> tuple[dict[str, Any], str]:
    """The architecture of `source`, less the image size, and the name by which its library loads the weights."""
    local = Path(source).is_dir()
    if not local and (source.startswith((".", "/", "~")) or "\\" in source or source.count("/") > 1):
        raise ConfigError(f"the backbone '{source}' is not a folder. {_FOLDER_REMEDY}")
    if not local and "/" not in source.removeprefix("timm/"):
        import timm

        name = source.removeprefix("timm/")
        if name in timm.list_pretrained() or name in timm.list_models():
            settings: Any = timm.get_pretrained_cfg(name)
            return _describe_timm(name.partition(".")[0], {}, settings.to_dict()), name
        if name == source:
            match = nearest(name, timm.list_pretrained())
            hint = f"Did you mean '{match}'? " if match else ""
            raise ConfigError(f"no timm model or folder is called '{name}'. {hint}A Hugging Face name is owner/model.")
    config = _read_json(source, "config.json")
    if config is None:
        raise FileNotFoundError("it has no config.json")
    if "architecture" in config:
        described = _describe_timm(
            config["architecture"], config.get("model_args") or {}, config.get("pretrained_cfg", config)
        )
        return described, f"{'local-dir' if local else 'hf-hub'}:{source}"
    return _describe_transformers(source, config), source


def _describe_timm(name: str, arguments: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "library": "timm",
        "name": name,
        "arguments": arguments,
        "fixed_size": bool(settings.get("fixed_input_size")) or "img_size" in arguments,
        "native_size": settings["input_size"][-1],
        "mean": settings["mean"],
        "std": settings["std"],
    }


def _describe_transformers(source: str, config: dict[str, Any]) -> dict[str, Any]:
    if "vision_config" in config:  # of an image-text model, only the image tower
        config = {**config["vision_config"], "model_type": f"{config['model_type']}_vision_model"}
    config = _plain_image_config(config)
    processor = _read_json(source, "preprocessor_config.json")
    if processor is None:
        logger.warning("%s has no preprocessor_config.json, so ImageNet's normalisation is used.", source)
        processor = {}
    scale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    if processor.get("do_flip_channel_order") or processor.get("rescale_offset") or abs(255 * scale - 1) > 1e-3:
        raise ConfigError(f"the backbone '{source}' does not take RGB pixels between 0 and 1. Use its timm version.")
    size = processor.get("do_center_crop", True) and processor.get("crop_size")
    size = size or processor.get("size") or config.get("image_size", 224)
    normalises = processor.get("do_normalize", True)
    return {
        "library": "transformers",
        "config": config,
        "native_size": size.get("height") or size["shortest_edge"] if isinstance(size, dict) else size,
        "mean": processor.get("image_mean", _IMAGENET_MEAN) if normalises else (0.0, 0.0, 0.0),
        "std": processor.get("image_std", _IMAGENET_STD) if normalises else (1.0, 1.0, 1.0),
    }


def _plain_image_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that shape an image model built into transformers, without any that could fetch or run code."""
    from transformers.models.auto import modeling_auto as auto

    kind = str(config.get("model_type"))
    known = kind in auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES or kind in auto.MODEL_FOR_BACKBONE_MAPPING_NAMES
    if kind not in auto.MODEL_MAPPING_NAMES or kind.startswith("timm") or not (known or kind.endswith("_vision_model")):
        raise ConfigError(
            f"'{kind}' is not an image backbone built into transformers, and code that comes with a model is never "
            "run. Choose another, such as facebook/dinov2-small."
        )
    return {
        key: value
        for key, value in config.items()
        if not (key.startswith("_") or key.endswith("implementation") or key in _IDLE_KEYS or isinstance(value, dict))
    }


def _read_json(source: str, filename: str) -> dict[str, Any] | None:
    """A file of a folder or a repository; None if it has no such file."""
    from huggingface_hub import errors, hf_hub_download

    if Path(source).is_dir():
        path = Path(source, filename)
        return json.loads(path.read_bytes()) if path.exists() else None
    try:
        return json.loads(Path(hf_hub_download(source, filename)).read_bytes())
    except errors.RemoteEntryNotFoundError:
        return None


def _build(architecture: Mapping[str, Any], weights: str | None) -> Encoder:
    if architecture["library"] == "timm":
        return TimmEncoder(_timm_model(architecture, weights), architecture)
    return TransformersEncoder(_transformers_model(architecture, weights), architecture)


def _timm_model(architecture: Mapping[str, Any], weights: str | None) -> nn.Module:
    import timm

    name, arguments = architecture["name"], {**architecture["arguments"], "num_classes": 0}
    if name not in timm.list_models():  # a name with a prefix would make timm fetch it
        raise ValueError(f"timm {timm.__version__} has no model called '{name}'")
    if loading := arguments.keys() & inspect.signature(timm.create_model).parameters:
        raise ValueError(f"{', '.join(sorted(loading))} cannot be part of a model's description")
    if architecture["fixed_size"]:
        arguments["img_size"] = architecture["image_size"]
    return timm.create_model(weights or name, pretrained=weights is not None, **arguments)


def _transformers_model(architecture: Mapping[str, Any], weights: str | None) -> nn.Module:
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.for_model(**_plain_image_config(architecture["config"]))
    options: dict[str, Any] = {"trust_remote_code": False, "dtype": torch.float32}
    if weights is None:
        return _without_unused_parts(AutoModel.from_config(config, **options))
    with quiet_transformers():
        model, report = AutoModel.from_pretrained(
            weights, config=config, weights_only=True, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if absent := absent & _without_unused_parts(model).state_dict().keys():
        raise ValueError(f"{len(absent)} of its weights are missing or have the wrong shape, such as {min(absent)}")
    return model


def _without_unused_parts(model: Any) -> nn.Module:
    """Unused parameters would stop DDP, and a pooler that the files lack would be random."""
    if has_class_token(model):
        model.pooler = None
    if getattr(getattr(model, "embeddings", None), "mask_token", None) is not None:
        model.embeddings.mask_token = None
    return model


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides its progress bars, and its table of the unused classifier weights, which reads like a failure."""
    from transformers.utils import logging as their_logging

    verbosity, bars = their_logging.get_verbosity(), their_logging.is_progress_bar_enabled()
    their_logging.disable_progress_bar()
    their_logging.set_verbosity_error()
    try:
        yield
    finally:
        their_logging.set_verbosity(verbosity)
        if bars:
            their_logging.enable_progress_bar()
