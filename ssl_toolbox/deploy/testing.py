"""`test`: scoring a checkpoint on its run's test set or on other labelled images, alone or against another."""

import itertools
import logging
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.checkpoint import LATEST, METRICS
from ssl_toolbox.core.config.loading import ConfigSource
from ssl_toolbox.core.config.settings import Settings
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import DataError, UserError, first_few
from ssl_toolbox.core.files import as_json
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.core.replacements import require_replacements
from ssl_toolbox.data.dataset import Data, build_dataset, listing
from ssl_toolbox.data.images.decoding import ImageFiles
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.data.tables.rows import join_labels
from ssl_toolbox.deploy.calibrating import Calibration, Reply
from ssl_toolbox.deploy.scoring import TestSet, log_scorecard, pictures_for
from ssl_toolbox.deploy.trained_model import Predictor, load, predictor_of, require_images
from ssl_toolbox.engine.checkpointing.run_folder import CONFIG, RunFolder
from ssl_toolbox.engine.evaluation import Evaluation
from ssl_toolbox.engine.hardware.device import place
from ssl_toolbox.engine.hardware.kernels import configured_device
from ssl_toolbox.engine.input_format import format_for
from ssl_toolbox.engine.logging.journal import format_figures
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.evaluation.classification import Classification
from ssl_toolbox.evaluation.multi_label import MultiLabel
from ssl_toolbox.evaluation.scorecard import Scorecard
from ssl_toolbox.experiments.checkpoints import opened
from ssl_toolbox.models.encoders.interface import encoder_of
from ssl_toolbox.models.stored import is_multi_label, stored_network
from ssl_toolbox.pages import rendering

logger = logging.getLogger(__name__)

TEST_METRICS, TEST_REPORT = f"test_{METRICS}", "test_report.html"
_MOST_LOGITS = 100_000_000

Scored = tuple[Predictor, TestSet, Scorecard]


def evaluate(
    checkpoint: str | Path,
    cfg: ConfigSource | None = None,
    out: str | Path | None = None,
    *,
    overrides: str = "",
    data: str | Path | None = None,
    against: str | Path | None = None,
) -> dict[str, Any]:
    """Evaluates a checkpoint on its run's test set, or on its validation set if there is no other.

    With any of `out`, `data` and `against`, a classifier's figures include each class's, under "scorecard".

    Args:
        out: a folder for the figures, plots and a report.
        data: a folder or table of labelled images to score instead. It may have classes that the model lacks.
        against: another checkpoint, which is scored on the same images.
    """
    with (
        transcript(),
        opened(checkpoint, cfg, overrides, needs_data=data is None) as (stored, config),
        configured_device(config["train"]) as device,
        collectives.process_group(device),
    ):
        folder = None if out is None else made_folder(Path(out).expanduser())
        page = folder and rendering.check_page(folder / TEST_REPORT)
        other = None if against is None else load(against, device=str(device))
        if other and other.multi_label != is_multi_label(stored):
            raise UserError("only one of the two models is multi-label, so they cannot be compared.")
        if data is None:
            metrics, scored = _on_own_set(stored, config, device, folder, other)
        else:
            model = require_images(predictor_of(stored, config, device), checkpoint)
            test_set = TestSet.read(Path(data).expanduser(), model).new_to(model, *filter(None, [other]))
            scored = model, *test_set.scored_by(model)
            metrics = scored[2].headline() | {"step": stored["step"], "seed": config["seed"], "split": "test"}
        if scored:
            model, test_set, scorecard = scored
            if other:
                ours = {other.named_today(name): name for name in scorecard.names}  # either may be the later model
                ours |= {name: name for name in scorecard.names}
                other.classes = [ours.get(name) or model.named_today(name) for name in other.classes]
                if strange := sorted(set(other.classes) - set(scorecard.names)):
                    logger.warning(
                        "Only %s has the class %s, so those answers count as wrong.", against, first_few(strange)
                    )
            comparison = other and scorecard.against(test_set.scored_by(other)[1], str(against))
            metrics |= {"scorecard": scorecard.figures()} | ({"against": as_json(comparison)} if comparison else {})
            log_scorecard(scorecard)
            if comparison:
                logger.info("%s", comparison.in_words())
            if page and not collectives.rank():
                words = dict(command="test", title=checkpoint, origin=data or f"its {metrics['split']} set")
                values = dict(scorecard=scorecard, comparison=comparison, split="these images")
                template = Path(rendering.__file__).with_name("test.html")
                rendering.write_page(
                    page, rendering.render(template, **words, **values, **pictures_for(model, test_set.held))
                )
                logger.info("The report is %s.", page)
        if folder is not None:  # where a run's own metrics are never overwritten
            name = TEST_METRICS if (folder / CONFIG).exists() or (folder / LATEST).exists() else METRICS
            collectives.on_first_rank(lambda: RunFolder(folder).write_metrics(metrics, name))
    return metrics


def _on_own_set(
    stored: dict[str, Any], config: dict[str, Any], device: torch.device, folder: Path | None, other: Predictor | None
) -> tuple[dict[str, Any], Scored | None]:
    """The figures of the run's own evaluator, and a scorecard where one is wanted and can be made."""
    settings, calibration = Settings.of(config), Calibration.of(stored)
    require_replacements(stored, ["datasets", "evaluators"])
    network = place(stored_network(stored, config), device)
    data = build_dataset(
        config["data"],
        config["seed"],
        encoder=lambda: encoder_of(network),
        checkpoint=stored,
        takes=format_for(config, stored),
    )
    if data.multi_label != is_multi_label(stored):
        several, one = ("data", "model") if data.multi_label else ("model", "data")
        raise DataError(f"the {several} is multi-label, but the {one} is not. Check data.multi_label.")
    evaluation = Evaluation(data, settings.evaluation, device)
    if not evaluation.splits:
        raise DataError("the config's data set has no test or validation samples. Give labelled images as --data.")
    split = evaluation.splits[-1]
    if split in data.splits and data.classes != stored["classes"] and not data.unseen_test_classes:
        raise DataError(f"the data has classes {data.classes[:10]}, but the model has {stored['classes'][:10]}.")
    classifies = split in data.splits and type(evaluation.evaluator) in (Classification, MultiLabel)
    classifies = classifies and (len(data.splits[split]) + len(data.classes)) * len(data.classes) <= _MOST_LOGITS
    if other and not classifies:
        raise UserError("--against compares classifiers of up to some thousand classes, on a set of their classes.")

    figures, scored = evaluation.evaluate(network, split, plots_into=folder), None
    if classifies and (folder or other or calibration.negative is not None):
        preprocessing = Preprocessing(
            **(stored["preprocessing"] if data.settings.cache_features else data.preprocessing)
        )
        model = Predictor(network, data.classes, preprocessing, device, data.multi_label, config, calibration)

        def replied(batch: Batch) -> dict[str, torch.Tensor]:
            reply = model.run(batch.views[0])._replace(features=torch.zeros(len(batch)))
            return {name: each for name, each in reply._asdict().items() if each is not None}

        test_set, rows = _test_set(data, split, config), evaluation.collect(replied, split)
        if other and len((new := test_set.new_to(other)).paths) < len(test_set.paths):
            scored = model, *new.scored_by(model)
        else:
            scored = model, test_set, test_set.scorecard(model, [Reply._make(map(rows.get, Reply._fields))])
        figures |= scored[2].headline() if calibration.negative is not None else {}
    if settings.evaluation.eval_both and stored["ema_networks"]:
        raw = evaluation.evaluate(place(stored_network(stored, config, averaged=False), device), split)
        figures |= {f"raw_{name}": value for name, value in raw.items()}
    logger.info(
        "On the %s set, at step %d: %s", split, stored["step"], format_figures(figures) + evaluation.caveat(split)
    )
    return {**figures, "step": stored["step"], "seed": config["seed"], "split": split}, scored


def _test_set(data: Data, split: str, config: dict[str, Any]) -> TestSet:
    samples, classes = data.splits[split], data.classes
    images = listing(config["data"], config["seed"]).splits[split] if data.settings.cache_features else samples
    held = {images.name(position): partial(images.input, position) for position in range(len(images))}
    return TestSet(
        [samples.name(position) for position in range(len(samples))],
        [
            join_labels(itertools.compress(classes, label)) if data.multi_label else classes[label]
            for label in samples.labels.tolist()
        ],
        samples.extras.get("group", torch.arange(len(samples))),
        {} if type(images.items) is ImageFiles else held,
        data.changed_labels.get(split, 0),
    )
