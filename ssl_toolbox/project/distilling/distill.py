"""`distill`: write an ordinary `KD` recipe from a `fit` run, train it, and compare the two models."""

import copy
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from ssl_toolbox.core.checkpoint import CALIBRATION, LATEST, read_checkpoint, write_checkpoint
from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.config.relocation import WRITTEN_IN
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import ConfigError, DataError, Interrupted, first_few
from ssl_toolbox.core.files import as_json
from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.deploy.calibrating import Calibration, Reply, calibrate
from ssl_toolbox.deploy.image_files import ImageBatches
from ssl_toolbox.deploy.running import outputs_for
from ssl_toolbox.deploy.trained_model import Predictor, load
from ssl_toolbox.engine.checkpointing.run_folder import RunFolder
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.engine.teacher.keys import teacher_key
from ssl_toolbox.engine.teacher.network import read_checkpoint_teacher
from ssl_toolbox.experiments.training import Result, run_config
from ssl_toolbox.probe.calibration import by_part, temperature_for
from ssl_toolbox.probe.operating_point import OperatingPoint, leads_of, operating_point
from ssl_toolbox.project.distilling import folder
from ssl_toolbox.project.distilling.comparison import compared, log_comparison
from ssl_toolbox.project.distilling.recipe import (
    student_outline,
    student_recipe,
    usual_steps,
)
from ssl_toolbox.project.distilling.split import DistillationSplit, split_of
from ssl_toolbox.project.folder import link_best
from ssl_toolbox.project.project import Project
from ssl_toolbox.project.symmetries import harmless
from ssl_toolbox.project.teaching import check_minutes, in_order, steps_within, write_teacher_cache

logger = logging.getLogger(__name__)

_REFERENCE_IMAGES = 4000


def distill(
    run: str | Path,
    out: str | Path,
    *,
    student: str | Path,
    minutes: float | None = None,
    image_size: int | None = None,
    test: str | Path | None = None,
    seed: int = 0,
    overrides: str = "",
) -> Result:
    """Trains a student on a `fit` run's images, its cleaned labels and its model's answers (Hinton et al., 2015).

    Called again with the same `out`, it carries on. The metrics compare the two models under "distillation".

    Args:
        run: a folder that `fit` wrote.
        student: a timm or Hugging Face name, or a folder.
        minutes: about how long to train; by default 15 epochs.
        image_size: by default the teacher's.
        test: a folder or list of labelled images that score both models; by default the run's own.
        overrides: changes to the recipe, in the `--other-args` grammar.
    """
    run, out = Path(run).expanduser(), Path(os.path.realpath(Path(out).expanduser()))
    if launcher.is_one_of_several():
        raise ConfigError("distill runs in one process. Start it without a launcher; its recipe.py can take one.")
    check_minutes(minutes)
    with transcript() as messages:
        project, device = Project.read(run, test=test), load_config({}, overrides)["train"]["device"]
        if not project.collection.has_images:
            raise DataError(f"{run} was fitted to feature vectors, and a student learns from images. Run fit on those.")
        if not (run / LATEST).exists():
            raise DataError(f"{run} has no model yet. Label images of two classes, and run fit again.")
        with RunFolder(out):
            earlier, teacher = folder.earlier_recipe(out), load(run, device=device)
            if project.collection.evaluated:
                project.collection.features  # noqa: B018 (they show which test images are unreadable)
            split = split_of(project, teacher, seed)
            outline = student_outline(str(student), image_size, teacher, _flip(project, teacher, overrides))
            key = teacher_key(read_checkpoint_teacher(run, teacher.classes))

            steps = earlier["train"]["total_steps"] if earlier else usual_steps(split)
            recipe = student_recipe(outline, split, out, steps, seed, overrides)
            if recipe["train"]["total_steps"] != steps:  # an override, which the schedule must follow
                if minutes is not None:
                    raise ConfigError("and train.total_steps both set the length. Remove either.", "--minutes")
                recipe = student_recipe(outline, split, out, recipe["train"]["total_steps"], seed, overrides)
            if earlier:
                folder.check_same_student(out, earlier, recipe, split, key)
                logger.info("%s holds this student already, and keeps its length of %s steps.", out, f"{steps:,}")
            else:
                folder.write_recipe(out, recipe)  # first, as it marks the other files as ours
                folder.write_lists(out, split)
                # The teacher sees each image in its own way, so a frozen one answers from the feature cache.
                write_teacher_cache(out, recipe, lambda paths: _reply(teacher, paths).logits, teacher.classes, key)
            if minutes is not None and not earlier:
                recipe = student_recipe(outline, split, out, steps_within(60 * minutes, recipe), seed, overrides)
                folder.write_recipe(out, recipe)
        try:
            result = run_config(recipe | {WRITTEN_IN: str(out)}, out, resume=True)
        except Interrupted as error:
            raise Interrupted("stopped. The same command carries on.", error.args[1]) from None
        with RunFolder(out) as finished:
            messages.copy_to(finished.log)
            figures = _calibrated_and_compared(result.checkpoint, recipe, split, teacher)
            rows = project.collection.evaluated.get(split.scored_on, ("", ()))[1]
            figures["unscored"] = sum(row in project.collection.unreadable for row in rows)
            if result.metrics.get("best", {}).get("step") == result.metrics["step"]:
                link_best(out)
            finished.write_metrics(metrics := result.metrics | {"distillation": figures})
            log_comparison(figures)
    return Result(out, result.checkpoint, metrics)


def _flip(project: Project, teacher: Predictor, overrides: str) -> bool:
    """As the overrides say, or the project's, or else as the teacher's answers allow."""
    if (flip := load_config({"data": project.config["data"]}, overrides)["data"].get("flip")) is not None:
        return bool(flip)
    table = project.saved_table(labels := project.labels()) or project.solve().table
    reading, paths = teacher.preprocessing, project.collection.paths
    return harmless(["mirror"], lambda batch: teacher.run(batch).logits, reading, paths, labels, table)["mirror"]


def _calibrated_and_compared(
    checkpoint: Path, recipe: dict[str, Any], split: DistillationSplit, teacher: Predictor
) -> dict[str, Any]:
    """The student becomes as sure as the teacher is on images that it has not seen, which takes no test label."""
    student = load(checkpoint, recipe, device=recipe["train"]["device"])
    student.calibration = Calibration()  # an earlier call may have left one
    deployed = teacher.calibration
    models, taught = {"teacher": teacher, "student": student}, list(split.taught)
    sample = torch.randperm(len(taught), generator=generator_for(recipe["seed"], "familiar"))[:_REFERENCE_IMAGES]
    in_distribution = [taught[row] for row in sample.tolist()]
    asked = list(dict.fromkeys([*split.scored, *split.unseen])) or in_distribution
    replies = {name: _reply(model, asked) for name, model in models.items()}
    logits = {name: each.logits for name, each in replies.items()}
    pair = logits["student"], in_order(logits["teacher"], teacher.classes, student.classes)
    own, wanted = (by_part(each, teacher.multi_label) for each in pair)
    temperature, offsets = temperature_for(own, wanted.softmax(2)), teacher.calibration.offsets
    if offsets is not None:  # it has learnt the teacher's help for rare classes
        offsets = in_order(offsets[None].cpu(), teacher.classes, student.classes)[0]
    batches = (batch for _, batch in ImageBatches(in_distribution, student.preprocessing, "Calibrating"))
    calibration = calibrate(student.network, batches, split.taught_groups[sample], temperature, offsets=offsets)
    student.calibration, point = Calibration.of(calibration).to(student.device), None
    if usual := deployed.training_set:
        counts = in_order(usual["classes"][None], teacher.classes, student.classes)[0]
        calibration[CALIBRATION]["training_set"] = {
            **usual,
            "classes": counts,
            "center": replies["student"].features.mean(0).flatten(),
        }
    if deployed.negative is not None:  # the teacher's threshold would promise nothing of other scores
        point = _operating_point(student, split, teacher.classes[deployed.negative], deployed.recall)
        own_point = {
            "negative": student.classes.index(point.negative),
            "threshold": point.threshold,
            "recall": deployed.recall,
        }
        calibration[CALIBRATION] |= own_point
        student.calibration = Calibration.of(calibration).to(student.device)
        logits = {name: _reply(model, asked, as_deployed=True).logits for name, model in models.items()}
    write_checkpoint(checkpoint, read_checkpoint(checkpoint) | calibration)
    answers = {name: dict(zip(asked, model.names_of(logits[name]), strict=True)) for name, model in models.items()}
    return compared(split, models, answers) | {"operating_point": as_json(point)}


def _operating_point(student: Predictor, split: DistillationSplit, negative: str, recall: float) -> OperatingPoint:
    labels, groups = ([each[field] for each in split.calibrating.values()] for field in (0, 1))
    leads = torch.zeros(0)
    if labels:
        reply = _reply(student, list(split.calibrating))
        leads = leads_of(reply.logits, cast(Tensor, reply.unknown_scores), student.classes.index(negative))
    is_negative = torch.tensor([label == negative for label in labels], dtype=torch.bool)
    point = operating_point(leads, is_negative, torch.tensor(groups, dtype=torch.long), negative, recall)
    logger.log(
        logging.WARNING if point.labels_needed else logging.INFO,
        "By the labels kept from the student: %s",
        point.in_words(),
    )
    return point


def _reply(model: Predictor, paths: Sequence[str], as_deployed: bool = False) -> Reply:
    """By default without any operating point."""
    plain, batches = copy.copy(model), ImageBatches(paths, model.preprocessing, "Predicting")
    plain.calibration = copy.copy(model.calibration)
    plain.calibration.negative = None
    replies = [reply for _, reply in outputs_for(batches, model if as_deployed else plain)]
    if batches.unreadable:
        raise DataError(f"{first_few(batches.unreadable)} can no longer be read. Restore it, and run distill again.")
    return Reply._make(None if parts[0] is None else torch.cat(parts) for parts in zip(*replies, strict=True))
