"""The interface between trainers and models."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from ssl_toolbox.core.batch import Output
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.inputs import Inputs, count_rows, joined
from ssl_toolbox.core.precision import full_precision


class Network(nn.Module):
    """A trunk that embeds and a head that classifies. A subclass writes `embed` and stores a head.

    The trunk runs under the run's autocast; heads always run in fp32. A parameter that is kept only for a
    checkpoint's layout is declared unused with `requires_grad_(False)`.
    """

    head_name = "head"
    """The attribute that holds the head, a module called as `head(features, labels)`."""
    compiled_embed: Callable[["Network", Inputs], Any] | None = None
    """Stands in for `embed` during training. It is unbound, so a copy of the network runs its own weights."""

    def embed(self, inputs: Inputs) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        """The features of `inputs`, optionally with named maps that have a row per sample."""
        raise NotImplementedError(f"{type(self).__name__} must define embed(inputs)")

    def expose_maps(self) -> None:
        """Asks `embed` to return its last feature map from now on, as "last_map". A model without one does nothing."""

    def project(self, features: Tensor) -> Tensor | None:
        """The unit-length projection of `features`; None for a model without that head."""
        return None

    def classify(self, features: Tensor, labels: Tensor | None = None) -> Tensor:
        """Logits. A margin applies to the rows whose label is given and is not `NO_LABEL`."""
        return self.get_submodule(self.head_name)(features, labels)

    def forward(self, inputs: Inputs, labels: Tensor | None = None) -> Output:
        return self.joint([inputs], labels)[0]

    def joint(self, views: Sequence[Inputs], labels: Tensor | None = None) -> list[Output]:
        """One output per view from a single pass, so that they share batch statistics. `labels` go with the first.

        Views of different sizes or lengths get a pass each.
        """
        inputs, *others = joined(views)
        if others:
            return [self.joint([view], None if position else labels)[0] for position, view in enumerate(views)]
        embedded = self.compiled_embed(self, inputs) if self.compiled_embed and self.training else self.embed(inputs)
        features, maps = embedded if isinstance(embedded, tuple) else (embedded, {})
        outputs, start = [], 0
        for position, view in enumerate(views):
            rows = slice(start, start := start + count_rows(view))
            own_maps = {name: values[rows] for name, values in maps.items()}
            outputs.append(self.answer(features[rows], None if position else labels, own_maps))
        return outputs

    def answer(self, features: Tensor, labels: Tensor | None = None, maps: dict[str, Tensor] | None = None) -> Output:
        """The heads' output for features that are already computed."""
        with full_precision(features):
            features = features.float()
            if torch.is_grad_enabled() and not features.requires_grad:
                features = features.detach().requires_grad_()  # a frozen trunk still has feature gradients
            scored: Any = self.classify(features, labels)
            logits, rivals = scored if isinstance(scored, tuple) else (scored, None)
            return Output(logits, features, self.project(features), maps or {}, self, rivals)

    def find_head(self) -> nn.Module | None:
        """The module under `head_name`; None for a network that classifies in a way of its own."""
        return self._modules.get(self.head_name)

    def heads(self) -> list[nn.Module]:
        """The modules that read the features, as opposed to those that compute them."""
        return [head for name, head in self.named_children() if name == self.head_name]

    def with_new_head(self) -> Self:
        """A network with the same state-dict layout that shares every module but the head, which starts afresh."""
        twin = copy.copy(self)
        vars(twin).update({name: copy.copy(held) for name, held in vars(self).items() if isinstance(held, dict | set)})
        twin._modules[self.head_name] = copy.deepcopy(self._resettable_head())
        twin._reset_head()
        return twin

    def rebuild_context(self) -> dict[str, Any]:
        """Constructor arguments for a checkpoint to keep, so that this network can be rebuilt without a download."""
        return {}

    def pretrained_names(self, stored: Collection[str]) -> dict[str, str]:
        """What this network calls each entry of a state dict, which may come from another library."""
        return {name: name for name in stored}

    def _resettable_head(self) -> nn.Module:
        head = self.find_head()
        if head is None or not any(hasattr(part, "reset_parameters") for part in head.modules()):
            raise ConfigError(
                f"a second head needs a Network whose '{self.head_name}' module has reset_parameters(), and this "
                "model has none. Give it one, or use two whole networks."
            )
        return head

    def _reset_head(self) -> None:
        reset_parameters(self.get_submodule(self.head_name))

    def __call__(self, inputs: Inputs, labels: Tensor | None = None, **options: Any) -> Output:
        # Only here to give callers the return type that nn.Module leaves open.
        return super().__call__(inputs, labels, **options)


def reset_parameters(module: nn.Module) -> None:
    """Initialises afresh every part of `module` that knows how."""
    for part in module.modules():
        if callable(reset := getattr(part, "reset_parameters", None)):
            reset()
