"""The triplet term."""

from torch import Tensor

from ssl_toolbox.core.batch import Scores
from ssl_toolbox.core.config.bounds import NonNegative, Positive
from ssl_toolbox.core.registry import TERMS
from ssl_toolbox.losses.triplet import triplet_loss
from ssl_toolbox.trainers.base import Term
from ssl_toolbox.trainers.parts.contract import Needs, Step


@TERMS.register_module("triplet")
class Triplet(Term):
    """Moves each embedding nearer to its own class than to the others in its batch (Ristani and Tomasi, 2018).

    Args:
        weight: the factor on this term. For a share w of the total, that is w / (1 − w).
        scale: the factor on distances between unit-length embeddings.
        pos_weight: how strongly the farthest images of the same class count; 0 takes their plain mean.
        neg_weight: the same for the nearest images of other classes.
    """

    name = "triplet"
    needs = Needs(all_logits=False)

    def __init__(
        self,
        weight: NonNegative = 1.0,
        scale: Positive = 64.0,
        pos_weight: NonNegative = 1.0,
        neg_weight: NonNegative = 1.0,
    ) -> None:
        super().__init__()
        self.weight, self.scale, self.pos_weight, self.neg_weight = weight, scale, pos_weight, neg_weight

    def forward(self, scores: Scores, step: Step) -> Tensor:
        features, labels = scores.output.features, scores.batch.labels
        return triplet_loss(features, labels, scores.keep, self.scale, self.pos_weight, self.neg_weight)
