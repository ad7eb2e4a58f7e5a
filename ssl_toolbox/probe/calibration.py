"""Calibration by temperature scaling (Guo et al., 2017, arXiv 1706.04599) on cross-validated labels."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.probe.ridge import Shortlist

_LOG_RATIOS = torch.linspace(-2.4, 2.4, 49, dtype=torch.float32, device="cpu")  # of a sharpness to the usual one
_USUAL_SPREAD = 0.25
_SLIPS = 0.005  # a share of labels that may be wrong unnoticed, so that one cannot flatten every probability


def fit_sharpness(cv_scores: Shortlist, chances: Tensor, num_classes: int) -> float:
    """The factor that turns scores into logits.

    Regression scores have much the same scale on any data, so a few labels are pooled with the usual factor.

    Args:
        chances: the probability of each sample's given label, were each listed class the true one.
    """
    usual = 3.5 + 2.7 * math.log(num_classes)
    logits = usual * _LOG_RATIOS.exp()[:, None, None] * cv_scores.scores.T
    listed = listed_probabilities(logits, num_classes)
    likelihoods = (listed * chances.T).sum(1) * (1 - _SLIPS) + _SLIPS / num_classes
    posterior = (likelihoods.log().sum(1) - (_LOG_RATIOS / _USUAL_SPREAD) ** 2 / 2).softmax(0)
    return usual * math.exp(posterior @ _LOG_RATIOS)


def temperature_for(logits: Tensor, targets: Tensor) -> float:
    """What to divide any model's logits by, for the least cross-entropy to each row's probabilities `targets`."""
    targets = targets * (1 - _SLIPS) + _SLIPS / targets.shape[1]
    losses = [F.cross_entropy(logits.float() / ratio.exp(), targets.float()) for ratio in _LOG_RATIOS]
    return math.exp(_LOG_RATIOS[torch.stack(losses).argmin()])


def temperature_for_sets(log_odds: Tensor, present: Tensor) -> float:
    """The same for multi-label data, given the probability that each is `present`."""
    log_odds, present = log_odds.flatten(), present.flatten()
    return temperature_for(torch.stack([0 * log_odds, log_odds], 1), torch.stack([1 - present, present], 1))


def listed_probabilities(logits: Tensor, num_classes: int) -> Tensor:
    """Those of a shortlist's classes. The last axis of `logits` runs over samples, and the one before over classes."""
    unlisted = torch.zeros(logits.shape[-2], 1)
    unlisted[-1] = torch.tensor(num_classes - len(unlisted) + 1).log()
    return (logits + unlisted).softmax(-2)[..., :-1, :]
