"""The one way in which feature vectors are brought to a common scale, for fitting and in the saved model alike."""

import torch
import torch.nn.functional as F
from torch import Tensor


def directions(features: Tensor, center: Tensor, height: Tensor | float) -> Tensor:
    """Unit vectors to the features, from a point `height` above their `center`. They have one more column.

    From the centre itself, features that differ only in their distance from it would look the same.
    """
    offsets = (features.float() - center) / height
    return F.normalize(torch.cat([offsets, torch.ones_like(offsets[:, :1])], 1))
