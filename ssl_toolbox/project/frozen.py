"""Saving the solved classifier, on its frozen backbone, as an ordinary checkpoint."""

import copy
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import torch

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.checkpoint import CALIBRATION, LATEST, library_versions, write_checkpoint
from ssl_toolbox.core.config.files import plain
from ssl_toolbox.core.config.relocation import WRITTEN_IN
from ssl_toolbox.core.registry import EVALUATORS
from ssl_toolbox.core.seeds import seeded
from ssl_toolbox.data.features.extraction import encoder_pipeline
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.deploy.calibrating import Calibration, calibration_entry
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.engine.hardware.device import place
from ssl_toolbox.models import build_model, context_for
from ssl_toolbox.models.backbones.probe import Probe
from ssl_toolbox.models.encoders.weight_names import published_names
from ssl_toolbox.probe.estimate import Coverage, Estimate
from ssl_toolbox.probe.operating_point import OperatingPoint
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project.calibration import operating_point_of, training_set_of
from ssl_toolbox.project.collection import Collection
from ssl_toolbox.project.findings import Tuning
from ssl_toolbox.project.folder import CORRECTIONS
from ssl_toolbox.project.settings import ProjectSettings
from ssl_toolbox.project.solving import Result
from ssl_toolbox.project.table import Table


@dataclass(frozen=True)
class SavedModel:
    """With the table and the figures that describe it. Until two classes have a label, it has no `predictor`."""

    recipe: dict[str, Any]
    table: Table
    predictor: Predictor | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    estimate: Estimate | None = None
    coverage: list[Coverage] = field(default_factory=list)
    tuning: Tuning | None = None
    notices: list[str] = field(default_factory=list)
    operating_point: OperatingPoint | None = None
    tuned: dict[str, Any] | None = None  # the config that tuned one of its backbones


def frozen_recipe(config: dict[str, Any], result: Result, out: Path) -> dict[str, Any]:
    """The config that reads the user's files into the same labels, and solves the same model."""
    collection, labels, home = result.collection, result.labels, os.path.realpath(out)
    data = config["data"] | {
        "classes": labels.names,
        "label_map": {text: name for text, name in labels.label_map.items() if text != name},
        "corrections": [os.path.join(home, CORRECTIONS)] * bool(labels.confirmed.any() or labels.changed),
        "pixel_range": collection.pixel_range and list(collection.pixel_range),
    }
    model = config["model"] | {"widths": collection.widths}
    if collection.has_images:
        layers = collection.encoder.layers
        model = config["model"] | {"image_size": collection.encoder.image_size} | ({"depths": layers} if layers else {})
        if result.solution and result.solution.layers_used < len(layers):
            model["blocks"] = layers[result.solution.layers_used - 1]
    data = {key: value for key, value in data.items() if value or key in ("classes", "class_numbers", "flip")}
    return config | {"data": data, "model": model, WRITTEN_IN: home}


@torch.no_grad()
def save_frozen(recipe: dict[str, Any], result: Result, settings: ProjectSettings, stage: Path) -> SavedModel:
    if (solution := result.solution) is None:
        return SavedModel(recipe, result.table)
    collection, names, predictor = result.collection, result.labels.names, bare_predictor(recipe, result)
    network, preprocessing = cast(Probe, predictor.network), _preprocessing(collection)
    context = context_for(len(names), result.features.shape[1:])
    calibration = calibration_entry(result.temperature, solution.ood_detector, solution.model.offsets)
    point = operating_point_of(result, settings.negative, settings.recall) if settings.negative else None
    calibration[CALIBRATION]["training_set"] = training_set_of(result, point)
    if point:
        calibration[CALIBRATION] |= {
            "negative": names.index(point.negative),
            "threshold": point.threshold,
            "recall": settings.recall,
        }
    predictor.config, predictor.calibration = recipe, Calibration.of(calibration).to(collection.device)
    metrics = _evaluated(predictor, recipe, result)
    with published_names():
        weights = network.state_dict()
    content = dict.fromkeys(["ema_state_dict", "ema_networks", "optimizer", "scheduler", "swa"])
    content |= dict.fromkeys(["acc", "best_acc"], metrics.get(metrics.get("main_metric", "")))
    content |= {"state_dict": weights, "networks": {"model": weights}, "reported": "model", "step": 0, "epoch": 0}
    content |= {"config": plain(recipe), "classes": names, "model_context": context | network.rebuild_context()}
    content |= {"preprocessing": preprocessing, "versions": dict(library_versions()), **calibration}
    write_checkpoint(stage / LATEST, content | ({"multi_label": True} if collection.multi_label else {}))
    return SavedModel(
        recipe, result.table, predictor, metrics, solution.estimate, solution.coverage(), operating_point=point
    )


@torch.no_grad()
def bare_predictor(recipe: dict[str, Any], result: Result) -> Predictor:
    """The solved model on its backbone, without a calibration."""
    collection, names, linear, encoder = (
        result.collection,
        result.labels.names,
        cast(Solution, result.solution).model,
        None,
    )
    if collection.has_images:
        encoder = copy.deepcopy(collection.encoder) if "blocks" in recipe["model"] else collection.encoder
    with seeded(0):  # initial weights must not use up the caller's random numbers
        context = context_for(len(names), result.features.shape[1:])
        network = cast(Probe, build_model(recipe["model"], encoder=encoder, **context))
    network.adopt(linear.centers, linear.heights, linear.matrices, linear.bias)
    network = place(network, collection.device).eval().requires_grad_(False)
    return Predictor(
        network, names, Preprocessing(**_preprocessing(collection)), collection.device, collection.multi_label
    )


def _preprocessing(collection: Collection) -> dict[str, Any]:
    if not collection.has_images:
        return {"pipeline": [], "mode": None, "size": None}
    pipeline = encoder_pipeline(collection.encoder, collection.section["squash_beyond"])
    deep = {"pixel_range": list(collection.pixel_range)} if collection.pixel_range else {}
    return {"pipeline": pipeline, "mode": "RGB", "size": None, **deep}


def _evaluated(model: Predictor, recipe: dict[str, Any], result: Result) -> dict[str, Any]:
    """As a run's metrics: the figures of the last of "val" and "test", with those of the first as its history."""
    collection, run = result.collection, {"step": 0, "seed": recipe["seed"], "checkpoint": LATEST}
    metrics = run
    usual = "MultiLabel" if collection.multi_label else "Classification"
    evaluator = EVALUATORS.build(recipe["evaluation"]["evaluator"] or usual, "evaluation.evaluator")
    for split, text_of in result.labels.evaluated.items():
        features = collection.features[list(text_of)].float()
        targets = result.labels.targets_of(list(text_of.values()))
        batch = Batch(
            [features.to(collection.device)], targets.to(collection.device), torch.arange(len(targets)), {}, split
        )
        output = evaluator.predict(model.network, batch)
        if model.calibration.negative is not None:
            output = replace(output, logits=model.run(features).logits.to(collection.device))
        rows = {name: each.cpu() for name, each in evaluator.collect(output, batch).items()}
        figures = {name: float(value) for name, value in evaluator.compute(rows, Samples(features, targets)).items()}
        if unscored := sum(row in collection.unreadable for row in collection.evaluated[split][1]):
            figures["unscored"] = unscored
        metrics = {"history": metrics.get("history", [{"step": 0, **figures}]), **run, **figures, "split": split}
        metrics["main_metric"] = evaluator.main_metric
    return metrics
