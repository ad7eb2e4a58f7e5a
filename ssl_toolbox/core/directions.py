"""The one way in which feature vectors are brought to a common scale, for fitting and in the saved model alike."""

import torch
import torch.nn.functional as F
from torch import Tensor

FARTHEST = 1e12
"""A bound on scaled features, so that an outlier's squared length does not overflow."""


def directions(features: Tensor, center: Tensor, height: Tensor | float) -> Tensor:
    """Unit vectors to the features, from a point `height` above their `center`. They have one more column.

    From the centre itself, features that differ only in their distance from it would look the same.
    """
    offsets = ((features.float() - center) / height).clamp(-FARTHEST, FARTHEST)
    return F.normalize(torch.cat([offsets, torch.ones_like(offsets[:, :1])], 1))
