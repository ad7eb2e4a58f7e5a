"""Loading an encoder from timm, Hugging Face or a folder. Only code in those two libraries ever runs."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ssl_toolbox.core import versions
from ssl_toolbox.core.errors import CheckpointError, ConfigError, first_line
from ssl_toolbox.core.files import require_fetched
from ssl_toolbox.models.encoders.describing import describe, plain_image_config
from ssl_toolbox.models.encoders.interface import Encoder, TimmEncoder, TransformersEncoder, has_class_token, trunk_of
from ssl_toolbox.models.encoders.origins import FOLDER_REMEDY, Origin, hub_refusal

_PLAIN_IF_MISSING = {"beit.pooler.layernorm.weight", "beit.pooler.layernorm.bias"}  # ones and zeros, not random
_OFFLINE_REMEDY = (
    "Check the name and the connection. To work offline, run `hf download OWNER/MODEL --local-dir FOLDER` on a "
    "connected machine (timm's models have the owner timm), copy FOLDER here and give it as the backbone; "
    "or copy that machine's Hugging Face cache, name it in HF_HOME and set HF_HUB_OFFLINE=1."
)


def load_encoder(
    name: str | Path, image_size: int | None = None, fetch_weights: bool = True, drop_path: float | None = None
) -> Encoder:
    """The backbone called `name`, for square images of side `image_size` (by default its native size).

    Args:
        name: a timm model (`resnet18.a1_in1k`), a Hugging Face repository (`facebook/dinov2-small`,
            `timm/resnet18.a1_in1k`), or a folder with the `config.json` and the weights of either kind. The first
            two may end in `@` and a branch, tag or commit, and may begin with timm's `hf-hub:`.
        fetch_weights: False leaves the weights random, and reads at most the model's description.
        drop_path: replaces its rate of stochastic depth.
    """
    if image_size is not None and image_size < 1:
        raise ConfigError(f"got {image_size}, but it should be greater than 0.", "image_size")
    with _fetching(name) as origin:
        architecture, weights = describe(origin)
        architecture["image_size"] = image_size or architecture["native_size"]
        if drop_path is not None:
            _set_drop_path(architecture, drop_path)
        encoder = _build(architecture, weights if fetch_weights else None)
        if fetch_weights and (commit := _commit_of(weights, encoder)):
            encoder.architecture["revision"] = commit
        return encoder


def describe_backbone(name: str | Path) -> dict[str, Any]:
    """Its `native_size`, `mean` and `std`, among other things, without building it."""
    with _fetching(name) as origin:
        return describe(origin)[0]


def reload_encoder(name: str | Path, architecture: Mapping[str, Any]) -> Encoder:
    """The weights called `name` in a stored `architecture`, which reads them as it did then."""
    with _fetching(name) as origin:
        if "/" in origin.name and not origin.is_folder:  # a branch may have moved on since
            origin = replace(origin, revision=architecture.get("revision", origin.revision))
        return _build(architecture, describe(origin, is_stored=True)[1])


def rebuild_encoder(architecture: Mapping[str, Any]) -> Encoder:
    """The backbone that `architecture` describes, with random weights. It reads no file and needs no network."""
    try:
        return _build(architecture, None)
    except MemoryError:
        raise
    except Exception as error:
        raise CheckpointError(f"cannot rebuild the checkpoint's backbone: {first_line(error)}.") from error


@contextmanager
def _fetching(name: str | Path) -> Iterator[Origin]:
    origin = Origin.of(name)
    try:
        yield origin
    except (ConfigError, MemoryError):
        raise
    except Exception as error:  # the hub, its HTTP client and each weight format have errors of their own
        for file in sorted(Path(origin.name).iterdir()) if origin.is_folder else ():
            require_fetched(file, ConfigError)
        remedy = FOLDER_REMEDY if origin.is_folder else _OFFLINE_REMEDY
        reason = hub_refusal(error) or f"{first_line(error)}. {remedy}"
        raise ConfigError(f"cannot load the backbone '{name}': {reason}") from error


def _set_drop_path(architecture: dict[str, Any], rate: float) -> None:
    if architecture["library"] == "timm":
        architecture["arguments"] = architecture["arguments"] | {"drop_path_rate": rate}
        return
    from transformers import AutoConfig

    if not hasattr(AutoConfig.for_model(architecture["config"]["model_type"]), "drop_path_rate"):
        raise ConfigError("transformers has none for this backbone. Use its timm version, or remove this.", "drop_path")
    architecture["config"]["drop_path_rate"] = rate


def _commit_of(weights: Origin, encoder: Encoder) -> str | None:
    if weights.is_folder or "/" in weights.name:
        return weights.commit()
    repository = encoder.model.pretrained_cfg.get("hf_hub_id")  # timm chose it
    return Origin.of(repository).commit() if repository else None


def _build(architecture: Mapping[str, Any], weights: Origin | None) -> Encoder:
    if architecture["library"] == "timm":
        return TimmEncoder(_timm_model(architecture, weights), architecture)
    return TransformersEncoder(_transformers_model(architecture, weights), architecture)


def _timm_model(architecture: Mapping[str, Any], weights: Origin | None) -> nn.Module:
    import timm

    name, arguments = architecture["name"], {**architecture["arguments"], "num_classes": 0}
    if name not in timm.list_models():  # a name with a prefix would make timm fetch it
        raise ValueError(f"timm {timm.__version__} has no model called '{name}'")
    if loading := arguments.keys() & inspect.signature(timm.create_model).parameters:
        raise ValueError(f"{', '.join(sorted(loading))} cannot be part of a model's description")
    if architecture["fixed_size"]:
        arguments["img_size"] = architecture["image_size"]
    return versions.timm_model(weights.for_timm if weights else name, weights is not None, **arguments)


def _transformers_model(architecture: Mapping[str, Any], weights: Origin | None) -> nn.Module:
    from transformers import AutoConfig, AutoModel, AutoModelForImageClassification

    config = AutoConfig.for_model(**plain_image_config(architecture["config"]))
    builder: Any = AutoModel
    if architecture.get("classifier_input"):
        builder, config.num_labels = AutoModelForImageClassification, 0  # without classes, its logits are that input
    options: dict[str, Any] = {"trust_remote_code": False, "dtype": torch.float32}
    if weights is None:
        return _without_unused_parts(builder.from_config(config, **options))
    options |= {"weights_only": True, "output_loading_info": True, "ignore_mismatched_sizes": True}
    with quiet_transformers():
        model, report = builder.from_pretrained(weights.name, revision=weights.revision, config=config, **options)
    missing = set(report["missing_keys"]) - _PLAIN_IF_MISSING
    absent = {*missing, *(key for key, *_ in report["mismatched_keys"])}
    if absent := absent & _without_unused_parts(model).state_dict().keys():
        raise ValueError(f"{len(absent)} of its weights are missing or have the wrong shape, such as {min(absent)}")
    return model


def _without_unused_parts(model: Any) -> nn.Module:
    """Unused parameters would stop DDP, and a pooler that the files lack would be random."""
    trunk = trunk_of(model)
    if has_class_token(model) and trunk is model:
        model.pooler = None
    if getattr(getattr(trunk, "embeddings", None), "mask_token", None) is not None:
        trunk.embeddings.mask_token = None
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
