"""Lets a model in SemiCLS's style, which returns logits or (logits, projection), act as a `Network`."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from ssl_toolbox.core.batch import Output
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.models.network import Network


class PlainNetwork(Network):
    """Wraps a plain module. Its features are its logits, and its state-dict keys stay as they are.

    Neither its weights nor its inputs are channels-last, since such modules often flatten with `view`.
    """

    wrapped: nn.Module

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        share_contents(self, module)
        vars(self).update(wrapped=module)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.wrapped.train(mode)
        return self

    def embed(self, inputs: Tensor) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        # Not `contiguous()`: one channel counts as both layouts, and convolutions go by the strides.
        inputs = inputs.clone(memory_format=torch.contiguous_format) if getattr(inputs, "ndim", 0) == 4 else inputs
        match answer := self.wrapped(inputs):
            case Tensor():
                return answer
            case (Tensor() as logits, Tensor() as projection):
                return logits, {"projection": projection}
        raise ConfigError(
            f"{type(self.wrapped).__name__} returned a {type(answer).__name__}. Return logits or (logits, projection), "
            "or subclass Network.",
            "model",
        )

    def classify(self, features: Tensor, labels: Tensor | None = None) -> Tensor:
        return features

    def answer(self, features: Tensor, labels: Tensor | None = None, maps: dict[str, Tensor] | None = None) -> Output:
        output = super().answer(features, labels)
        return replace(output, projection=maps["projection"].float()) if maps else output

    def with_new_head(self) -> Self:
        raise ConfigError(
            f"{type(self.wrapped).__name__} is a plain module, so its head cannot be told from its trunk. "
            "Subclass Network, or use two whole networks."
        )


def share_contents(wrapper: nn.Module, module: nn.Module) -> None:
    """Holding a module's own tables, instead of the module as a child, keeps a prefix off every name."""
    shared = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
    vars(wrapper).update({table: vars(module)[table] for table in shared}, training=module.training)
