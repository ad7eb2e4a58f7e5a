"""What a project's model carries beside its weights: its operating point, and what its training images were like."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.distributed.leading import on_every_rank
from ssl_toolbox.data.features.quality import quality_of
from ssl_toolbox.deploy.calibrating import short_keys
from ssl_toolbox.deploy.drift import MEASURED, chosen
from ssl_toolbox.probe.ood_detector import UNKNOWN
from ssl_toolbox.probe.operating_point import OperatingPoint, at_threshold, leads_of, operating_point
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project.solving import Result


def operating_point_of(result: Result, negative: str, recall: float) -> OperatingPoint:
    """On cross-validated scores. Suspect labels count too, since the hardest positives look like wrong labels."""
    solution, number = cast(Solution, result.solution), result.labels.names.index(negative)
    rows = solution.rows
    if solution is not result.frozen:  # its tuned backbone has learnt the others
        rows = rows[torch.from_numpy(result.table.validation[result.rows])[rows]]
    leads = torch.cat([leads_of(*_as_if_new(result, part), number) for part in rows.split(CHUNK_ROWS)])
    is_negative = torch.from_numpy(result.table.consensus[result.rows])[rows] == number
    point = operating_point(leads, is_negative, solution.cv_groups[rows], negative, recall)
    is_decisive = ~is_negative & (leads > 0) & torch.from_numpy(result.table.flagged[result.rows])[rows]
    return point._replace(suspects=int(is_decisive.sum()) * (point.threshold > 0))


def labels_at(point: OperatingPoint, result: Result, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The class of some unlabelled samples, and its probability."""
    logits, unknown = _as_if_new(result, positions)
    best = at_threshold(logits, unknown, result.labels.names.index(point.negative), point.threshold).argmax(1)
    return best, (logits + cast(Solution, result.solution).model.offsets).softmax(1).gather(1, best[:, None])[:, 0]


def training_set_of(result: Result, point: OperatingPoint | None) -> dict[str, Any]:
    """For `Calibration`. The counts are of a sample, which is answered as new images would be."""
    collection, sample = result.collection, result.feature_index.order[:CHUNK_ROWS]
    logits, unknown = _as_if_new(result, sample)
    if point:
        logits = at_threshold(logits, unknown, result.labels.names.index(point.negative), point.threshold)
    files = [collection.files[row] for row in result.rows[np.sort(sample[: 3 * MEASURED].numpy())]]
    return {
        "count": len(sample),
        "classes": chosen(logits, collection.multi_label).sum(0),
        "unknown": int((unknown > UNKNOWN).sum()),
        "center": 0.0,  # a probe's features are centred already
        "quality": on_every_rank(quality_of, files, collection.pixel_range) if collection.has_images else None,
        "keys": short_keys(collection.files[row].key for row in result.rows),
        "answered": short_keys(collection.files[row].key for row in result.labels.answered),
        "former_names": result.labels.former_names,
    }


def _as_if_new(result: Result, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The logits and the unknown scores of samples, without what the model has learnt from their own groups."""
    solution, features = cast(Solution, result.solution), result.features[positions].float()
    logits, is_labeled = solution.model.logits(features), solution.is_labeled[positions]
    if is_labeled.any():
        logits[is_labeled] = solution.cross_validated_logits(positions[is_labeled])
    own_group = solution.ood_groups[positions, None] == solution.ood_groups[solution.ood_detector.rows]
    return logits / result.temperature, solution.ood_detector(features, own_group)
