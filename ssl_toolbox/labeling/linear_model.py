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
        logits, start = self.bias, 0
        for center, height, matrix in zip(self.centers, self.heights, self.matrices, strict=True):
            columns = slice(start, start := start + len(center))
            logits = torch.addmm(logits, directions(features[:, columns], center, height), matrix)
        return logits
