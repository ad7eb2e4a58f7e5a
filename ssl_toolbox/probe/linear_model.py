"""The fitted model, free of the samples that it was fitted to."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ssl_toolbox.core.directions import directions


@dataclass(frozen=True)
class LinearModel:
    """Logits are linear in the `directions` of each depth's features. Each list has an entry for each depth."""

    centers: list[Tensor]
    heights: list[float]
    matrices: list[Tensor]
    bias: Tensor

    def logits(self, features: Tensor) -> Tensor:
        logits, depths = self.bias, features.split([len(center) for center in self.centers], 1)
        for depth, center, height, matrix in zip(depths, self.centers, self.heights, self.matrices, strict=True):
            logits = torch.addmm(logits, directions(depth, center, height), matrix)
        return logits
