"""Low-rank adaptation of a backbone, LoRA (Hu et al., 2021, arXiv 2106.09685), with the layers of `peft`.

In a state dict the backbone's own weights keep their names, and each adapter is named after the published weight that
it adds to. So a checkpoint can be merged under any version of transformers, and without `peft`.
"""

from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.extras import import_extra
from ssl_toolbox.models.encoders.weight_names import published_names

_ADAPTERS, _DOWN, _UP = "encoder.adapters.", ".down.weight", ".up.weight"


@dataclass
class LoraSettings:
    """`blocks` is how many of the last blocks to adapt; by default all."""

    rank: PositiveInt = 16
    blocks: PositiveInt | None = None


def import_peft() -> Any:
    return import_extra("peft", "lora", "LoRA")


def add_adapters(encoder: Any, settings: LoraSettings) -> None:
    """Gives a frozen encoder trainable `adapters`, which at first change nothing."""
    peft, count = import_peft(), len(encoder.blocks)
    if (settings.blocks or count) > count:
        raise ConfigError(f"is {settings.blocks}, but the backbone has {count} blocks. Remove it.", "lora.blocks")
    layers = adaptable_layers(encoder, encoder.blocks[-(settings.blocks or count) :])
    paths = {layer: path for path, layer in encoder.model.named_modules()}
    wrapped = nn.ModuleList(layers.values())
    # An alpha that equals the rank scales by 1. Under Adam, any other is much the same as another learning rate.
    config = peft.LoraConfig(r=settings.rank, lora_alpha=settings.rank, target_modules=r"\d+")
    peft.inject_adapter_in_model(config, wrapped)
    encoder.adapters = nn.ModuleDict()
    for (name, layer), adapted in zip(layers.items(), wrapped, strict=True):
        factors = OrderedDict(down=adapted.get_submodule("lora_A.default"), up=adapted.get_submodule("lora_B.default"))
        encoder.adapters[name.replace(".", "/")] = nn.Sequential(factors)
        for factor in factors.values():  # the optimizer treats it as the weight that it adds to
            vars(factor.weight).update(vars(layer.weight), adapts=f"encoder.model.{paths[layer]}.weight")
        _pose_as(adapted, layer)
        encoder.model.set_submodule(paths[layer], adapted)


@torch.no_grad()
def adaptable_layers(encoder: Any, blocks: Sequence[nn.Module]) -> dict[str, nn.Module]:
    """The dense layers that these blocks call, by the published names of their weights, in the order of those.

    A layer that is only read for its weight would bypass its adapter. One whose weight is published as a part of
    another's, or in parts, has no name to be merged under. Convolutions get no adapter if they are grouped, dilated,
    weight-standardised or padded with anything but zeros.
    """
    called: set[nn.Module] = set()
    with ExitStack() as hooks:
        for layer in {part for block in blocks for part in block.modules() if part is not block and _is_dense(part)}:
            hooks.enter_context(layer.register_forward_hook(lambda module, *_: called.add(module)))
        encoder.embed_crops(torch.zeros(1, 3, encoder.image_size, encoder.image_size))
    with published_names():
        places = {name: (values.data_ptr(), values.shape) for name, values in encoder.state_dict().items()}
    uses = Counter(places.values())
    by_place = {(weight.data_ptr(), weight.shape): each for each in called for weight in [each.get_parameter("weight")]}
    layers = {name: by_place[place] for name, place in sorted(places.items()) if place in by_place and uses[place] == 1}
    if not layers:
        raise ConfigError(
            "LoRA needs blocks with plain linear layers or convolutions, and this backbone has none. "
            "Give a number of blocks to train, or 'all'.",
            "finetune",
        )
    return layers


def with_adapters_merged(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's state dict, as that of the same model without adapters."""
    state = dict(stored)
    for key in [key for key in stored if _ADAPTERS in key and key.endswith(_DOWN)]:
        adapter = key.removesuffix(_DOWN)
        name = adapter.replace(_ADAPTERS, "encoder.").replace("/", ".")
        if name in state:
            up, down = (state.pop(adapter + factor).flatten(1) for factor in (_UP, _DOWN))
            state[name] = state[name] + (up @ down).view(state[name].shape)
    return state


def _is_dense(layer: nn.Module) -> bool:
    """Whether an adapter can be added to its weight. A subclass may, for one, standardise that."""
    if type(layer) is nn.Conv2d:
        return layer.groups == 1 and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
    return type(layer) is nn.Linear


def _pose_as(adapted: nn.Module, layer: nn.Module) -> None:
    """Makes peft's wrapper list the layer's own weights and nothing else, so that no name in the backbone changes."""
    children = dict(adapted._modules)
    vars(adapted).update(children, _modules={}, _parameters=layer._parameters)
