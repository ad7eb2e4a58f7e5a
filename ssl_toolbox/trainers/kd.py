"""Knowledge distillation."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Scores, masked_mean
from ssl_toolbox.core.config.bounds import Positive, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TERMS, TRAINERS
from ssl_toolbox.losses.divergence import softened_binary_kl, softened_kl
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Term
from ssl_toolbox.trainers.classifier import Classifier
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step, TeacherSource


@TERMS.register_module(name="KD")
class Distillation(Term):
    """Matches a frozen teacher's softened predictions (Hinton et al., 2015, arXiv 1503.02531).

    The loss becomes (1 − alpha)·supervised + alpha·T²·KL(teacher ‖ student), with the KL averaged over the kept
    labelled samples and the unlabelled ones together. With multi-label data, it is summed over the labels.

    Args:
        teacher: a checkpoint, a run folder, or a config with `model` and `pretrained`.
        cache: the teacher's outputs, as `ssl-toolbox cache-teacher` wrote them.
        T: the temperature. The default suits cosine heads with s=64; about 4 suits linear ones.
        alpha: the teacher's share of the loss.
        unlabeled: distil on unlabelled samples too, if there are any.
    """

    name = "kd"

    def __init__(
        self,
        teacher: TeacherSource | None = None,
        cache: str | Path | None = None,
        T: Positive = 24.0,
        alpha: Probability = 0.95,
        unlabeled: bool = True,
    ) -> None:
        super().__init__()
        if not teacher and not cache:
            raise ConfigError(
                "KD needs a teacher. Train one, and set this key to its run folder or checkpoint; for the KD trainer, "
                "add --other-args 'train trainer teacher PATH'. Or set 'cache' to a file from cache-teacher.",
                "teacher",
            )
        self.source, self.cache, self.T, self.unlabeled = teacher or None, cache or None, T, unlabeled
        self.weight, self.supervised_share = alpha, 1 - alpha
        self.needs = Needs(unlabeled_views=int(unlabeled), unlabeled_optional=True, multi_label=True)

    def setup(self, model: Network, run: RunInfo) -> None:
        self.teacher = run.load_teacher(self.source, self.cache)
        self.kl = softened_binary_kl if run.multi_label else softened_kl

    def forward(self, scores: Scores, step: Step) -> Tensor:
        output, student = scores.output, scores.output.network
        logits = student.answer(output.features).logits if self.teacher.lacks_margin else output.logits
        divergences, keep = self.kl(logits, self.teacher(scores.batch), self.T), scores.keep
        if self.unlabeled and step.data_u:
            on_unlabeled = self.kl(student(step.data_u.views[0]).logits, self.teacher(step.data_u), self.T)
            divergences = torch.cat([divergences, on_unlabeled])
            keep = torch.cat([keep, keep.new_ones(len(step.data_u))])
        return masked_mean(divergences, keep)


@TRAINERS.register_module()
class KD(Classifier):
    """Learns from the labels and from a frozen teacher (Hinton et al., 2015).

    It is `Classifier` with the term `KD`, whose keys these are.
    """

    needs = Needs(multi_label=True)

    def __init__(
        self,
        teacher: TeacherSource | None = None,
        cache: str | Path | None = None,
        T: Positive = 24.0,
        alpha: Probability = 0.95,
        unlabeled: bool = True,
        **common: Any,
    ) -> None:
        common["terms"] = [*common.get("terms", ()), Distillation(teacher, cache, T, alpha, unlabeled)]
        super().__init__(**common)
