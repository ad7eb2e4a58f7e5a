"""Which samples two networks choose their small losses among."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Output

CandidateRule = Literal["all", "disagree", "disagree_or_wrong"]


def choose_candidates(rule: CandidateRule, outputs: Sequence[Output], labels: Tensor, available: Tensor) -> Tensor:
    """A mask of the available samples that meet the rule, or of all available ones if none does.

    "disagree" is Co-teaching+ (Yu et al., 2019): learning only where the networks differ keeps them from converging.
    """
    if rule == "all":
        return available
    prediction1, prediction2 = (output.logits.argmax(1) for output in outputs)
    disputed = prediction1 != prediction2
    if rule == "disagree_or_wrong":
        disputed |= prediction1 != labels
    candidates = disputed & available
    return torch.where(candidates.any(), candidates, available)  # an `if` would wait for the device
