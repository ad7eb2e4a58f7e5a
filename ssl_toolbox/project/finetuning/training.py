"""Tuning a backbone on the cleaned labels and the frozen model's pseudo-labels, within the time that there is."""

import hashlib
import logging
import os
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ssl_toolbox.core.checkpoint import LATEST, read_checkpoint, write_checkpoint
from ssl_toolbox.core.config.files import config_text
from ssl_toolbox.core.config.relocation import WRITTEN_IN, relocated
from ssl_toolbox.core.distributed.leading import on_every_rank, ranks_at_hand
from ssl_toolbox.core.errors import DataError, Interrupted, TrainingError
from ssl_toolbox.core.files import atomic_write, remove
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.data.features.extraction import encoder_pipeline
from ssl_toolbox.data.images.identity import is_unchanged
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.data.tables.paths import paths_from
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.engine.checkpointing.run_folder import LOG
from ssl_toolbox.experiments.training import run_config
from ssl_toolbox.probe.ood_detector import UNKNOWN
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project.finetuning.recipe import BATCH, affordable, as_asked, outline_of, tuning_recipe
from ssl_toolbox.project.folder import FINETUNING, RECIPE, TUNED, TUNED_BACKBONE
from ssl_toolbox.project.settings import ProjectSettings
from ssl_toolbox.project.solving import Result
from ssl_toolbox.project.symmetries import harmless
from ssl_toolbox.project.teaching import TAUGHT, TEACHER_CACHE, steps_within, write_teacher_cache

logger = logging.getLogger(__name__)

MINUTES, EPOCHS, FEWEST_STEPS = 15.0, 5, 100
_WANTED_EPOCHS, _MOST_EPOCHS, _PASSES_A_STEP = 16, 60, 4  # a weak view, and a strong one forward and back
_FOR_THE_REST, _LEAST_SHARE = 0.12, 0.25  # of the minutes
# What `Encoder.views` may be, by whether mirrors and turns are harmless.
_VIEWS = {(False, False): [0], (True, False): [0, 4], (False, True): [0, 2, 1, 3], (True, True): [0, 5, 2, 7]}
_INPUTS = "inputs"  # the checkpoint's key for all that decided the run


def tuned_backbone(
    result: Result, teacher: Solution, withheld: np.ndarray, settings: ProjectSettings, stage: Path, started: float
) -> dict[str, Any]:
    """Fills the stage's `TUNED` folder, and returns the checkpoint in it. The same inputs are not tuned on twice.

    Args:
        teacher: the frozen solution, without the labels of the table's `withheld` rows.
        started: when the command did, by `time.monotonic`.
    """
    collection, table, out = result.collection, result.table, stage.parent
    if changed := [file.path for file in collection.files if file.header and not is_unchanged(file)]:
        raise DataError(f"{changed[0]} has changed since it was read. Start the command again.")
    is_taught = table.scored & (table.trusted | (table.unknown_scores <= UNKNOWN))
    rows = np.setdiff1d(np.flatnonzero(is_taught), withheld)
    texts = [table.text(table.best[row]) if table.trusted[row] else "" for row in rows]
    decisive = [settings.finetune, settings.minutes, settings.seed, settings.overrides, collection.backbone_names]
    decisive += [collection.encoder.image_size, [table.keys[row] for row in rows], texts, table.labels.tolist()]
    name = hashlib.sha256(repr(decisive).encode()).hexdigest()[:16]
    if (out / TUNED / TUNED_BACKBONE).exists() and (kept := read_checkpoint(out / TUNED / TUNED_BACKBONE))[
        _INPUTS
    ] == name:
        logger.info("The last round's tuned backbone serves again, as it learnt from the same images and labels.")
        shutil.copytree(out / TUNED, stage / TUNED)
        return kept

    home = Path(os.path.realpath(out / FINETUNING / name))
    for other in set(home.parent.glob("*")) - {home}:
        remove(other)
    listed = [(collection.paths[row], text) for row, text in zip(rows, texts, strict=True)]
    write_csv(made_folder(home) / TAUGHT, ["path", "label"], listed)
    symmetries = _symmetries(result)
    if (home / LATEST).exists():  # the plan came from timings, so it must not be made anew
        recipe = relocated(read_checkpoint(home / LATEST)["config"], home)
    else:
        logits = teacher.model.logits(result.features[result.rows.searchsorted(rows)].float())
        recipe = _planned(result, logits, listed, symmetries, settings, home, started)
    try:
        outcome = on_every_rank(_trained, recipe | {WRITTEN_IN: str(home)}, home)
    except Interrupted as error:
        problem = "stopped. The folder's earlier results are untouched, and the same command carries on."
        raise Interrupted(problem, error.args[1]) from None
    finally:
        for file in [*home.glob(LOG), *home.glob("events.out.*")]:
            shutil.copy(file, stage)
    if isinstance(outcome, TrainingError):
        raise outcome

    final, folder = Path(os.path.realpath(out / TUNED)), made_folder(stage / TUNED)
    outline = {key: recipe[key] for key in ("model", "optimizer")} | {
        "data": recipe["data"] | {"train": str(final / TAUGHT)}
    }
    recipe = tuning_recipe(outline, final, recipe["train"]["total_steps"], recipe["seed"], settings.overrides)
    with atomic_write(folder / RECIPE) as stream:
        stream.write(config_text(recipe | {WRITTEN_IN: str(final)}).encode())
    write_csv(folder / TAUGHT, ["path", "label"], [(paths_from(final)(path), text) for path, text in listed])
    shutil.copy(home / TEACHER_CACHE, folder)
    checkpoint = read_checkpoint(home / LATEST) | {"optimizer": None, _INPUTS: name, "losses": outcome["losses"]}
    affordable_views = max(1, collection.encoder.image_size**2 // recipe["model"]["image_size"] ** 2)
    checkpoint["views"] = _VIEWS[symmetries][:affordable_views]
    write_checkpoint(folder / TUNED_BACKBONE, checkpoint)
    return checkpoint


def _planned(
    result: Result,
    logits: Tensor,
    listed: list[tuple[str, str]],
    symmetries: tuple[bool, bool],
    settings: ProjectSettings,
    home: Path,
    started: float,
) -> dict[str, Any]:
    """The recipe, with its teacher's cache written. The minutes are the whole command's, if that leaves enough."""
    collection, count, ranks = result.collection, len(listed), ranks_at_hand()
    minutes = settings.minutes or (MINUTES if settings.finetune == "auto" else 0)

    def seconds_left() -> float:
        return max(60 * minutes * (1 - _FOR_THE_REST) - (time.monotonic() - started), 60 * minutes * _LEAST_SHARE)

    choice = as_asked(collection, settings.finetune)
    if settings.finetune == "auto":
        choice = affordable(collection, seconds_left() * ranks / (count * _WANTED_EPOCHS * _PASSES_A_STEP))
    outline = outline_of(choice, collection, sum(bool(text) for _, text in listed) / count, *symmetries)
    outline["data"]["classes"] = result.labels.names

    def recipe_of(steps: int) -> dict[str, Any]:
        return tuning_recipe(outline, home, steps, settings.seed, settings.overrides)

    recipe = recipe_of(steps := max(FEWEST_STEPS, (_MOST_EPOCHS if minutes else EPOCHS) * count // (BATCH * ranks)))
    position = {path: number for number, (path, _) in enumerate(listed)}
    write_teacher_cache(
        home, recipe, lambda paths: logits[[position[path] for path in paths]], result.labels.names, "fit"
    )
    if minutes and recipe["train"]["total_steps"] == steps:  # or an override has set the length
        return recipe_of(min(steps, steps_within(seconds_left(), recipe)))
    return recipe_of(recipe["train"]["total_steps"])


def _symmetries(result: Result) -> tuple[bool, bool]:
    """Whether training may mirror the images, and whether it may turn them. `data.flip` settles both if it is False."""
    collection, encoder, solution, flip = (
        result.collection,
        result.collection.encoder,
        result.solution,
        result.collection.section.get("flip"),
    )
    assert solution
    pipeline = encoder_pipeline(encoder, collection.section["squash_beyond"])
    found = (
        {"mirror": False, "turn": False}
        if flip is False
        else harmless(
            ["turn"] if flip else ["mirror", "turn"],
            lambda batch: solution.model.logits(encoder(batch.to(collection.device)).cpu()),
            Preprocessing(pipeline, "RGB", None, collection.pixel_range),
            *(collection.paths, result.labels, result.table),
        )
    )
    return found.get("mirror", True), found["turn"]


def _trained(recipe: dict[str, Any], home: Path) -> dict[str, Any] | TrainingError:
    """The metrics. A divergence is returned, so that the other ranks live to serve the rest of the round."""
    try:
        return run_config(recipe, home, resume=True).metrics
    except TrainingError as error:
        return error
