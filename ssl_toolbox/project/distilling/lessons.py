"""What a student learns from, and what is kept from it so that both models can be scored."""

import logging
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.data.tables.corrections import read_corrections
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.probe.ood import UNKNOWN
from ssl_toolbox.project.abstaining import independent_groups
from ssl_toolbox.project.advice import Advice
from ssl_toolbox.project.folder import ANSWERS, HELD_OUT, correction_files, filled_in, has_answers
from ssl_toolbox.project.label_texts import as_texts
from ssl_toolbox.project.outcome import leaks_in
from ssl_toolbox.project.plan import Plan
from ssl_toolbox.project.rounds import Fitter

logger = logging.getLogger(__name__)

_ONE_LABEL_IN, _MOST_LABELS = 5, 1000
_ONE_UNLABELED_IN, _MOST_UNLABELED = 10, 300


@dataclass(frozen=True)
class Lessons:
    """Images go by their paths, and classes by their names.

    Attributes:
        taught: the student's training images, each with its label, or "" if only the teacher speaks for it.
        cv_groups: for each of those, a number that its near-duplicates and its group share.
        scored: the images that accuracy is measured on, with their labels.
        scored_groups: the same numbers for those.
        split: where they come from: "test", "val", "untuned" if they were kept from the teacher's fine-tuning, or
            "labels" if they were taken from those that it learnt from.
        predictions: with "labels", what the teacher would have said of each without it; None if that cannot be known.
        unseen: images whose labels neither model had, and that the student never sees.
    """

    taught: dict[str, str]
    cv_groups: Tensor
    scored: dict[str, str]
    scored_groups: Tensor
    split: str
    guesses: list[str] | None
    unseen: list[str]


def teachable_plan(run: Path) -> Plan:
    plan = Plan.read(run)
    if plan.section["type"] == "Features":
        raise DataError(f"{run} was fitted to feature vectors, and a student learns from images. Run fit on those.")
    if answered := [*filled_in(run), *filter(has_answers, [run / ANSWERS])]:
        raise DataError(
            f"{answered[0]} has answers that the model has not learnt from, so it would teach against them. "
            "Run fit with them as --corrections first."
        )
    return plan


def lessons_of(run: Path, plan: Plan, teacher: Predictor, test: str | Path | None, seed: int) -> Lessons:
    """Under the answers that the run has been given."""
    if test is not None:
        plan = replace(plan, section=plan.section | {"test": str(Path(test).expanduser().absolute())})
    advice = Fitter(run, plan).adviser(correction_files([], run, plan.section)).advise()
    if changed := sorted(set(advice.names) ^ set(teacher.classes)):
        raise DataError(
            f"the classes have changed since the model in {run} was fitted ({first_few(changed)}). Run fit again first."
        )
    if advice.solution is None:
        raise DataError(f"the data of {run} has labels in fewer than two classes. Label more images.")

    found, cv_groups = advice.found, advice.solution.cv_groups
    rows = advice.label_rows(advice.predictions((advice.labels == NO_LABEL).nonzero()[:, 0].tolist()))[: len(cv_groups)]
    is_trusted = torch.tensor([row.source in ("given", "corrected") for row in rows])
    is_ood = ~is_trusted & (advice.unknown_scores > UNKNOWN)
    split: str = next((name for name in ("test", "val") if name in found.data.splits), "")
    if split:
        scored, guesses = _labels_by_path(found.data.splits[split], found.data.classes), None
        scored_groups, unseen_paths = torch.arange(len(scored)), list(scored)
        is_kept_back = torch.tensor([row.path in scored for row in rows])
        if leaks := [copy for copy, original in leaks_in(advice, split) if copy != original]:
            logger.warning(
                "Data leakage: %d %s images nearly duplicate training images, so both accuracies are too high.",
                len(leaks),
                split,
            )
    else:
        if (run / HELD_OUT).exists():
            split, guesses = "untuned", None
            scoring, unseen = _kept_from_finetuning(run / HELD_OUT, advice)
        else:
            # Suspect labels too: they are those that the teacher disputes, so leaving them out would favour it.
            scoring, unseen = _kept_back(advice.labels, cv_groups, is_trusted, ~is_ood, seed)
            split, guesses = "labels", _leave_one_out_guesses(advice, teacher, scoring)
        scored = {rows[row].path: rows[row].label for row in scoring.tolist()}
        scored_groups, unseen_paths = cv_groups[scoring], [rows[row].path for row in unseen.tolist()]
        is_kept_back = torch.isin(cv_groups, cv_groups[torch.cat([scoring, unseen])])

    chosen = (~is_ood & ~is_kept_back).nonzero()[:, 0]
    taught = {rows[row].path: rows[row].label if is_trusted[row] else "" for row in chosen.tolist()}
    if not any(taught.values()):
        raise DataError(f"every labelled image of {run} is in the {split} set. Give --test other images.")
    logger.info(
        "The student learns from %s images, %s of them labelled. Left out: %s suspect labels, and %s images unlike "
        "any class.",
        f"{len(taught):,}",
        f"{sum(map(bool, taught.values())):,}",
        f"{sum(row.source == 'suspect' for row in rows):,}",
        f"{int(is_ood.sum()):,}",
    )
    return Lessons(
        taught, independent_groups(advice.solution)[chosen], scored, scored_groups, split, guesses, unseen_paths
    )


def _labels_by_path(samples: Samples, classes: list[str]) -> dict[str, str]:
    texts = list(classes)
    labels = as_texts(samples.labels, classes, texts) if samples.multi_label else samples.labels
    return {samples.name(position): texts[label] for position, label in enumerate(labels.tolist())}


def _kept_from_finetuning(table: Path, advice: Advice) -> tuple[Tensor, Tensor]:
    """Its labelled rows, and all its rows."""
    listed = set(map(os.path.realpath, read_corrections(table, advice.found.names)))
    rows = torch.tensor([os.path.realpath(name) in listed for name in advice.found.names]).nonzero()[:, 0]
    return rows[advice.labels[rows] != NO_LABEL], rows


def _kept_back(
    labels: Tensor, cv_groups: Tensor, is_trusted: Tensor, is_in_distribution: Tensor, seed: int
) -> tuple[Tensor, Tensor]:
    """Labelled rows and unlabelled ones, in whole groups. Every class keeps most of its trusted labels."""
    rows_of = defaultdict(list)
    for row in (is_in_distribution | (labels != NO_LABEL)).nonzero()[:, 0].tolist():
        rows_of[int(cv_groups[row])].append(row)
    one_in = max(_ONE_LABEL_IN, int(is_trusted.sum()) // _MOST_LABELS)
    room = Counter({label: count // one_in for label, count in Counter(labels[is_trusted].tolist()).items()})
    room[NO_LABEL] = min(_MOST_UNLABELED, int((is_in_distribution & (labels == NO_LABEL)).sum()) // _ONE_UNLABELED_IN)
    candidates, listed = list(rows_of.values()), labels.tolist()
    scoring, unseen = list[int](), list[int]()
    for number in torch.randperm(len(candidates), generator=generator_for(seed, "kept back")).tolist():
        rows = candidates[number]
        labeled = [row for row in rows if listed[row] != NO_LABEL]
        if (wanted := Counter(listed[row] for row in labeled or rows)) <= room:
            room -= wanted
            (scoring if labeled else unseen).extend(labeled or rows)
    return torch.tensor(sorted(scoring), dtype=torch.long), torch.tensor(sorted(unseen), dtype=torch.long)


def _leave_one_out_guesses(advice: Advice, teacher: Predictor, rows: Tensor) -> list[str] | None:
    """They speak only for a model that is today's solved classifier: not tuned, and not fitted to other labels."""
    if advice.solution is None or not teacher.config["data"].get("cache_features"):
        return None
    if advice.found.encoder and list(teacher.config["model"].get("depths") or ()) != list(advice.found.encoder.layers):
        return None  # as in a folder of an earlier release
    features = advice.found.features[advice.solution.rows[:_MOST_LABELS]].float()
    columns = [teacher.classes.index(name) for name in advice.names]
    is_solved = torch.allclose(
        teacher.run(features).logits[:, columns], advice.solution.model.logits(features), atol=0.05
    )
    return [advice.classes[guess] for guess in advice.guesses[rows].tolist()] if is_solved else None
