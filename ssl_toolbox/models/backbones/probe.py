"""A head on feature vectors."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import Positive, PositiveInt
from ssl_toolbox.core.directions import directions
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models.backbones.base import Backbone

_REMEMBERED_ROWS = 20_000


@MODELS.register_module(name="probe")
class Probe(Backbone):
    """A head on feature vectors, which it brings to one scale whatever backbone made them.

    Features get unit length, lose their mean, and are scaled to a root mean square length of `scale`. The mean is a
    running average over training batches and a buffer, so any trainer serves and a checkpoint predicts alone.

    Args:
        widths: the columns of each layer, if the inputs hold one or more side by side. Each layer is then centred
            before it gets unit length, as `FeatureClassifier` does it. Columns after the last layer are not read.
    """

    center: Tensor
    heights: Tensor
    adopted: Tensor
    rows_seen: Tensor

    def __init__(
        self,
        input_shape: tuple[PositiveInt, ...],
        scale: Positive = 4.0,
        widths: Sequence[PositiveInt] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if len(input_shape) != 1:
            raise ConfigError(f"probe takes feature vectors, not inputs of shape {input_shape}. Try 'mlp'.", "type")
        self.scale, self.widths = scale, list(widths or ())
        if sum(self.widths) > input_shape[0]:
            raise ConfigError(f"add up to {sum(self.widths)}, but the inputs have {input_shape[0]} columns.", "widths")
        self.register_buffer("center", torch.zeros(sum(self.widths) or input_shape[0]))
        self.register_buffer("rows_seen", torch.zeros(()))
        if self.widths:
            self.register_buffer("heights", torch.ones(len(self.widths)))
            self.register_buffer("adopted", torch.tensor(False))
        self.add_heads(len(self.center) + len(self.widths))

    def vectors(self, inputs: Tensor) -> Tensor:
        """The feature vectors that `inputs` stand for, as yet unscaled."""
        return inputs

    def widths_of(self, vectors: Tensor) -> list[int]:
        """Those of all the layers in `vectors`, also of any that it does not read."""
        rest = vectors.shape[1] - sum(self.widths)
        return [*self.widths, rest] if rest else self.widths

    def embed(self, inputs: Tensor) -> Tensor:
        vectors = self.vectors(inputs).float()
        if self.widths:
            return self._by_layer(vectors[:, : len(self.center)])
        vectors = F.normalize(vectors)
        if self.training and len(vectors):
            with torch.no_grad():
                self.center.lerp_(vectors.mean(0), self._share_of(len(vectors)))
        variance = (1 - self.center.square().sum()).clamp_min(1e-4)  # of unit vectors around their mean
        return (vectors - self.center) * (self.scale * variance.rsqrt())

    @torch.no_grad()
    def adopt(self, centers: list[Tensor], heights: list[float], matrices: list[Tensor], bias: Tensor) -> None:
        """Becomes a linear model of each layer's directions. Its centres then no longer follow the batches."""
        layers, head = len(self.widths), self.get_submodule(self.head_name)
        self.center.copy_(torch.cat(centers[:layers]))
        self.heights.copy_(torch.tensor(heights[:layers]))
        self.adopted.fill_(True)
        weight = torch.cat(matrices[:layers]).T.to(self.center.device) * (layers**0.5 / self.scale)
        if isinstance(head, nn.Linear):
            head.weight.copy_(weight)
            if head.bias is not None:
                head.bias.copy_(bias)
        elif callable(imprint := getattr(head, "imprint", None)):
            imprint(torch.arange(len(weight), device=weight.device), F.normalize(weight))

    def _by_layer(self, vectors: Tensor) -> Tensor:
        if self.training and len(vectors):
            with torch.no_grad():
                share = self._share_of(len(vectors) * ~self.adopted).nan_to_num()
                self.center.lerp_(vectors.mean(0), share)
                offsets = (vectors - self.center).split(self.widths, 1)
                spreads = torch.stack([each.square().mean().sqrt() for each in offsets])
                usable = (spreads > 0) & spreads.isfinite()
                self.heights.lerp_(spreads.where(usable, self.heights), share)
        layers = zip(vectors.split(self.widths, 1), self.center.split(self.widths), self.heights.clone(), strict=True)
        return torch.cat([directions(*layer) for layer in layers], 1) * (self.scale / len(self.widths) ** 0.5)

    def _share_of(self, count: int | Tensor) -> Tensor:
        """That of a batch in the running averages."""
        return count / self.rows_seen.clamp_(max=_REMEMBERED_ROWS).add_(count)
