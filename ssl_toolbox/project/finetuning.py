"""Fine-tuning that must prove itself against the frozen model, on validation images that are kept from it."""

import hashlib
import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.checkpoint import LATEST, read_checkpoint, write_checkpoint
from ssl_toolbox.core.config.files import config_text, plain
from ssl_toolbox.core.config.relocation import WRITTEN_IN
from ssl_toolbox.core.errors import ConfigError, DataError, Interrupted, TrainingError
from ssl_toolbox.core.files import remove
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.data.features.extraction import encoder_pipeline
from ssl_toolbox.data.images.identity import is_unchanged
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.data.splits import validation_mask
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.deploy.calibrating import Calibration, calibrate
from ssl_toolbox.deploy.trained_model import Predictor, load
from ssl_toolbox.engine.checkpointing.run_folder import LOG
from ssl_toolbox.experiments import training
from ssl_toolbox.models.encoders.pretrained import EncodedProbe
from ssl_toolbox.probe.calibration import by_part, temperature_for
from ssl_toolbox.probe.cv_groups import classes_in_turn
from ssl_toolbox.probe.numerics import plain_torch
from ssl_toolbox.probe.paired_comparison import PairedComparison
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project.findings import Tuning
from ssl_toolbox.project.folder import FINETUNING, VALIDATION
from ssl_toolbox.project.frozen import SavedModel, save_frozen
from ssl_toolbox.project.mirroring import may_mirror
from ssl_toolbox.project.recipe import FINETUNE_BATCH, finetuning_recipe
from ssl_toolbox.project.settings import ProjectSettings
from ssl_toolbox.project.solving import Result

logger = logging.getLogger(__name__)

_ONE_LABEL_IN, _FEWEST_LABELS, _MOST_LABELS = 5, 10, 2000
_ROWS_AT_ONCE, _OOD_SAMPLE = 1024, 4096
_UNSCORED = (
    "There are too few labels, or groups of them, to keep any for validation. So the tuned model has no estimate, "
    "and the frozen one may be better. Label more images, or use --finetune 0."
)


def save_finetuned(frozen: dict[str, Any], settings: ProjectSettings, result: Result, stage: Path) -> SavedModel:
    """Or the model of the recipe `frozen`, if tuning loses to that or diverges."""
    solution = cast(Solution, result.solution)
    scored = validation_labels(solution, frozen["seed"])
    withheld = result.rows[torch.isin(solution.cv_groups, solution.cv_groups[scored]).numpy()]
    batches = (len(result.rows) - len(withheld)) // (FINETUNE_BATCH * (1 if solution.is_labeled.all() else 2))
    data = frozen["data"] if "flip" in frozen["data"] else frozen["data"] | {"flip": _may_mirror(result, solution)}
    recipe = finetuning_recipe(
        frozen | {"data": data}, result.collection.encoder, settings.finetune, batches, settings.overrides
    )
    if len(scored):
        recipe["data"]["corrections"] = [
            *frozen["data"].get("corrections", ()),
            str(Path(frozen[WRITTEN_IN], VALIDATION)),
        ]
        logger.info(
            "%s labels are kept for validation, to score the tuned model against the frozen one.", f"{len(scored):,}"
        )
    else:
        logger.warning("%s", _UNSCORED)
    logger.info("Fine-tuning comes next. It takes far longer, and its log gives the time left.")
    try:
        run = _train(recipe, result, withheld, stage)
    except TrainingError as error:
        return replace(
            save_frozen(frozen, result, stage), notices=[f"The frozen model is saved, since fine-tuning {error}"]
        )
    predictor, paired, tuning = load(run.checkpoint, recipe, device=recipe["train"]["device"]), None, None
    if len(scored):
        logits = _outputs(predictor, result, scored)[1]
        with plain_torch():
            paired = PairedComparison(solution, scored, logits)
            tuning = Tuning(len(scored), paired.estimate(logits[:0]).accuracy, paired.gain, paired.gain.value > -1e-9)
        if not tuning.kept:
            logger.info("The tuned model is worse on the validation labels, so the frozen one is saved instead.")
            return replace(save_frozen(frozen, result, stage), tuning=tuning)

    sample, offsets = classes_in_turn(solution.kinds, solution.ood_groups)[:_OOD_SAMPLE], solution.model.offsets
    rows = torch.cat([sample, (~solution.is_labeled).nonzero()[:, 0]]).unique()
    logger.info("Passing %s images through the tuned model, to calibrate it and to predict.", f"{len(rows):,}")
    (features, logits), sampled = _outputs(predictor, result, rows), torch.searchsorted(rows, sample)
    temperature, estimate, coverage = 1.0, None, []  # the frozen model's estimate is not this one's
    with plain_torch():
        if paired:
            usual = logits[solution.in_distribution[rows]]
            temperature, estimate, coverage = paired.temperature, paired.estimate(usual), paired.coverage(usual)
        else:  # as sure as the frozen model
            pair = logits[sampled], solution.model.logits(result.features[sample].float())
            tuned, wanted = (by_part(each, solution.multi_label) for each in pair)
            temperature = temperature_for(tuned, wanted.softmax(2))
    batches, known = features[sampled].split(_ROWS_AT_ONCE), (solution.ood_groups[sample], solution.remoteness[sample])
    calibration = calibrate(predictor.network, batches, known[0], temperature, known[1], offsets)
    predictor.calibration = Calibration.of(calibration).to(predictor.device)
    write_checkpoint(stage / LATEST, read_checkpoint(run.checkpoint) | calibration | {"config": plain(recipe)})
    table = result.predicted_by(rows.numpy(), logits / temperature, offsets)
    table.validation[withheld] = True
    metrics = run.metrics | {"checkpoint": LATEST}
    return SavedModel(recipe, table, predictor, metrics, estimate, coverage, tuning, [] if tuning else [_UNSCORED])


def validation_labels(solution: Solution, seed: int) -> Tensor:
    """The rows of a fifth of the labels, in the classes' proportions and in whole groups. Every class keeps one."""
    rows = solution.is_labeled.nonzero()[:, 0]
    count = min(len(rows) // _ONE_LABEL_IN, _MOST_LABELS)
    if count < _FEWEST_LABELS or solution.estimate is None:
        return rows[:0]
    try:
        kept = rows[validation_mask(solution.labels[rows], solution.num_classes, count, seed, solution.cv_groups[rows])]
    except ConfigError:  # too much would have to go for every class to keep a label
        return rows[:0]
    return kept if len(kept) >= _FEWEST_LABELS and len(solution.labels[kept].unique(dim=0)) > 1 else rows[:0]


def _may_mirror(result: Result, solution: Solution) -> bool:
    collection, encoder = result.collection, result.collection.encoder
    pipeline = encoder_pipeline(encoder, collection.section["squash_beyond"])
    return may_mirror(
        lambda batch: solution.model.logits(encoder(batch.to(collection.device)).cpu()),
        Preprocessing(pipeline, "RGB", None, collection.pixel_range),
        *(collection.paths, result.labels, result.table),
    )


def _train(recipe: dict[str, Any], result: Result, withheld: np.ndarray, stage: Path) -> training.Result:
    """In a folder named after all that decides the run, so that the same command resumes it."""
    collection, table = result.collection, result.table
    if changed := [file.path for file in collection.files if file.header and not is_unchanged(file)]:
        raise DataError(f"{changed[0]} has changed since it was read. Start the command again.")
    answers = [(collection.paths[row], text) for row, text in table.answers()]
    answers = list((dict(answers) | {collection.paths[row]: DROP for row in withheld}).items())
    name = hashlib.sha256(repr([config_text(recipe), answers, table.keys, table.labels.tolist()]).encode()).hexdigest()
    home = stage.parent / FINETUNING / name[:16]
    for other in set(home.parent.glob("*")) - {home}:
        remove(other)
    write_csv(made_folder(home) / "answers.csv", ["path", "label"], answers)  # the recipe's own are not in place yet
    config = recipe | {"data": recipe["data"] | {"corrections": [str(home / "answers.csv")] * bool(answers)}}
    try:
        return training.run_config(config, home, resume=True)
    except Interrupted as error:
        raise Interrupted(
            "stopped. The folder's earlier results are untouched, and the same command carries on.", error.args[1]
        ) from None
    finally:
        for file in [*home.glob(LOG), *home.glob("events.out.*")]:
            shutil.copy(file, stage)


@torch.no_grad()
def _outputs(predictor: Predictor, result: Result, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The features and the logits of some of the solution's rows."""
    network = cast(EncodedProbe, predictor.network)
    paths = [result.collection.paths[n] for n in result.rows[rows.numpy()]]
    with predictor.kernels():
        batches = predictor.batches(paths, network.encoder.inference_batch_size())
        features = torch.cat([network.vectors(batch).cpu() for batch in batches])
    return features, torch.cat([predictor.run(part).logits for part in features.split(_ROWS_AT_ONCE)])
