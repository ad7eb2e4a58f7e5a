"""Saving the tuned model or the frozen one, and saying of their difference only what the labels can show."""

import json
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
from ssl_toolbox.core.checkpoint import METRICS
from ssl_toolbox.core.errors import ConfigError, TrainingError
from ssl_toolbox.core.files import remove
from ssl_toolbox.data.splits import validation_mask
from ssl_toolbox.models.stored import stored_network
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
_LEAST_ERROR = 0.06  # a model of so few labels may be surer than that, but not rightly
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
    solution, saved = cast(Solution, frozen.solution), Table.read(stage.parent)

    def fall_back(**findings: Any) -> tuple[Result, SavedModel]:
        remove(stage / TUNED)
        return frozen, replace(save_frozen(recipe, frozen, settings, stage), **findings)

    repeated = _last_verdict(frozen.table, saved, settings, stage.parent)
    if repeated and not repeated.kept:
        return fall_back(tuning=repeated)
    settled = repeated.last_round if repeated else _settled(frozen, saved)
    scored, sample = validation_labels(solution, recipe["seed"]), _unlabeled_sample(solution)
    if settings.negative and len(scored) < _SCANT_LABELS:
        return fall_back(
            notices=["The frozen model is saved: there are too few labels to set a tuned one's threshold."]
        )
    if len(scored) < _SCANT_LABELS and len(sample) >= _ENOUGH_UNLABELED:
        scored = scored[:0]
    if settled and settled.high < 0 and not len(scored):
        return fall_back(tuning=Tuning(0, None, settled, kept=False, last_round=settled))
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
        return fall_back(notices=[f"The frozen model is saved, since fine-tuning {error}"])

    result = with_backbone(frozen, stage / TUNED / TUNED_BACKBONE)
    tuned, coverage = cast(Solution, result.solution), []
    has_won = settled and settled.low > 0
    if not len(scored) and not has_won and _surely_worse(run, result, solution, compared):
        return fall_back(tuning=Tuning(0, None, Interval(0, 0, 0), kept=False, last_round=settled))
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
            estimate = _widened(solution, differ.high) if len(compared) else None
            tuning = Tuning(0, None, Interval(0, -differ.high, differ.high), True, differ, settled)
    if not tuning.kept:
        return fall_back(tuning=tuning)
    result.table.validation[withheld] = len(scored) > 0
    backbones = [*frozen.collection.backbone_names, os.path.realpath(stage.parent / TUNED / TUNED_BACKBONE)]
    model = {key: value for key, value in recipe["model"].items() if key not in ("depths", "blocks")}
    train = recipe["train"] | {
        "trainer": recipe["train"]["trainer"] | {"layer_weights": list(tuned.mean_layer_weights)}
    }
    final = save_frozen(recipe | {"model": model | {"backbone": backbones}, "train": train}, result, settings, stage)
    metrics = final.metrics | {"losses": run["losses"]}
    return result, replace(
        final, metrics=metrics, estimate=estimate, coverage=coverage, tuning=tuning, tuned=run["config"]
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
    """Whole groups, first those without a label. On images that it has learnt from, the tuned model would agree."""
    order, groups = solution.feature_index.order, solution.cv_groups
    rows = order[solution.in_distribution[order]]
    rows = rows[torch.isin(groups[rows], groups[solution.rows]).int().argsort(stable=True)]
    room, sizes = min(len(rows) // _ONE_UNLABELED_IN, _MOST_UNLABELED), groups.bincount()
    queue = torch.tensor(list(dict.fromkeys(groups[rows].tolist())), dtype=torch.long)
    queue = queue[sizes[queue] <= max(room // 10, 2 * int(sizes[sizes > 0].median()))]
    return rows[torch.isin(groups[rows], queue[sizes[queue].cumsum(0) <= room])]


def _surely_worse(run: dict[str, Any], result: Result, frozen: Solution, rows: Tensor) -> bool:
    """Whether the tuned network alone departs from the frozen model twice as often as that expects to be wrong."""
    if not len(rows):
        return False
    with torch.no_grad():
        logits = stored_network(run)(result.features[rows].split(result.collection.widths, 1)[-2].float()).logits
    answers = (logits > 0) if frozen.multi_label else logits.argmax(1)
    differs = (answers != frozen.predictions[rows]).view(len(rows), -1).any(1)
    expected = (1 - frozen.confidence[frozen.in_distribution]).mean().clamp_min(_LEAST_ERROR)
    return bool(differs.float().mean() > 2 * expected)


def _disagreement(frozen: Solution, tuned: Solution, rows: Tensor) -> Interval:
    """The percentage of images that the two answer differently. Their accuracies cannot differ by more."""
    if not len(rows):
        return Interval(100, 0, 100)
    differs = (frozen.predictions != tuned.predictions)[rows].view(len(rows), -1).any(1)
    return Interval(*(100 * share for share in mean_recall(differs, 0 * rows, frozen.cv_groups[rows])))


def _widened(frozen: Solution, points: float) -> Estimate | None:
    """What its estimate implies for a model that differs on so many percent. They may all be of the rarest class."""
    if not (estimate := frozen.estimate):
        return None
    sizes = frozen.kinds.unique(return_counts=True)[1].float()

    def wider(own: Interval, by: float) -> Interval:
        return Interval(own.value, max(0.0, own.low - by), min(100.0, own.high + by))

    balanced = wider(estimate.balanced_accuracy, points * float(sizes.mean() / sizes.min()))
    accuracy, agreement = wider(estimate.accuracy, points), wider(estimate.agreement, points)
    return replace(estimate, accuracy=accuracy, balanced_accuracy=balanced, agreement=agreement)


def _last_verdict(table: Table, saved: Table | None, settings: ProjectSettings, out: Path) -> Tuning | None:
    """That of the round before, if it had the same settings, images and labels."""
    if not saved or ProjectSettings.read(out) != settings or not (out / METRICS).exists():
        return None
    if (saved.keys, saved.texts) != (table.keys, table.texts) or not np.array_equal(saved.labels, table.labels):
        return None
    stored = json.loads((out / METRICS).read_bytes()).get("tuning") or {}
    arguments: dict[str, Any] = {
        name: Interval(**each) if isinstance(each, dict) else each for name, each in stored.items()
    }
    return Tuning(**arguments) if stored else None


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
