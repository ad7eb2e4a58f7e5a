"""The orthogonal-feature penalty."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.batch import Scores
from ssl_toolbox.core.config.bounds import NonNegative
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import TERMS
from ssl_toolbox.trainers.base import Term
from ssl_toolbox.trainers.parts.contract import Needs, Step


@TERMS.register_module("orthogonal")
class OrthogonalFeatures(Term):
    """Makes the positions of the last feature map say different things (after ABD-Net, Chen et al. 2019).

    With A the map as channels × positions, it is (λ_max / λ_min − 1)² over the exact eigenvalues of AᵀA.

    Args:
        floor: λ_min counts as at least this share of λ_max, which bounds the penalty by 1 / floor².
    """

    name = "orthogonal"
    needs = Needs(maps=True, multi_label=True, all_logits=False)

    def __init__(self, weight: NonNegative = 1e-6, floor: Annotated[float, Field(ge=1e-6, lt=1)] = 1e-3) -> None:
        super().__init__()
        self.weight, self.floor = weight, floor

    def forward(self, scores: Scores, step: Step) -> Tensor:
        with full_precision(scores.losses):
            # The solver raises on NaN. Such a batch has a NaN loss anyway, and its update is skipped.
            columns = _last_map(scores).flatten(2).float()
            eigenvalues = torch.linalg.eigvalsh((columns.mT @ columns).nan_to_num(0, 0, 0))
            largest = eigenvalues[:, -1].clamp_min(1e-12)
            smallest = eigenvalues[:, 0].maximum(self.floor * largest.detach())
            return scores.kept_mean((largest / smallest - 1).square())


def _last_map(scores: Scores) -> Tensor:
    if (maps := scores.output.maps.get("last_map")) is None:
        raise ConfigError(
            "orthogonal needs the model's last feature map, and this model gives none. "
            "Use iresnet, mobilefacenet, small_cnn or a convolutional timm model.",
            "train.trainer.terms",
        )
    if (channels := maps.shape[1]) < (positions := maps.shape[2:].numel()):
        raise ConfigError(
            f"orthogonal needs at least as many channels as positions, and the last map has {channels} for "
            f"{positions}. Widen the model, or use smaller images.",
            "train.trainer.terms",
        )
    return maps
