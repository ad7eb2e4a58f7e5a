"""What a student learns from, and what is kept from it so that both models can be scored."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.probe.ood_detector import UNKNOWN
from ssl_toolbox.project.folder import TUNED
from ssl_toolbox.project.project import Project
from ssl_toolbox.project.table import Table

logger = logging.getLogger(__name__)

_ONE_LABEL_IN, _MOST_LABELS = 5, 1000
_ONE_UNLABELED_IN, _MOST_UNLABELED = 10, 300


@dataclass(frozen=True)
class DistillationSplit:
    """Images go by their paths, and classes by their names.

    Attributes:
        taught: the student's training images, each with its label, or "" if only the teacher speaks for it.
        scored: the images that accuracy is measured on, with their labels.
        taught_groups, scored_groups: for each of those, a number that its near-duplicates and its group share.
        scored_on: "test", "val", "untuned" if they were kept from the teacher's fine-tuning, or "labels" if they were
            taken from those that it learnt from.
        cross_validated: with "labels", what the teacher would have said of each without it, if that is known.
        unseen: images whose labels neither model had, and that the student never sees.
        calibrating: the labels and groups of the images that set the student's operating point, if it needs one.
    """

    taught: dict[str, str]
    taught_groups: torch.Tensor
    scored: dict[str, str]
    scored_groups: torch.Tensor
    scored_on: str
    cross_validated: list[str] | None
    unseen: list[str]
    calibrating: dict[str, tuple[str, int]]


def split_of(project: Project, teacher: Predictor, seed: int) -> DistillationSplit:
    """From the table of the round that saved the teacher."""
    labels, paths = project.prepare() if project.collection.evaluated else project.labels(), project.collection.paths
    saved = project.saved_table(labels)
    if changed := sorted(set(labels.names) ^ set(teacher.classes)):
        raise DataError(
            f"the classes have changed since {project.out} was fitted ({first_few(changed)}). Run fit again first."
        )
    if project.unsaved(labels)[1]:
        raise DataError(f"{project.out} has answers that the model has not learnt from. Run fit again first.")
    table = saved or project.solve().table
    is_trusted = table.scored & table.trusted
    is_usable = table.scored & (is_trusted | (table.unknown_scores <= UNKNOWN))
    cross_validated, scored_on = None, next((name for name in ("test", "val") if name in labels.evaluated), "")
    if scored_on:
        scored = {
            paths[row]: labels.evaluated[scored_on][row]
            for row in _new_to_teacher(project, labels.evaluated[scored_on])
        }
        scored_groups, unseen = np.arange(len(scored)), list(scored)
        rows = unseen_rows = np.zeros(0, int)
        if teacher.calibration.negative is not None:  # no threshold is chosen on the test set
            rows = kept_back(table.labels, table.cv_groups, is_trusted, is_usable, seed)[0]
    else:
        if table.validation.any():
            scored_on = "untuned"
            rows = np.flatnonzero(table.validation & (table.labels >= 0))
            unseen_rows = np.flatnonzero(table.validation)
        else:
            # Suspect labels too: they are those that the teacher disputes, so leaving them out would favour it.
            scored_on = "labels"
            rows, unseen_rows = kept_back(table.labels, table.cv_groups, is_trusted, is_usable, seed)
            # A tuned backbone has learnt the labels, so cross-validation says nothing of its model.
            if saved and teacher.config["data"].get("cache_features") and not (project.out / TUNED).exists():
                cross_validated = [table.text(code) for code in table.predictions[rows]]
        scored, unseen = {paths[row]: table.text(table.best[row]) for row in rows}, [paths[row] for row in unseen_rows]
        scored_groups = table.cv_groups[rows]

    is_kept_back = np.isin(table.cv_groups, table.cv_groups[np.concatenate([rows, unseen_rows])])
    calibrating = {paths[row]: (table.text(table.best[row]), table.cv_groups[row]) for row in rows}
    chosen = np.flatnonzero(is_usable & ~is_kept_back)
    taught = {paths[row]: table.text(table.best[row]) if is_trusted[row] else "" for row in chosen}
    counts = (
        len(taught),
        is_trusted[chosen].sum(),
        (table.sources == "suspect").sum(),
        (table.scored & ~is_usable).sum(),
    )
    logger.info(
        "The student learns from %s images, %s of them labelled. Left out: %s suspect labels, and %s unknown images.",
        *map("{:,}".format, counts),
    )
    groups = torch.from_numpy(table.ood_groups[chosen]), torch.from_numpy(scored_groups)
    return DistillationSplit(taught, groups[0], scored, groups[1], scored_on, cross_validated, unseen, calibrating)


def _new_to_teacher(project: Project, rows: Collection[int]) -> list[int]:
    """Of a test set that it may not have had, so that some of its training images are only now taken out."""
    files, learnt = project.collection.files, Table.read(project.out)
    key_at = dict(zip(learnt.paths, learnt.keys, strict=True)) if learnt else {}
    seen = {key_at.get(project.inventory.relative(path)) for path in project.collection.taken_out} - {None}
    if seen - {file.key for file in files[project.collection.count :]} or all(files[row].key in seen for row in rows):
        raise DataError(
            "data leakage: the teacher has learnt from the test images or their groups. Give it to fit as --test."
        )
    if seen or project.collection.leaks:
        logger.info("The test images that duplicate training images are left out of both scores.")
    return [row for row in rows if files[row].key not in seen]


def kept_back(
    labels: np.ndarray, groups: np.ndarray, is_trusted: np.ndarray, is_usable: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Labelled rows and unlabelled ones, in whole groups. Every class keeps most of its trusted labels."""
    rows_of = defaultdict(list)
    for row in np.flatnonzero(is_usable | (labels >= 0)):
        rows_of[groups[row]].append(row)
    one_in = max(_ONE_LABEL_IN, int(is_trusted.sum()) // _MOST_LABELS)
    room = Counter({label: count // one_in for label, count in Counter(labels[is_trusted]).items()})
    room[NO_LABEL] = min(_MOST_UNLABELED, int((is_usable & (labels == NO_LABEL)).sum()) // _ONE_UNLABELED_IN)
    candidates, scored, unseen = list(rows_of.values()), list[int](), list[int]()
    for number in torch.randperm(len(candidates), generator=generator_for(seed, "kept back")).tolist():
        labeled = [row for row in candidates[number] if labels[row] != NO_LABEL]
        if (wanted := Counter(labels[labeled or candidates[number]])) <= room:
            room -= wanted
            (scored if labeled else unseen).extend(labeled or candidates[number])
    return np.array(sorted(scored), int), np.array(sorted(unseen), int)
