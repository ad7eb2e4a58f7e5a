"""Online importance sampling."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Scores
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative, Probability
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.batch_statistics import frozen_statistics
from ssl_toolbox.trainers.parts.contract import Needs, Step


@TRAINERS.register_module()
class ImportanceSampling(Trainer):
    """Draws each batch from a larger pool by gradient norm (Katharopoulos & Fleuret, 2018, arXiv 1803.00942).

    τ estimates what the drawing is worth: it is 1 when all norms are equal, and grows as they spread. The logged
    `sampling` is the share of steps that drew by norm. Wrong labels have large norms, so they attract draws. Weights
    keep the supervised loss unbiased, but `terms` see the drawn samples unweighted.

    Args:
        threshold: while τ is at most this, steps are ordinary ones and no pool is scored.
        momentum: of the running τ.
        uniform_share: this share of the chances is spread evenly. It bounds the weights, and keeps a drawn batch
            varied enough for batch normalisation. The paper has 0.
    """

    needs = Needs(batch_factor=2)
    tau: Tensor

    def __init__(
        self, threshold: NonNegative = 1.2, momentum: BelowOne = 0.9, uniform_share: Probability = 0.5, **common: Any
    ) -> None:
        super().__init__(**common)
        self.threshold, self.momentum, self.uniform_share = threshold, momentum, uniform_share
        self.register_buffer("tau", torch.zeros(()))

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        size = len(data_x) // self.needs.batch_factor
        sampling = self.tau > self.threshold
        if sampling:
            scored = self.score_pool(data_x, model)
            step.feedback(scored)
            chances = (1 - self.uniform_share) * _chances(scored.gradient_norms) + self.uniform_share / len(data_x)
            drawn = torch.multinomial(chances, size, replacement=True, generator=step.generator)
            batch, weights = data_x[drawn], 1 / (len(data_x) * chances[drawn])
            scores = self.score(model(batch.views[0], batch.labels), batch)
            # `reduce` divides by the sum of the weights, which would bias the estimate. Their mean undoes that.
            mean_weight = (weights if self.reweight is None else step.gather(weights)).mean()
            loss = self.reduce(replace(scores, keep=weights), step) * mean_weight
        else:
            batch = data_x[:size]
            scored = scores = self.score(model(batch.views[0], batch.labels), batch)
            loss = self.reduce(scores, step)
        everyone = _chances(step.gather(scored.gradient_norms))
        self.tau.lerp_((len(everyone) * everyone.square().sum()).sqrt(), 1 - self.momentum)
        return {"loss": self.add_terms(loss, scores, step), "tau": self.tau.clone(), "sampling": sampling.float()}

    def score_pool(self, pool: Batch, model: Network) -> Scores:
        """Scores with a graph through the head alone, which is all that their gradient norms need."""
        with frozen_statistics(model):
            with torch.no_grad():
                features = model(pool.views[0]).features.detach()
            return self.score(model.answer(features, pool.labels), pool)


def _chances(norms: Tensor) -> Tensor:
    """Probabilities in proportion to the finite norms, or even ones if those are all zero."""
    norms = norms.nan_to_num(0, posinf=0)
    norms = norms.where(norms.sum() > 0, 1)
    return norms / norms.sum()
