"""A head on feature vectors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.bounds import Positive, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models.backbones.base import Backbone

_REMEMBERED_ROWS = 20_000


@MODELS.register_module(name="probe")
class Probe(Backbone):
    """A head on feature vectors, which it brings to one scale whatever backbone made them.

    Features get unit length, lose their mean, and are scaled to a root mean square length of `scale`. The mean is a
    running average over training batches and a buffer, so any trainer serves and a checkpoint predicts alone.
    """

    center: Tensor
    rows_seen: Tensor

    def __init__(self, input_shape: tuple[PositiveInt, ...], scale: Positive = 4.0, **common: Any) -> None:
        super().__init__(**common)
        if len(input_shape) != 1:
            raise ConfigError(f"probe takes feature vectors, not inputs of shape {input_shape}. Try 'mlp'.", "type")
        self.scale = scale
        self.register_buffer("center", torch.zeros(input_shape))
        self.register_buffer("rows_seen", torch.zeros(()))
        self.add_heads(input_shape[0])

    def embed(self, inputs: Tensor) -> Tensor:
        directions = F.normalize(inputs.float())
        if self.training and len(directions):
            with torch.no_grad():
                self.rows_seen.clamp_(max=_REMEMBERED_ROWS).add_(len(directions))
                self.center.lerp_(directions.mean(0), len(directions) / self.rows_seen)
        variance = (1 - self.center.square().sum()).clamp_min(1e-4)  # of unit vectors around their mean
        return (directions - self.center) * (self.scale * variance.rsqrt())
