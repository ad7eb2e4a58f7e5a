"""Plain supervised training."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.config.bounds import Spec
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.data.samplers.base import NEGATIVES
from ssl_toolbox.models.heads.partial import PartialFC
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.contract import Needs, Step


@TRAINERS.register_module()
class Classifier(Trainer):
    """Learns from the labelled samples alone: the baseline for every other trainer."""

    needs = Needs(multi_label=True, all_logits=False)

    def __init__(self, loss_x: Spec | None = None, **common: Any) -> None:
        if isinstance(loss_x, Mapping) and (loss_x.get("type"), loss_x.get("reduction")) == ("cross_entropy", "sum"):
            loss_x = {**loss_x, "reduction": "batch_sum"}  # SemiCLS's Classifier obeys it, unlike its FixMatch
        super().__init__(loss_x, **common)

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        if NEGATIVES in data_x.extras and isinstance(head := model.find_head(), PartialFC):
            head.include(data_x.extras[NEGATIVES])
        return {"loss": self.supervised_loss(model(data_x.views[0], data_x.labels), data_x, step)}
