"""The pieces of MixMatch (Berthelot et al., 2019), which ReMixMatch, DivideMix and ProMix share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.batch import Output
from ssl_toolbox.core.inputs import Inputs, is_continuous


def sharpen(probabilities: Tensor, T: float) -> Tensor:
    """Raises the last dimension to the power 1/T and normalises it, without underflow."""
    return (probabilities.log() / T).softmax(-1)


@dataclass(frozen=True)
class MixUp:
    """Blends each row with a `share` of its partner (Zhang et al., 2018).

    Inputs that cannot be blended, such as tokens or sounds of other lengths, have their features blended instead (Verma
    et al., 2019). So a pass takes `before(views)`, and its outputs go through `after`.
    """

    partners: Tensor
    share: float

    @classmethod
    def draw(cls, rows: int, alpha: float, generator: torch.Generator) -> "MixUp":
        """One Beta(α, α) draw for the batch. A row's own share is the larger."""
        drawn = np.random.beta(alpha, alpha)  # on the host, so nothing waits for the device
        return cls(torch.randperm(rows, generator=generator, device=generator.device), min(drawn, 1 - drawn))

    def __call__(self, rows: Tensor) -> Tensor:
        return rows.lerp(rows[self.partners], self.share)

    def before(self, views: Sequence[Inputs]) -> list[Inputs]:
        return self._across(views) if _can_blend(views) else list(views)

    def after(self, outputs: Sequence[Output], views: Sequence[Inputs], labels: Tensor | None = None) -> list[Output]:
        """`views` are those that `before` took, and `labels` go with the first output."""
        if _can_blend(views):
            return list(outputs)
        features = self._across([output.features for output in outputs])
        return [outputs[0].network.answer(each, None if n else labels) for n, each in enumerate(features)]

    def _across(self, parts: Sequence[Tensor]) -> list[Tensor]:
        return list(self(torch.cat(list(parts))).split([len(part) for part in parts]))


def _can_blend(views: Sequence[Inputs]) -> bool:
    return all(is_continuous(view) and view.shape[1:] == views[0].shape[1:] for view in views)


def fmix_mask(height: int, width: int, decay: float = 3.0) -> np.ndarray:
    """A blotchy mask of 0 and 1, whose share of ones is uniform (FMix: Harris et al., 2020, arXiv 2002.12047)."""
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    amplitude = np.maximum(frequency, 1 / max(height, width)) ** -decay
    real, imaginary = np.random.randn(2, *amplitude.shape)
    field = np.fft.irfft2(amplitude * (real + 1j * imaginary), (height, width))
    return (field > np.quantile(field, np.random.rand())).astype(np.float32)


def squared_error(logits: Tensor, targets: Tensor) -> Tensor:
    """Each sample's squared distance from its target distribution, averaged over the classes."""
    return (logits.softmax(1) - targets).square().mean(1)
