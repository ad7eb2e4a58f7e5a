"""The fitted model, free of the samples that it was fitted to."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ssl_toolbox.core.directions import directions


@dataclass(frozen=True)
class LinearModel:
    """Logits are linear in the `directions` of each layer's features. Each list has an entry for each layer.

    The logits choose the class. With the `offsets` added, they give its probability.
    """

    centers: list[Tensor]
    heights: list[float]
    matrices: list[Tensor]
    bias: Tensor
    offsets: Tensor

    def logits(self, features: Tensor) -> Tensor:
        logits, layers = self.bias, features.split([len(center) for center in self.centers], 1)
        for layer, center, height, matrix in zip(layers, self.centers, self.heights, self.matrices, strict=True):
            logits = torch.addmm(logits, directions(layer, center, height), matrix)
        return logits
