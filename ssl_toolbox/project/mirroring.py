"""Whether training may mirror the images. It may not where a mirror swaps classes, such as b and d."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.deploy.image_files import ImageBatches
from ssl_toolbox.probe.cv_groups import classes_in_turn
from ssl_toolbox.project.labels import Labels
from ssl_toolbox.project.table import Table

logger = logging.getLogger(__name__)

_SAMPLE, _SAMPLE_PER_CLASS = 250, 5
_LEAST_UNCHANGED, _LEAST_RECALL = 0.8, 0.6


@torch.no_grad()
def may_mirror(
    logits_of: Callable[[Tensor], Tensor], reading: Preprocessing, paths: Sequence[str], labels: Labels, table: Table
) -> bool:
    """Only if the model keeps its answers in every class. One that confuses classes may be blind to left and right."""

    def multi_hot(targets: Tensor) -> Tensor:
        return (targets if labels.multi_label else F.one_hot(targets, len(labels.names))).bool()

    def answers(batch: Tensor) -> Tensor:
        return multi_hot(logits_of(batch) > 0 if labels.multi_label else logits_of(batch).argmax(1))

    rows = np.flatnonzero(table.scored & (table.labels >= 0) & (table.frozen_predictions >= 0))
    given, predicted = (labels.targets(codes[rows], table.texts) for codes in (table.labels, table.frozen_predictions))
    if harmless := len(rows) > 0 and _kept(multi_hot(given), multi_hot(predicted), _LEAST_RECALL):
        order = classes_in_turn(torch.from_numpy(table.labels[rows]), torch.arange(len(rows))).numpy()
        sample = [paths[row] for row in rows[order[: max(_SAMPLE, _SAMPLE_PER_CLASS * len(labels.names))]]]
        pairs = [(answers(batch), answers(batch.flip(3))) for _, batch in ImageBatches(sample, reading, "Mirroring")]
        plain, mirrored = map(torch.cat, zip(*pairs, strict=True))
        harmless = _kept(plain, mirrored, _LEAST_UNCHANGED)
    how = "mirrors images, as that leaves their classes alone" if harmless else "does not mirror images, to be safe"
    logger.info("Training %s (data.flip).", how)
    return harmless


def _kept(before: Tensor, after: Tensor, share: float) -> bool:
    return bool(((before & after).sum(0) >= share * before.sum(0)).all())
