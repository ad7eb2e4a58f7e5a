"""Judges the labels that a trainer observes, and says why when pseudo-labelling fails."""

import logging
from collections import Counter

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.data.dataset import Data
from ssl_toolbox.data.splits import class_sizes
from ssl_toolbox.trainers.parts.contract import Observation

logger = logging.getLogger(__name__)


class LabelDiagnostics:
    """For each observed name it logs `_acc`, where the truth is known, and `_spread`.

    The spread is the labels' entropy over its maximum: 1 if all classes are equally common, 0 if there is one.
    With multi-label data, each label's presence or absence is judged, and the spread is of those present.
    """

    def __init__(self, data: Data, device: torch.device, total_steps: int) -> None:
        self.classes, self.multi_label = data.classes, data.multi_label
        self.truth = {split: samples.truth.to(device) for split, samples in data.splits.items()}
        self.prior = class_sizes(data.splits["labeled"].labels, len(data.classes)).double()
        self.prior /= self.prior.sum()
        self.patience = max(20, min(500, total_steps // 3))
        self._tallies: dict[str, Tensor] = {}
        self._symptom_steps: Counter[str] = Counter()

    def record(self, seen: Observation) -> None:
        truth, mask = self.truth[seen.split][seen.indices], seen.mask.float()
        if self.multi_label:
            mask = mask.reshape(len(truth), -1) * (seen.labels != NO_LABEL)
            by_class = (mask * seen.labels).sum(0)
        else:
            by_class = mask.new_zeros(len(self.classes)).index_add_(0, seen.labels, mask)
        verdicts = torch.stack([truth != NO_LABEL, truth == seen.labels, truth != NO_LABEL]).float()
        verdicts[:2] *= mask
        self._tallies[seen.name] = self._tallies.get(seen.name, 0) + torch.cat([verdicts.flatten(1).sum(1), by_class])

    def summarize(self, steps: int) -> dict[str, float]:
        by_rank = collectives.gather_objects({name: tally.cpu().double() for name, tally in self._tallies.items()})
        self._tallies = {}
        figures = {}
        for name in dict.fromkeys(name for tallies in by_rank for name in tallies):
            tally = torch.stack([tallies[name] for tallies in by_rank if name in tallies]).sum(0)
            (judged, right, known), by_class = tally[:3].tolist(), tally[3:]
            if known:
                figures[f"{name}_acc"] = right / judged if judged else 0.0
            if by_class.sum():
                entropy = torch.special.entr(by_class / by_class.sum()).sum()
                figures[f"{name}_spread"] = float(entropy / torch.tensor(len(by_class)).log())
            if name == "pseudo":
                self._warn_of_collapse(by_class, steps)
        return figures

    def _warn_of_collapse(self, by_class: Tensor, steps: int) -> None:
        if self._persists("nothing passes", not by_class.sum(), steps):
            logger.warning(
                "No pseudo-label has passed the threshold for %d steps, so the unlabelled data teaches nothing. The "
                "model is not confident enough: lower train.trainer.threshold, train longer, or check that it fits "
                "the labelled data (loss_x should fall). Label smoothing and a slow EMA also cap confidence.",
                self._symptom_steps["nothing passes"],
            )
        share, leader = (by_class / by_class.sum().clamp(min=1e-12)).max(0)
        if self._persists("one class", bool(share > (1 + self.prior[leader]) / 2), steps):
            logger.warning(
                "Class '%s' takes %.0f%% of the pseudo-labels but %.0f%% of the labels. Unless the unlabelled data "
                "really is like that, the model is confirming its own mistakes: lower lambda_u, soften the "
                "strong augmentation or, if the trainer has those keys, turn on DA or raise the threshold.",
                *(self.classes[int(leader)], 100 * share, 100 * self.prior[leader]),
            )

    def _persists(self, symptom: str, present: bool, steps: int) -> bool:
        """True once for each stretch in which a symptom outlasts our patience."""
        before = self._symptom_steps[symptom]
        self._symptom_steps[symptom] = before + steps if present else 0
        return before < self.patience <= self._symptom_steps[symptom]
