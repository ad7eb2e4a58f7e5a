"""Digests that stay the same when a library's upgrade changes neither weights nor what is computed from them."""

import hashlib
import json
from typing import Any

from torch import Tensor, nn

from ssl_toolbox.core.transfer import bytes_of
from ssl_toolbox.core.versions import place_of
from ssl_toolbox.models.encoders.weight_names import published_names

_IDLE_WORDS = ("drop", "initializer")  # a frozen backbone neither drops nor initialises
_DETECTION_KEYS = ("out_features", "out_indices", "stage_names")


def weights_digest(network: nn.Module) -> str:
    """Of the weights and their blocks, whatever their names and order. Tables of indices are no weights."""
    with published_names():  # a version may hold in two tensors what another holds in one
        state = network.state_dict()
    weights = sorted(
        (place_of(name), hashlib.sha256(bytes_of(values)).hexdigest())
        for name, values in state.items()
        if isinstance(values, Tensor) and values.is_floating_point()
    )
    return hashlib.sha256(json.dumps(weights).encode()).hexdigest()


def deciding_settings(config: Any) -> dict[str, Any]:
    """Those of a transformers config that its class knows and that are not its defaults, as a new key would be."""
    from transformers import PreTrainedConfig

    given, defaults = (json.loads(json.dumps(each.to_dict())) for each in (config, type(config)()))
    common = PreTrainedConfig().to_dict().keys()
    return {
        key: given.get(key)
        for key in defaults.keys() - common - set(_DETECTION_KEYS)
        if given.get(key) != defaults[key] and not any(word in key for word in _IDLE_WORDS)
    }
