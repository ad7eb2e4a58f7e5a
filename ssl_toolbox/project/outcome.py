"""From a survey, its solution and the saved model to what `fit` reports."""

import logging
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import counted
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.probe.duplicates import find_leaks
from ssl_toolbox.probe.multi_label import SetEstimate, SetSolution
from ssl_toolbox.probe.notices import is_unresolved
from ssl_toolbox.probe.ood import UNKNOWN
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project import folder
from ssl_toolbox.project.advice import Advice
from ssl_toolbox.project.crowd import annotator_rows, open_votes
from ssl_toolbox.project.findings import Effect, Estimate, Findings, Prediction, Tuning
from ssl_toolbox.project.label_texts import as_texts
from ssl_toolbox.project.survey import Survey, features_of

logger = logging.getLogger(__name__)

TO_LABEL = 100
_ROWS_AT_ONCE = 4096


def gather_findings(
    origin: str, advice: Advice, recipe: dict[str, Any], predictions: dict[int, Prediction], metrics: dict[str, Any]
) -> Findings:
    found, solution = advice.found, advice.solution
    held_out = found.data.splits.keys() & {"val", "test"}
    to_label = advice.to_label(TO_LABEL).tolist()
    by_names = [row for row in to_label if advice.by_names[row]]
    suggested = predictions | advice.predictions(by_names)
    return Findings(
        origin=origin,
        recipe=_in_words(recipe, solution),
        classes=advice.names,
        class_counts=advice.class_counts.tolist(),
        estimate=solution.estimate if solution else None,
        noise_rate=float(solution.wrong.mean()) if solution else 0.0,
        issues=advice.issues(),
        predictions=list(predictions.values()),
        to_label=[suggested[row] for row in to_label],
        duplicates=_duplicates(found, advice.feature_index.duplicate_of),
        leaks=[leak for split in ("val", "test") if split in held_out for leak in leaks_in(advice, split)],
        unreadable=found.data.unreadable,
        training_curve=[(int(step), loss) for step, loss in metrics.get("losses", ())],
        test=metrics if solution and "test" in held_out else None,
        val=metrics["history"][-1] if solution and "val" in held_out else None,  # the run evaluates on it as it goes
        labeled_sets=int(found.samples.is_labeled.sum()) if found.data.multi_label else None,
        annotators=annotator_rows(advice),
        open_votes=open_votes(advice),
        notices=advice.notices(),
        unresolved=isinstance(solution, Solution) and is_unresolved(solution.posterior),
        has_model=solution is not None,
        coverage=solution.coverage() if solution else [],
        suggested_by_names={found.names[row] for row in by_names},
    )


def leaks_in(advice: Advice, split: str) -> list[tuple[str, str]]:
    """The validation or test samples that nearly duplicate a training sample, each with that one, by name."""
    found, deepest = advice.found, slice(-len(advice.feature_index.bases[-1].center), None)
    samples = found.data.splits[split]
    pairs = find_leaks(found.features[:, deepest], features_of(samples)[:, deepest])
    return [(samples.name(copy), found.names[original]) for copy, original in pairs]


def _duplicates(found: Survey, duplicate_of: torch.Tensor) -> list[list[tuple[str, str | None]]]:
    clusters, (labels, texts) = defaultdict(list), found.answers
    for position in (torch.bincount(duplicate_of)[duplicate_of] > 1).nonzero()[:, 0].tolist():
        label = int(labels[position])
        copy = (found.samples.name(position), None if label == NO_LABEL else texts[label])
        clusters[int(duplicate_of[position])].append(copy)
    return list(clusters.values())


def predictions_of(
    found: Survey, solution: Solution | SetSolution, predictor: Predictor, tuned_logits: torch.Tensor | None
) -> dict[int, Prediction]:
    """The saved model's answer for each unlabelled sample, by position.

    The confidence is the solution's, since a model that went on to train on its own pseudo-labels is sure of them all.
    A fine-tuned one is calibrated, and its `tuned_logits` for those samples give both.
    """
    samples, predictions = found.samples, {}
    for part, positions in enumerate((~samples.is_labeled).nonzero()[:, 0].split(_ROWS_AT_ONCE)):
        if not (names := [samples.name(position) for position in positions.tolist()]):
            continue
        if tuned_logits is None:
            features = samples.items[samples.rows[positions]]  # type: ignore[index]
            logits = predictor.network(features.to(predictor.device).float()).logits.cpu()
            solved = solution.model.logits(features)
        else:
            logits = solved = tuned_logits.split(_ROWS_AT_ONCE)[part]
        texts = list(predictor.classes)
        if predictor.multi_label:
            guesses = as_texts((logits > 0).long(), predictor.classes, texts)
            confidence = solved.where(logits > 0, -solved).sigmoid().prod(1)
        else:
            guesses = logits.argmax(1)
            confidence = solved.softmax(1).gather(1, guesses[:, None])[:, 0]
        columns = (column.tolist() for column in (positions, guesses, confidence, solution.unknown_scores[positions]))
        for name, position, guess, chance, score in zip(names, *columns, strict=True):
            predictions[position] = Prediction(name, "" if score > UNKNOWN else texts[guess], chance, score)
    return predictions


def _in_words(recipe: dict[str, Any], solution: Solution | SetSolution | None) -> dict[str, str]:
    model, trainer, steps = recipe["model"], dict(recipe["train"]["trainer"]), recipe["train"]["total_steps"]
    words = {"Features": "given by you"}
    if "backbone" in model:
        tuned = model.get("finetune", 0)
        state = {0: "frozen", "lora": "fine-tuned (LoRA)"}.get(tuned, f"fine-tuned ({tuned} blocks)")
        words = {"Backbone": f"{model['backbone']}, pretrained, {state}", "Image size": f"{model['image_size']} px"}
    if solution is None:
        return words
    if "backbone" in model:
        shares = zip(model["depths"], solution.mean_layer_weights, strict=True)
        words["Layers"] = ", ".join(f"block {depth}: {share:.0%}" for depth, share in shares if share)
        if "blocks" in model:
            words["Layers"] += ". The later blocks are left out of the saved model."
    words["Trainer"] = f"{trainer.pop('type')}({', '.join(f'{key}={value}' for key, value in trainer.items())})"
    return words | ({"Steps": f"{steps:,}"} if steps > 1 else {}) | {"Seed": str(recipe["seed"])}


def figures_of(findings: Findings) -> dict[str, Any]:
    def as_json(value: Any) -> Any:
        if isinstance(value, Estimate | SetEstimate | Effect | Tuning):
            return {name: as_json(part) for name, part in vars(value).items() if name != "confusion"}
        return value._asdict() if hasattr(value, "_asdict") else value

    return {
        "estimate": as_json(findings.estimate),
        "coverage": [row._asdict() | {"accuracy": row.accuracy._asdict()} for row in findings.coverage],
        "tuning": as_json(findings.tuning),
        "noise_rate": findings.noise_rate,
        "notices": findings.notices,
        "class_counts": dict(zip(findings.classes, findings.class_counts, strict=True)),
        "unlabeled": len(findings.predictions),
        "unknown": sum(prediction.unknown_score > UNKNOWN for prediction in findings.predictions),
        **{name: len(getattr(findings, name)) for name in ("issues", "duplicates", "leaks", "unreadable")},
    }


def log_summary(findings: Findings, out: Path) -> None:
    if not findings.has_model:
        logger.info("There is no model yet, as that takes a label in two classes.")
    elif (estimate := findings.estimate) is None:
        logger.info("There are too few labels to estimate the accuracy.")
    elif isinstance(estimate, SetEstimate):
        logger.info("Estimated share of images with every label right: %.1f%% (%.1f to %.1f).", *estimate.accuracy)
        logger.info("Cross-validated mAP, against the given labels: %.1f.", estimate.mean_average_precision)
    else:
        logger.info("Estimated accuracy: %.1f%% (%.1f to %.1f).", *estimate.accuracy)
    if tuning := findings.tuning:
        logger.info(
            "Fine-tuning against the frozen model, on %s validation labels: %+.1f points (%+.1f to %+.1f). %s",
            *(f"{tuning.held_out:,}", *tuning.gain),
            f"The {'tuned' if tuning.kept else 'frozen'} model is saved, and the estimate is of that one.",
        )
    if isinstance(estimate := findings.estimate, Estimate):
        for name, effect in (("The unlabelled images", estimate.unlabeled), ("Cleaning the labels", estimate.cleaning)):
            if effect is not None:
                verdict = {"unclear": "made no clear difference", "hurt": "hurt, so the model does without"}
                words = verdict.get(effect.verdict, effect.verdict)
                logger.info("%s %s: %+.1f points (%+.1f to %+.1f).", name, words, *effect.gain)
    for name, figures in (("validation", findings.val or {}), ("test", findings.test or {})):
        if "top1" in figures:
            logger.info("On the %s set: %.1f%% right.", name, figures["top1"])
        elif "mAP" in figures:
            logger.info("On the %s set: mAP %.1f.", name, figures["mAP"])
    if findings.open_votes:
        undecided = counted(len(findings.open_votes), "image needs", "images need")
        logger.info("%s another vote: see %s.", undecided, out / folder.TO_VOTE)
    if findings.rounds and (lead := findings.rounds[-1].lead):
        logger.info("Against the round before, on the same labels: %+.1f points (%+.1f to %+.1f).", *lead)
    for notice in findings.notices:
        logger.warning("%s", notice)
    if findings.leaks:
        leaks = counted(
            len(findings.leaks),
            "validation or test image nearly duplicates",
            "validation or test images nearly duplicate",
        )
        logger.warning("Data leakage: the training set has near-duplicates of %s, so that accuracy is too high.", leaks)
    if findings.has_model:
        suspects = counted(len(findings.issues), "label looks", "labels look")
        logger.info("%s wrong: see %s.", suspects, out / folder.ISSUES)
    if findings.to_label:
        logger.info("Label %s next: %s.", counted(len(findings.to_label), "image"), out / folder.TO_LABEL)
    logger.info("The report is %s.", out / folder.REPORT)
    if (findings.issues or findings.to_label) and "Backbone" in findings.recipe:
        command = subprocess.list2cmdline if sys.platform == "win32" else shlex.join  # cmd.exe keeps single quotes
        logger.info("To review and label in the browser: %s", command(["ssl-toolbox", "review", str(out)]))
