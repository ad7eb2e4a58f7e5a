"""From a survey, its analysis and the trained model to what `fit` reports."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.workflows.deploying.trained_model import load
from ssl_toolbox.workflows.fitting import folder
from ssl_toolbox.workflows.fitting.analysis import Analysis, find_leaks
from ssl_toolbox.workflows.fitting.findings import Effect, Estimate, Findings, Prediction
from ssl_toolbox.workflows.fitting.survey import Survey, features_of
from ssl_toolbox.workflows.training import Result

logger = logging.getLogger(__name__)


def gather_findings(origin: str, found: Survey, analysis: Analysis, recipe: dict[str, Any], result: Result) -> Findings:
    samples, classes, test = found.samples, found.data.classes, found.data.splits.get("test")
    predictions = _predictions(found, analysis, result.checkpoint, recipe)
    clusters = defaultdict(list)
    for position in (torch.bincount(analysis.duplicate_of)[analysis.duplicate_of] > 1).nonzero()[:, 0].tolist():
        label = int(samples.labels[position])
        copy = (samples.name(position), None if label == NO_LABEL else classes[label])
        clusters[int(analysis.duplicate_of[position])].append(copy)
    leaks = [] if test is None else find_leaks(features_of(samples), features_of(test))
    return Findings(
        origin=origin,
        recipe=_in_words(recipe),
        classes=classes,
        class_counts=torch.bincount(found.data.splits["labeled"].labels, minlength=len(classes)).tolist(),
        estimate=analysis.estimate,
        noise_rate=float(analysis.noise_rate),
        issues=found.issues(analysis),
        predictions=list(predictions.values()),
        to_label=[predictions[position] for position in analysis.to_label.tolist()],
        duplicates=list(clusters.values()),
        leaks=[(test.name(copy), samples.name(original)) for copy, original in leaks if test],
        unreadable=found.data.unreadable,
        training_curve=[(int(step), loss) for step, loss in result.metrics["losses"]],
        test=result.metrics if test else None,
    )


def _predictions(found: Survey, analysis: Analysis, checkpoint: Path, recipe: dict[str, Any]) -> dict[int, Prediction]:
    """The finished model's answer for each unlabelled sample, by position."""
    samples, predictor = found.samples, load(checkpoint, device=recipe["train"]["device"])
    predictions = {}
    for positions in (samples.labels == NO_LABEL).nonzero()[:, 0].split(4096):
        names = [samples.name(position) for position in positions.tolist()]
        if names and recipe["model"].get("finetune"):
            probabilities = predictor.probabilities(names)
        else:
            features = samples.items[samples.rows[positions]]  # type: ignore[index]
            probabilities = predictor.network(features.to(predictor.device).float()).logits.softmax(1).cpu()
        columns = (positions, *probabilities.max(1), analysis.unknown[positions], analysis.unknown_scores[positions])
        for name, (position, confidence, guess, unknown, score) in zip(
            names, zip(*(column.tolist() for column in columns), strict=True), strict=True
        ):
            predictions[position] = Prediction(name, "" if unknown else predictor.classes[guess], confidence, score)
    return predictions


def _in_words(recipe: dict[str, Any]) -> dict[str, str]:
    model, trainer = recipe["model"], dict(recipe["train"]["trainer"])
    words = {"Features": "given by you"}
    if "backbone" in model:
        state = "frozen"
        if model.get("finetune"):
            state = f"fine-tuned ({model['finetune']} blocks); the held-out figures describe it before that"
        words = {"Backbone": f"{model['backbone']}, pretrained, {state}", "Image size": f"{model['image_size']} px"}
    method = f"{trainer.pop('type')}({', '.join(f'{key}={value}' for key, value in trainer.items())})"
    return words | {"Trainer": method, "Steps": f"{recipe['train']['total_steps']:,}", "Seed": str(recipe["seed"])}


def figures_of(findings: Findings) -> dict[str, Any]:
    def as_json(value: Any) -> Any:
        if isinstance(value, Estimate | Effect):
            return {name: as_json(part) for name, part in vars(value).items() if name != "confusion"}
        return value._asdict() if hasattr(value, "_asdict") else value

    return {
        "estimate": as_json(findings.estimate),
        "noise_rate": findings.noise_rate,
        "class_counts": dict(zip(findings.classes, findings.class_counts, strict=True)),
        "unlabeled": len(findings.predictions),
        "unknown": sum(not prediction.label for prediction in findings.predictions),
        **{name: len(getattr(findings, name)) for name in ("issues", "duplicates", "leaks", "unreadable")},
    }


def log_summary(findings: Findings, out: Path) -> None:
    if (estimate := findings.estimate) is None:
        logger.info("There are too few labels to estimate the accuracy.")
    else:
        logger.info("Accuracy on held-out labels: %.1f%% (%.1f to %.1f).", *estimate.accuracy)
        for name, effect in (("The unlabelled images", estimate.unlabeled), ("Cleaning the labels", estimate.cleaning)):
            if effect is not None:
                verdict = {"unclear": "made no clear difference", "hurt": "hurt, so the model does without"}
                words = verdict.get(effect.verdict, effect.verdict)
                logger.info("%s %s: %+.1f points (%+.1f to %+.1f).", name, words, *effect.gain)
    if findings.leaks:
        logger.warning(
            "%d test images nearly duplicate training images, which flatters the score.", len(findings.leaks)
        )
    logger.info("%s labels look wrong: see %s.", f"{len(findings.issues):,}", out / folder.ISSUES)
    if findings.to_label:
        logger.info("Label these %d next: %s.", len(findings.to_label), out / folder.TO_LABEL)
    logger.info("The report is %s.", out / folder.REPORT)
