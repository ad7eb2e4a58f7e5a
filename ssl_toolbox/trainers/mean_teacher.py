"""Mean teacher."""

import math
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.config.bounds import NonNegative, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.batch_statistics import frozen_statistics
from ssl_toolbox.trainers.parts.contract import Needs, Step


@TRAINERS.register_module()
class MeanTeacher(Trainer):
    """The model agrees with its own moving average on another view (Tarvainen and Valpola, 2017, arXiv 1703.01780).

    The teacher is the run's EMA, so `ema.decay` is a setting of this method. Both views come from the first
    unlabelled pipeline.

    Args:
        lambda_u: the weight of the squared difference of the softmaxes, which is averaged over samples and classes.
        ramp: the share of the run over which that weight rises.
        ramp_shape: "linear", or the paper's "gaussian", exp(−5(1 − x)²).
    """

    needs = Needs(unlabeled_views=(0, 0), ema=True)

    def __init__(
        self,
        lambda_u: NonNegative = 50.0,
        ramp: Probability = 0.4,
        ramp_shape: Literal["linear", "gaussian"] = "linear",
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if not ramp and ramp_shape != "linear":
            raise ConfigError("changes nothing without a ramp. Set 'ramp' above 0.", "ramp_shape")
        self.lambda_u, self.ramp, self.ramp_shape = lambda_u, ramp, ramp_shape

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        assert step.ema is not None
        target = _teacher_prediction(step.ema, data_u.views[0])
        step.observe(data_u, target.argmax(1))
        labeled, student = model.joint([data_x.views[0], data_u.views[1]], data_x.labels)
        loss_x = self.supervised_loss(labeled, data_x, step)
        loss_u = F.mse_loss(student.logits.softmax(1), target)
        x = step.ramp(self.ramp)
        weight = self.lambda_u * (x if self.ramp_shape == "linear" else math.exp(-5 * (1 - x) ** 2))
        return {"loss": loss_x + weight * loss_u, "loss_x": loss_x, "loss_u": loss_u}


def _teacher_prediction(teacher: Network, view: Tensor) -> Tensor:
    """In training mode, as in the paper: the EMA's running statistics are the student's, and do not fit its weights."""
    try:
        with frozen_statistics(teacher.train()):
            return teacher(view).logits.detach().softmax(1)
    finally:
        teacher.eval()
