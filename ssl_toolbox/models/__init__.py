"""Backbones, heads and the network that joins them."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ssl_toolbox.core.config.bounds import Spec
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models import backbones, encoders, heads  # noqa: F401 (they register their parts)
from ssl_toolbox.models.ensemble import Ensemble
from ssl_toolbox.models.initial_weights import load_pretrained
from ssl_toolbox.models.network import Network
from ssl_toolbox.models.plain import PlainNetwork

__all__ = ["Ensemble", "Network", "build_model", "context_for", "load_pretrained"]


def build_model(cfg: Spec, *, fetch_weights: bool = True, **context: Any) -> Network:
    """The network that a config's `model` section describes.

    Args:
        fetch_weights: False builds the same architecture without loading its pretrained weights, for when a
            checkpoint supplies them.
        context: `num_classes`, `in_channel` and `input_shape` (one sample's), for the models that name them.
    """
    if isinstance(cfg, dict) and not fetch_weights:  # a checkpoint's config must not ask for a download
        cfg = {key: value for key, value in cfg.items() if key != "fetch_weights"}
    model = MODELS.build(cfg, "model", fetch_weights=fetch_weights, **context)
    if not isinstance(model, nn.Module):
        raise ConfigError(f"must give a torch.nn.Module, not {type(model).__name__}. Use dict(type=NAME).", "model")
    return model if isinstance(model, Network) else PlainNetwork(model)


def context_for(num_classes: int, input_shape: Sequence[int] | Mapping[str, Any]) -> dict[str, Any]:
    """What `build_model` may know of the data. A checkpoint keeps it as `model_context`."""
    if isinstance(input_shape, Mapping) or not input_shape:  # lengths vary from batch to batch
        return {"num_classes": num_classes, "input_shape": ()}
    return {"num_classes": num_classes, "in_channel": input_shape[0], "input_shape": tuple(input_shape)}
