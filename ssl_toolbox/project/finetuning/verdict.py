"""Saving the tuned model or the frozen one, and saying of their difference only what the labels can show."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import ConfigError, TrainingError
from ssl_toolbox.core.files import remove
from ssl_toolbox.data.splits import validation_mask
from ssl_toolbox.probe.estimate import Estimate, Interval
from ssl_toolbox.probe.intervals import mean_recall, paired_gain
from ssl_toolbox.probe.numerics import plain_torch
from ssl_toolbox.probe.paired_comparison import PairedComparison
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project.findings import Tuning
from ssl_toolbox.project.finetuning.training import tuned_backbone
from ssl_toolbox.project.folder import TUNED, TUNED_BACKBONE
from ssl_toolbox.project.frozen import SavedModel, save_frozen
from ssl_toolbox.project.settings import ProjectSettings
from ssl_toolbox.project.solving import Result
from ssl_toolbox.project.table import Table

logger = logging.getLogger(__name__)

_ONE_LABEL_IN, _FEWEST_LABELS, _MOST_LABELS = 5, 10, 2000
_ONE_UNLABELED_IN, _MOST_UNLABELED = 10, 300
_SCANT_LABELS, _ENOUGH_UNLABELED = 20, 30  # then the bound from disagreement says more than validation does


def save_finetuned(
    frozen: Result,
    recipe: dict[str, Any],
    settings: ProjectSettings,
    with_backbone: Callable[[Result, Path], Result],
    stage: Path,
    started: float,
) -> tuple[Result, SavedModel]:
    """The classifier on the frozen and the tuned features together. Or `frozen`, if tuning loses or diverges."""
    solution, settled = cast(Solution, frozen.solution), _settled(frozen, Table.read(stage.parent))
    scored, sample = validation_labels(solution, recipe["seed"]), _unlabeled_sample(solution)
    if len(scored) < _SCANT_LABELS and len(sample) >= _ENOUGH_UNLABELED:
        scored = scored[:0]
    if settled and settled.high < 0 and not len(scored):
        tuning = Tuning(0, None, settled, kept=False, last_round=settled)
        return frozen, replace(save_frozen(recipe, frozen, stage), tuning=tuning)
    compared = scored if len(scored) else sample
    withheld = frozen.rows[torch.isin(solution.cv_groups, solution.cv_groups[compared]).numpy()]
    kind = "labels" if len(scored) else "unlabelled images"
    logger.info(
        "Fine-tuning comes next. %s %s are kept from it, to compare the two models.", f"{len(compared):,}", kind
    )
    try:
        with plain_torch():
            teacher = solution.without(frozen.features, scored) if len(scored) else solution
        run = tuned_backbone(frozen, teacher, withheld, settings, stage, started)
    except TrainingError as error:
        notice = f"The frozen model is saved, since fine-tuning {error}"
        return frozen, replace(save_frozen(recipe, frozen, stage), notices=[notice])

    result = with_backbone(frozen, stage / TUNED / TUNED_BACKBONE)
    tuned, coverage = cast(Solution, result.solution), []
    with plain_torch():
        if len(scored):
            paired = PairedComparison(solution, scored, tuned.cross_validated_logits(scored))
            usual = tuned.model.logits(result.features[tuned.in_distribution].float())
            result.temper(paired.temperature)
            estimate: Estimate | None = paired.estimate(usual)
            coverage, accuracy = paired.coverage(usual), paired.estimate(usual[:0]).accuracy
            kept = paired.gain.value + paired.gain.high >= 0  # unless it loses by a standard error
            tuning = Tuning(len(scored), accuracy, paired.gain, kept, last_round=settled)
        else:
            differ = _disagreement(solution, tuned, compared)
            estimate = _widened(solution.estimate, differ.high) if solution.estimate and len(compared) else None
            tuning = Tuning(0, None, Interval(0, -differ.high, differ.high), True, differ, settled)
    if not tuning.kept:
        remove(stage / TUNED)
        return frozen, replace(save_frozen(recipe, frozen, stage), tuning=tuning)
    result.table.validation[withheld] = len(scored) > 0
    backbones = [*frozen.collection.backbone_names, os.path.realpath(stage.parent / TUNED / TUNED_BACKBONE)]
    model = {key: value for key, value in recipe["model"].items() if key not in ("depths", "blocks")}
    saved = save_frozen(recipe | {"model": model | {"backbone": backbones}}, result, stage)
    metrics = saved.metrics | {"losses": run["losses"]}
    return result, replace(
        saved, metrics=metrics, estimate=estimate, coverage=coverage, tuning=tuning, tuned=run["config"]
    )


def validation_labels(solution: Solution, seed: int) -> Tensor:
    """The rows of a fifth of the labels, in the classes' proportions and in whole groups. Every class keeps one."""
    rows = solution.is_labeled.nonzero()[:, 0]
    count = min(len(rows) // _ONE_LABEL_IN, _MOST_LABELS)
    if count < _FEWEST_LABELS or solution.estimate is None:
        return rows[:0]
    sizes = solution.cv_groups[rows].bincount()[solution.cv_groups[rows]]
    rows = rows[sizes <= max(count // 10, 2 * int(sizes.median()))]  # one long chain would be most of the evidence
    try:
        kept = rows[validation_mask(solution.labels[rows], solution.num_classes, count, seed, solution.cv_groups[rows])]
    except ConfigError:  # too much would have to go for every class to keep a label
        return rows[:0]
    return kept if len(kept) >= _FEWEST_LABELS and len(solution.labels[kept].unique(dim=0)) > 1 else rows[:0]


def _unlabeled_sample(solution: Solution) -> Tensor:
    """Whole groups without a label. On images that it has learnt from, the tuned model would agree too well."""
    order, groups = solution.feature_index.order, solution.cv_groups
    rows = order[(solution.in_distribution & ~torch.isin(groups, groups[solution.rows]))[order]]
    first = torch.tensor(list(dict.fromkeys(groups[rows].tolist())), dtype=torch.long)
    fits = groups.bincount()[first].cumsum(0) <= min(len(rows) // _ONE_UNLABELED_IN, _MOST_UNLABELED)
    return rows[torch.isin(groups[rows], first[fits])]


def _disagreement(frozen: Solution, tuned: Solution, rows: Tensor) -> Interval:
    """The percentage of images that the two answer differently. Their accuracies cannot differ by more."""
    if not len(rows):
        return Interval(100, 0, 100)
    differs = (frozen.predictions != tuned.predictions)[rows].view(len(rows), -1).any(1)
    return Interval(*(100 * share for share in mean_recall(differs, 0 * rows, frozen.cv_groups[rows])))


def _widened(frozen: Estimate, points: float) -> Estimate:
    """What the frozen model's estimate implies for one that is within so many points of it."""
    bounds = {
        name: Interval(own.value, max(0.0, own.low - points), min(100.0, own.high + points))
        for name in ("accuracy", "balanced_accuracy", "agreement")
        for own in [getattr(frozen, name)]
    }
    return replace(frozen, **cast(dict[str, Any], bounds))


def _settled(result: Result, saved: Table | None) -> Interval | None:
    """The last tuned model's gain over its frozen one, from the answers for a random few of their disagreements."""
    if saved is None:
        return None
    earlier, labels = saved.aligned(result.table, result.labels), result.table.labels
    rows = np.array([row for row in earlier.to_settle() if labels[row] >= 0], int)
    if not len(rows):
        return None
    share = 100 * earlier.disagreements.sum() / (earlier.scored & (earlier.labels == NO_LABEL) & ~earlier.unknown).sum()
    hits = (torch.from_numpy(each[rows] == labels[rows]) for each in (earlier.predictions, earlier.frozen_predictions))
    gain = paired_gain(next(hits), next(hits), torch.zeros(len(rows)), torch.from_numpy(result.table.cv_groups[rows]))
    return Interval(*(float(share * bound) for bound in gain))
