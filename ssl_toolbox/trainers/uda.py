"""Unsupervised data augmentation."""

import math
from typing import Any, Literal

from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import Positive, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.mixing import sharpen
from ssl_toolbox.trainers.fixmatch import WeakToStrong
from ssl_toolbox.trainers.parts.contract import Step
from ssl_toolbox.trainers.parts.thresholds import FixedThreshold


@TRAINERS.register_module()
class UDA(WeakToStrong):
    """A sharpened prediction on a weak view is the soft target for a strong view (Xie et al., 2020, arXiv 1904.12848).

    In `WeakToStrong`'s loss, the mask is [max q ≥ threshold] and the target is q^(1/T), normalised.

    Args:
        threshold: the confidence that a prediction needs, before sharpening.
        T: the temperature of the targets.
        tsa: training signal annealing leaves out labelled samples whose probability exceeds a ceiling, which rises
            from chance to 1 on this schedule.
        tsa_form: the "paper" tests the labelled class and averages over the kept samples; "usb" tests the likeliest
            class and averages over the batch.
    """

    def __init__(
        self,
        threshold: Probability = 0.8,
        T: Positive = 0.4,
        tsa: Literal["linear", "exp", "log"] | None = None,
        tsa_form: Literal["paper", "usb"] = "paper",
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if tsa is None and tsa_form != "paper":
            raise ConfigError("changes nothing without signal annealing. Set 'tsa'.", "tsa_form")
        self.policy, self.T, self.tsa, self.tsa_form = FixedThreshold(threshold), T, tsa, tsa_form

    def targets(self, probabilities: Tensor) -> Tensor:
        return sharpen(probabilities, self.T)

    def supervised_loss(self, output: Output, batch: Batch, step: Step, keep: Tensor | None = None) -> Tensor:
        if self.tsa is None:
            return super().supervised_loss(output, batch, step, keep)
        probabilities = output.logits.detach().softmax(1)
        x, chance = step.progress, 1 / probabilities.shape[1]
        released = {"linear": x, "exp": math.exp(5 * (x - 1)), "log": 1 - math.exp(-5 * x)}[self.tsa]
        ceiling = chance + released * (1 - chance)
        step.log("tsa_threshold", ceiling)
        tested = batch.labels if self.tsa_form == "paper" else probabilities.argmax(1)
        unlearnt = probabilities.gather(1, tested[:, None])[:, 0] <= ceiling
        scores = self.score(output, batch, unlearnt if keep is None else unlearnt * keep)
        share = 1 if self.tsa_form == "paper" else unlearnt.float().mean()
        return self.add_terms(share * self.reduce(scores, step), scores, step)
