"""Confidences that are true at a collection's own class frequencies."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_TEMPERATURES = torch.linspace(-2.4, 2.4, 49, dtype=torch.float32, device="cpu").exp()
_SLIPS = 0.005  # a share of labels that may be wrong unnoticed, so that one cannot flatten every probability
_ROUNDS = 100
_MILD_RATIO = 2.0


def log_shares(logits: Tensor, labeled: Tensor) -> Tensor:
    """Of the classes in a collection, up to a constant, by EM (Saerens et al., 2002).

    Args:
        logits: of its unlabelled samples, were all classes equally common.
        labeled: how many labels each class has, for as many samples.
    """
    likelihoods, sizes = logits.softmax(1), torch.ones_like(labeled)
    for _ in range(_ROUNDS):
        sizes = labeled + sizes * (likelihoods.T @ (1 / (likelihoods @ sizes)))
    # A model of few labels favours some classes by chance, so shares that differ as little count as equal.
    logs, by_chance = sizes.log() - sizes.log().mean(), len(labeled) / labeled.sum()
    return logs * (1 - by_chance / logs.square().mean().clamp_min(1e-9)).clamp_min(0)


def help_for_rare(log_shares: Tensor) -> Tensor:
    """What to add to the logits to choose a class as if all were equally common. A mild skew needs nothing."""
    gaps = log_shares.max() - log_shares
    return gaps.minimum(2 * (gaps - math.log(_MILD_RATIO))).clamp_min(0)


def temperature_for(logits: Tensor, targets: Tensor, offsets: Tensor | float = 0.0) -> float:
    """What to divide logits by, for the least cross-entropy to probabilities (Guo et al., 2017, arXiv 1706.04599).

    The last axis of each runs over the classes. `offsets` are added after the division.
    """
    targets = targets.flatten(0, -2).float() * (1 - _SLIPS) + _SLIPS / targets.shape[-1]
    losses = [F.cross_entropy((logits.float() / each + offsets).flatten(0, -2), targets) for each in _TEMPERATURES]
    return float(_TEMPERATURES[torch.stack(losses).argmin()])


def by_part(logits: Tensor, multi_label: bool) -> Tensor:
    """Logits by sample, question and answer. With several labels a sample, each is a question of no or yes."""
    return F.pad(logits[..., None], (1, 0)) if multi_label else logits[:, None]
