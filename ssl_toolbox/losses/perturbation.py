"""Making features harder before the head sees them."""

from typing import Literal

import torch
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import NonNegative
from ssl_toolbox.core.precision import full_precision


class FeaturePerturbation(nn.Module):
    """e + weight · ∂loss/∂e: adversarial training (Goodfellow et al., 2015) on features, at the cost of a head pass.

    Mode "g" treats the gradient as a constant; "gg" differentiates through it.
    """

    def __init__(self, mode: Literal["g", "gg"] = "g", weight: NonNegative = 1.0) -> None:
        super().__init__()
        self.mode, self.weight = mode, weight

    def forward(self, features: Tensor, loss: Tensor) -> Tensor:
        with full_precision(features):  # autocast reaches a backward pass that starts inside it
            (gradient,) = torch.autograd.grad(loss, features, retain_graph=True, create_graph=self.mode == "gg")
        return features + self.weight * gradient
