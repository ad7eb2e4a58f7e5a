"""Average precision and F1, for multi-label data."""

import logging

from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.registry import EVALUATORS
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.evaluation.base import Evaluator, check_labeled
from ssl_toolbox.losses.binary import BinaryCrossEntropy

logger = logging.getLogger(__name__)


@EVALUATORS.register_module()
class MultiLabel(Evaluator):
    """For multi-label data: mean average precision, and micro and macro F1 at 0.5, in percent, and the loss.

    The means over labels leave out those that no evaluated image has.
    """

    multi_label = True

    def __init__(self, main_metric: str = "mAP") -> None:
        if main_metric not in ("mAP", "micro_f1", "macro_f1", "loss"):
            raise ValueError(f"main_metric is '{main_metric}'. Choose mAP, micro_f1, macro_f1 or loss.")
        self.main_metric, self.higher_is_better = main_metric, main_metric != "loss"

    def check(self, samples: Samples) -> None:
        check_labeled(samples)
        occurs = samples.labels.any(0)
        if not occurs.any():
            raise DataError("no image that is for evaluation has any label, so there is no precision. Add some.")
        if not occurs.all():
            problem = "%d of the %d labels are on no image of an evaluated set, so its mAP and macro F1 leave them out."
            logger.warning(problem, (~occurs).sum(), len(occurs))

    def collect(self, output: Output, batch: Batch) -> dict[str, Tensor]:
        return {"logits": output.logits, "loss": BinaryCrossEntropy()(output.logits, batch.labels)}

    def compute(self, rows: dict[str, Tensor], samples: Samples) -> dict[str, float]:
        from sklearn.metrics import average_precision_score

        logits, given = rows["logits"].nan_to_num(), samples.labels.bool()  # a diverged run shows in the loss
        occurring = given.any(0).nonzero()[:, 0].tolist()
        precisions = [average_precision_score(given[:, label], logits[:, label].double()) for label in occurring]
        predicted = logits > 0
        hits, sizes = (predicted & given).sum(0).double(), predicted.sum(0) + given.sum(0)
        return {
            "mAP": 100 * float(sum(precisions)) / len(precisions),
            "micro_f1": 100 * float(2 * hits.sum() / sizes.sum()),
            "macro_f1": 100 * float((2 * hits / sizes)[occurring].mean()),
            "loss": float(rows["loss"].double().mean()),
        }
