"""Whether training may mirror or turn the images. It may not where that swaps classes, such as b and d, or 6 and 9."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.deploy.image_files import ImageBatches
from ssl_toolbox.probe.cv_groups import classes_in_turn, cluster_weights
from ssl_toolbox.project.labels import Labels
from ssl_toolbox.project.table import Table

logger = logging.getLogger(__name__)

_SAMPLE, _SAMPLE_PER_CLASS, _SURE = 100, 5, 0.9
_LEAST_UNCHANGED, _LEAST_RECALL, _PRESUMED_RIGHT = 0.7, 0.6, 4  # a few labels cannot show that a class is confused
_CHANGES: dict[str, Callable[[Tensor], Tensor]] = {
    "mirror": lambda batch: batch.flip(3),
    "turn": lambda batch: torch.stack([image.rot90(1 + n % 3, (1, 2)) for n, image in enumerate(batch)]),
}


@torch.no_grad()
def harmless(
    changes: Sequence[str],
    logits_of: Callable[[Tensor], Tensor],
    reading: Preprocessing,
    paths: Sequence[str],
    labels: Labels,
    table: Table,
) -> dict[str, bool]:
    """Of "mirror" and "turn", those under which the model keeps its answers in every class.

    A model that confuses classes may be blind to the very difference, so then neither is harmless.
    """

    def multi_hot(targets: Tensor) -> Tensor:
        return (targets if labels.multi_label else F.one_hot(targets, len(labels.names))).bool()

    def answers(batch: Tensor) -> Tensor:
        return multi_hot(logits_of(batch) > 0 if labels.multi_label else logits_of(batch).argmax(1))

    rows, found = np.flatnonzero(table.scored & (table.labels >= 0) & (table.frozen_predictions >= 0)), {}
    given, predicted = (labels.targets(codes[rows], table.texts) for codes in (table.labels, table.frozen_predictions))
    weights = cluster_weights(torch.from_numpy(table.cv_groups[rows]))[:, None]  # a group fails or passes as one
    if len(rows) and _kept(multi_hot(given) * weights, multi_hot(predicted), _LEAST_RECALL, _PRESUMED_RIGHT):
        is_sure = (table.labels == NO_LABEL) & (table.best >= 0) & (table.confidence >= _SURE)
        rows = np.flatnonzero(table.scored & (is_sure | (table.labels >= 0)))
        order = classes_in_turn(torch.from_numpy(table.best[rows]), torch.arange(len(rows))).numpy()
        sample = [paths[row] for row in rows[order[: max(_SAMPLE, _SAMPLE_PER_CLASS * len(labels.names))]]]
        batches = ImageBatches(sample, reading, "Trying symmetries")
        outcomes = [[answers(batch), *(answers(_CHANGES[name](batch)) for name in changes)] for _, batch in batches]
        plain, *changed = map(torch.cat, zip(*outcomes, strict=True))
        found = {name: _kept(plain, after, _LEAST_UNCHANGED) for name, after in zip(changes, changed, strict=True)}
    for name in changes:
        how = (
            f"{name}s images, as that leaves their classes alone"
            if found.get(name)
            else f"does not {name} images, to be safe"
        )
        logger.info("Training %s (data.flip).", how)
    return {name: found.get(name, False) for name in changes}


def _kept(before: Tensor, after: Tensor, share: float, presumed: int = 0) -> bool:
    return bool(((before * after).sum(0) + presumed >= share * (before.sum(0) + presumed)).all())
