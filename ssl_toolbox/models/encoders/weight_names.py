"""Storing a transformers model's weights under names that outlast the library's versions.

transformers renames and splits weights now and then, but it always reads the layout of the published files. So
checkpoints hold that layout, and the library's own conversion leads to it and back.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import groupby
from typing import Any

from torch import Tensor, nn

from ssl_toolbox.migrations.backbones import pair_names

_PUBLISHED = ContextVar("published", default=False)
_MODEL = "model."  # where an encoder keeps the library's module


@contextmanager
def published_names(wanted: bool = True) -> Iterator[None]:
    """Within it, `state_dict` gives every backbone's weights as published, though in their present order."""
    token = _PUBLISHED.set(wanted)
    try:
        yield
    finally:
        _PUBLISHED.reset(token)


def convert_state_dicts(encoder: Any) -> None:
    """Lets an encoder from transformers follow `published_names`, and load what any version stored."""
    from transformers.conversion_mapping import get_model_conversion_mapping

    # `from_pretrained` notes only the conversions that its files needed, and the names must not depend on those.
    encoder.model._weight_conversions = get_model_conversion_mapping(encoder.model, add_legacy=False)
    encoder.register_state_dict_post_hook(_after_saving)
    encoder.register_load_state_dict_pre_hook(_before_loading)


def backbones_in(network: nn.Module) -> dict[str, nn.Module]:
    """Its encoders' transformers models, by the prefix of their weights."""
    return {
        f"{name}.{_MODEL}".lstrip("."): module.get_submodule("model")
        for name, module in network.named_modules()
        if _after_saving in module._state_dict_hooks.values()
    }


def with_own_names(network: nn.Module, stored: Mapping[str, Any]) -> dict[str, Any]:
    """A state dict with its backbones' weights as `network` holds them, in the order that they were stored."""
    state = dict(stored)
    for prefix, model in backbones_in(network).items():
        _replace(state, prefix, model, _as_own)
    return state


def _after_saving(encoder: Any, state: dict[str, Any], prefix: str, _metadata: Any) -> None:
    if _PUBLISHED.get():
        _replace(state, prefix + _MODEL, encoder.model, _as_published)


def _before_loading(encoder: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    _replace(state, prefix + _MODEL, encoder.model, _as_own)
    for name, values in encoder.model.state_dict().items():
        if not values.is_floating_point():
            state.setdefault(prefix + _MODEL + name, values)  # a table of indices, which not every version stores


def _replace(state: dict[str, Any], prefix: str, model: nn.Module, convert: Callable[..., dict[str, Tensor]]) -> None:
    weights = {name.removeprefix(prefix): state.pop(name) for name in list(state) if name.startswith(prefix)}
    state.update({prefix + name: values for name, values in convert(model, weights).items()})


def _as_published(model: Any, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    from transformers.core_model_loading import revert_weight_conversion

    position = {name: number for number, name in enumerate(weights)}
    published = revert_weight_conversion(model, weights)
    return dict(sorted(published.items(), key=lambda entry: position.get(_target(model, entry[0])[0], len(position))))


def _as_own(model: Any, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """A weight that has no place in the model keeps its name."""
    own = model.state_dict()
    weights = {
        name: values
        for name, values in _converted(model, stored, list(own))
        if name in own or values.is_floating_point()
    }
    strays = {name: values.shape for name, values in weights.items() if name not in own}
    missing = {name: values.shape for name, values in own.items() if name not in weights and values.is_floating_point()}
    paired = pair_names(strays, missing)
    return {paired.get(name, name): values for name, values in weights.items()}


def _converted(model: Any, stored: dict[str, Tensor], own: list[str]) -> Iterator[tuple[str, Tensor]]:
    """What the library makes of the published names among them."""
    targets = {name: found for name in stored.keys() - own if (found := _target(model, name))[0] in own}
    for reshaped, names in groupby(stored, lambda name: name in targets and targets[name][1] is not None):
        if not reshaped:
            yield from ((targets[name][0] if name in targets else name, stored[name]) for name in names)
            continue
        converters: dict[str, Any] = {}
        for name in names:
            target, pattern = targets[name]
            converter = next(each for each in model._weight_conversions if pattern in each.source_patterns)
            converters.setdefault(target, copy.deepcopy(converter)).add_tensor(target, name, pattern, stored[name])
        parts: dict[str, Tensor] = {}
        for target, converter in converters.items():
            parts |= converter.convert(target, model=model, config=model.config)
        yield from ((name, parts[name]) for name in own if name in parts)


def _target(model: Any, published: str) -> tuple[str, str | None]:
    """A published weight's present name, and the pattern that it matches if it is also split or joined."""
    from transformers.core_model_loading import WeightConverter, rename_source_key

    renamings = [each for each in model._weight_conversions if not isinstance(each, WeightConverter)]
    converters = [each for each in model._weight_conversions if isinstance(each, WeightConverter)]
    return rename_source_key(published, renamings, converters)
