"""What the face backbones share."""

import math
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.models.backbones.base import StagedNetwork


class FaceNetwork(StagedNetwork):
    """Halves an image four times, and embeds the last map without forgetting its positions.

    Args:
        normalize: give the embedding unit length. Cosine heads and verification do so anyway.
    """

    def __init__(
        self,
        embedding_dim: PositiveInt = 512,
        normalize: bool = False,
        in_channel: PositiveInt | None = None,
        input_shape: tuple[PositiveInt, ...] = (3, 112, 112),
        **common: Any,
    ) -> None:
        if len(input_shape) != 3:
            raise ConfigError(f"got {input_shape}, but this model takes (channels, height, width).", "input_shape")
        self.in_channel = in_channel or input_shape[0]
        super().__init__(input_shape=(self.in_channel, *input_shape[1:]), **common)
        self.embedding_dim, self.normalize = embedding_dim, normalize
        self.last_size = tuple(math.ceil(side / 16) for side in input_shape[1:])

    def embed(self, inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]] | Tensor:
        features, maps = self.embed_with_maps(inputs)
        features = F.normalize(features.float()) if self.normalize else features
        return (features, maps) if maps else features


class SqueezeExcite(nn.Module):
    """Gates each channel by the means of all (Hu et al. 2018)."""

    def __init__(self, width: int, reduction: int, prelu: bool) -> None:
        super().__init__()
        self.fc1 = nn.Conv2d(width, width // reduction, 1, bias=False)
        self.relu = nn.PReLU(width // reduction) if prelu else nn.ReLU(inplace=True)
        self.fc2 = nn.Conv2d(width // reduction, width, 1, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps * self.fc2(self.relu(self.fc1(maps.mean((2, 3), keepdim=True)))).sigmoid()
