"""The pixels that a pretrained model takes. Default pipelines follow them, and others are checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from ssl_toolbox.core.errors import ConfigError, keys_under
from ssl_toolbox.data.sources.pipelines import ImageFormat
from ssl_toolbox.data.tables.paths import as_list
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.models.encoders.loading import describe_backbone
from ssl_toolbox.models.encoders.pretrained import DEFAULT_BACKBONE


def format_for(cfg: Mapping[str, Any], checkpoint: Mapping[str, Any] | None = None) -> ImageFormat | None:
    """None for a model that learns from scratch. That of a `checkpoint` goes on as it was trained."""
    model, data = cfg["model"], cfg["data"]
    if not isinstance(model, Mapping) or not isinstance(data, Mapping):
        return None
    is_sized = model.get("type") == "pretrained"
    if not (is_sized or (model.get("type") == "timm" and model.get("pretrained"))):
        return None
    if checkpoint and "preprocessing" in checkpoint:
        last = (checkpoint["preprocessing"]["pipeline"] or [None])[-1]
        shape = checkpoint["model_context"]["input_shape"]
        if len(shape) != 3 or not isinstance(last, Mapping) or last.get("type") != "Normalize":
            return None
        return ImageFormat(shape[1] if is_sized and shape[1] == shape[2] else None, last["mean"], last["std"])
    if not is_sized:
        import timm

        name = str(model.get("name")).removeprefix("timm/")
        known = name in timm.list_pretrained() or name in timm.list_models()  # building the model names a mistake
        settings = timm.get_pretrained_cfg(name) if known else None
        return None if settings is None else ImageFormat(None, settings.mean, settings.std)
    own, given = model.get("image_size"), data.get("image_size")
    if given and given != own and (own or data.get("cache_features")):
        problem = f"is {given}, but the backbone takes its size from model.image_size. Set only that one."
        raise ConfigError(problem, "data.image_size")
    if data.get("cache_features"):
        return None
    with keys_under("model"):
        described = describe_backbone(as_list(model.get("backbone") or DEFAULT_BACKBONE)[0])
    return ImageFormat(own or given or described["native_size"], described["mean"], described["std"])


def check_normalization(model: nn.Module, given: tuple[list[float], list[float]] | None) -> None:
    """`given` is the mean and standard deviation of a pipeline, or None if it may normalise in some other way."""
    for encoder in [module for module in model.modules() if given and isinstance(module, Encoder)][:1]:
        wanted = list(encoder.mean), list(encoder.std)
        if not all(np.allclose(one, other, atol=0.05) for one, other in zip(given or (), wanted, strict=True)):
            raise ConfigError(
                f"the backbone takes pixels that are normalised otherwise. End each pipeline, and data.eval_pipeline, "
                f"with dict(type='Normalize', mean={wanted[0]}, std={wanted[1]}).",
                "data.labeled_pipelines",
            )
