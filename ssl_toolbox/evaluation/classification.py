"""Accuracy."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.registry import EVALUATORS
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.evaluation.base import Evaluator, check_labeled


@EVALUATORS.register_module()
class Classification(Evaluator):
    """Top-1, top-5 and balanced accuracy in percent, and the cross-entropy."""

    def __init__(self, main_metric: str = "top1") -> None:
        if main_metric not in ("top1", "top5", "balanced_accuracy", "loss"):
            raise ValueError(f"main_metric is '{main_metric}'. Choose top1, top5, balanced_accuracy or loss.")
        self.main_metric, self.higher_is_better = main_metric, main_metric != "loss"

    def check(self, samples: Samples) -> None:
        check_labeled(samples)

    def collect(self, output: Output, batch: Batch) -> dict[str, Tensor]:
        logits, labels = output.logits, batch.labels
        likeliest = logits.topk(min(5, logits.shape[1])).indices
        return {
            "top1": logits.argmax(1) == labels,
            "top5": (likeliest == labels[:, None]).any(1),
            "loss": F.cross_entropy(logits, labels, reduction="none"),
        }

    def compute(self, rows: dict[str, Tensor], samples: Samples) -> dict[str, float]:
        sizes, hits = torch.bincount(samples.labels), torch.bincount(samples.labels, rows["top1"].double())
        return {
            "top1": 100 * int(rows["top1"].sum()) / len(samples),
            "top5": 100 * int(rows["top5"].sum()) / len(samples),
            "balanced_accuracy": 100 * float((hits / sizes)[sizes > 0].mean()),
            "loss": float(rows["loss"].double().mean()),
        }
