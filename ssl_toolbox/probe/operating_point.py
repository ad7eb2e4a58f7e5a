"""The threshold at which a negative class, such as "good", is given, so that the others have a promised recall.

It is an order statistic of the held-out positives' scores, as in Neyman-Pearson classification (Tong et al., 2018), so
the promise assumes nothing of their distribution.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import beta
from torch import Tensor

from ssl_toolbox.core.errors import counted
from ssl_toolbox.probe.estimate import Interval, share_of
from ssl_toolbox.probe.ood_detector import UNKNOWN

_RISK, _CLEARANCE = 0.05, 0.01


class OperatingPoint(NamedTuple):
    """Recalls and rates are in percent.

    Attributes:
        threshold: how far the `negative` class's logit must lead every other.
        promised: the recall that holds with 95% confidence. It is below `wanted` if more labels are needed.
        positives: how many labels outside that class it rests on. A group counts once.
        false_alarms: the share of that class which is given another.
        suspects: the labels that look wrong, and that raise the threshold.
    """

    negative: str
    wanted: float
    threshold: float
    promised: float
    positives: int
    labels_needed: int
    false_alarms: Interval | None
    suspects: int = 0

    def in_words(self) -> str:
        said = f"At least {math.floor(10 * self.promised) / 10}% of the images that are not '{self.negative}' will be "
        said += f"caught, with 95% confidence, going by {counted(self.positives, 'label')}."
        if self.false_alarms:
            said += " The false-alarm rate is {:.1f}% ({:.1f} to {:.1f}).".format(*self.false_alarms)
        if self.labels_needed:
            said += (
                f" To promise {self.wanted:g}%, it needs {counted(self.labels_needed, 'more label')} of such images."
            )
        if self.suspects:
            raising = counted(self.suspects, "suspect label raises", "suspect labels raise")
            said += f" {raising} the threshold, so a review may spare false alarms."
        return said


def leads_of(logits: Tensor, unknown_scores: Tensor, negative: int) -> Tensor:
    """Of the negative class over the best other one. An unknown sample passes at no threshold."""
    leads = logits[:, negative] - logits.index_fill(1, torch.tensor(negative), -torch.inf).amax(1)
    return leads.masked_fill(unknown_scores > UNKNOWN, -torch.inf)


def at_threshold(logits: Tensor, unknown_scores: Tensor, negative: int, threshold: float) -> Tensor:
    """Logits whose largest is the class at an operating point."""
    own = torch.where(unknown_scores > UNKNOWN, logits.amin(1) - 1, logits[:, negative] - threshold)
    return torch.where(torch.arange(logits.shape[1], device=logits.device) == negative, own[:, None], logits)


def operating_point(leads: Tensor, is_negative: Tensor, groups: Tensor, negative: str, recall: float) -> OperatingPoint:
    """From the `leads_of` samples that the model has not learnt from."""
    numbers = groups[~is_negative].unique(return_inverse=True)[1]
    worst = torch.full((len(numbers.unique()),), -torch.inf).scatter_reduce(0, numbers, leads[~is_negative], "amax")
    count, ranks = len(worst), np.arange(len(worst))
    promises = beta.ppf(_RISK, count - ranks, ranks + 1)  # by how many of them are missed
    missed = max(0, int((promises >= recall).sum()) - 1)
    least = float(worst.sort(descending=True).values[missed]) if count else -math.inf
    # A gap up to the next negative is split, as that adds recall at no cost.
    passing = leads[is_negative & (leads > least)]
    threshold = (least + float(passing.min())) / 2 if len(passing) else least + _CLEARANCE
    threshold = threshold if math.isfinite(threshold) else 0.0
    return OperatingPoint(
        negative,
        round(100 * recall, 6),
        threshold,
        100 * float(promises[missed]) if count else 0.0,
        count,
        max(0, math.ceil(math.log(_RISK) / math.log(recall)) - count),
        share_of((leads <= threshold)[is_negative], groups[is_negative]),
    )
