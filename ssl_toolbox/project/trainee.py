"""Training the model that a round saves: the frozen one, or a fine-tuned one unless that loses to it."""

import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.checkpoint import LATEST
from ssl_toolbox.core.config.files import config_text
from ssl_toolbox.core.config.relocation import WRITTEN_IN
from ssl_toolbox.core.config.settings import Settings
from ssl_toolbox.core.errors import Interrupted, TrainingError, first_few
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.data.tables.spreadsheets import csv_bytes
from ssl_toolbox.deploy.trained_model import Predictor, load
from ssl_toolbox.engine.experiment import Experiment, Resuming
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.experiments.training import Result, run_config
from ssl_toolbox.probe.coverage import Coverage
from ssl_toolbox.probe.multi_label import SetEstimate, SetSolution
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project import folder
from ssl_toolbox.project.abstaining import calibrate_frozen
from ssl_toolbox.project.findings import Estimate, Tuning
from ssl_toolbox.project.finetuning import UNSCORED, Finetuning
from ssl_toolbox.project.plan import Plan
from ssl_toolbox.project.recipe import final_recipe, tuned_and_frozen_recipes
from ssl_toolbox.project.survey import Survey
from ssl_toolbox.project.tables import seen_from
from ssl_toolbox.trainers.propagation import Propagation

logger = logging.getLogger(__name__)

_Build = Callable[[dict[str, Any], torch.device, Resuming], Experiment]


@dataclass(frozen=True)
class SavedModel:
    """With the figures that describe it. `tuned_logits` has a row for each unlabelled sample, if it is fine-tuned."""

    recipe: dict[str, Any]
    metrics: dict[str, Any]
    predictor: Predictor
    estimate: Estimate | SetEstimate | None
    coverage: list[Coverage]
    notices: list[str]
    tuning: Tuning | None = None
    tuned_logits: Tensor | None = None


class Trainee:
    """Its runs are handed the data and the solution that their recipes would otherwise compute again.

    Args:
        answers: the review files, which `out` will hold as one if `has_answers`.

    Attributes:
        recipe: the first to run. Without a solution there is nothing to `train`.
    """

    def __init__(
        self,
        found: Survey,
        solution: Solution | SetSolution | None,
        plan: Plan,
        seed: int,
        out: Path,
        answers: Sequence[str],
        has_answers: bool,
    ) -> None:
        self._found, self._solution, self._out, self._answers = found, solution, out, list(answers)
        gathered = [folder.CORRECTIONS] * has_answers
        self._finetuning, self._uncovered = None, list[str]()
        if solution is None or not plan.finetune:
            recipe, self._uncovered = final_recipe(found, solution, seed, plan.overrides)
            self.recipe = self._frozen_recipe = _kept_in(out, recipe, gathered)
            return
        self._finetuning = Finetuning(found, solution, seed)
        held_out = len(self._finetuning.dropped)
        tuned, frozen = tuned_and_frozen_recipes(found, solution, seed, plan.finetune, plan.overrides, held_out)
        self.recipe = _kept_in(out, tuned, gathered + [folder.HELD_OUT] * bool(held_out))
        self._frozen_recipe = _kept_in(out, frozen, gathered)

    def held_out_table(self) -> bytes:
        """The answers with which the recipe drops the validation images; empty if there are none."""
        dropped = self._finetuning.dropped if self._finetuning else []
        return csv_bytes(["path", "label"], seen_from(self._out, dropped)) if dropped else b""

    def train(self, stage: Path) -> SavedModel:
        if (finetuning := self._finetuning) is None:
            return self._frozen(stage)
        finetuning.announce()
        try:
            result, predictor = _run(self.recipe, stage, self._on_images, verbose=True)
        except TrainingError as error:
            frozen = self._frozen_instead(stage)
            notice = f"The frozen model is saved, since fine-tuning {error}"
            return replace(frozen, notices=[notice, *frozen.notices])
        tuning = finetuning.compare(predictor)
        if tuning and not tuning.kept:
            logger.info("The tuned model is worse on the validation labels, so the frozen one is saved instead.")
            return replace(self._frozen_instead(stage), tuning=tuning)
        logits, estimate, coverage = finetuning.keep(result.checkpoint, predictor)
        _link_best(result)
        notices = [] if tuning else [UNSCORED]
        return SavedModel(self.recipe, result.metrics, predictor, estimate, coverage, notices, tuning, logits)

    def _frozen_instead(self, stage: Path) -> SavedModel:
        folder.start_over(stage, config_text(self._frozen_recipe))
        return self._frozen(stage)

    def _frozen(self, stage: Path) -> SavedModel:
        recipe, solution = self._frozen_recipe, self._solution
        assert solution is not None
        result, predictor = _run(recipe, stage, self._on_features, verbose=False)
        calibrate_frozen(result.checkpoint, predictor, self._found, solution)
        _link_best(result)
        notices = [_beyond_the_estimate(self._uncovered)] if self._uncovered else []
        return SavedModel(recipe, result.metrics, predictor, solution.estimate, solution.coverage(), notices)

    def _on_features(self, config: dict[str, Any], device: torch.device, resuming: Resuming) -> Experiment:
        section, interval = config["data"] | {"corrections": self._answers}, Settings.of(config).train.eval_interval
        data = self._found.data.with_settings(section, interval)
        if self._finetuning:  # any pipelines among the overrides were meant for its images
            data = replace(data, labeled_pipelines=[[]], unlabeled_pipelines=[[]], eval_pipeline=[])
        experiment = Experiment(config, device, resuming, data)
        if isinstance(experiment.trainer, Propagation) and experiment.trainer.solve and not resuming:
            experiment.trainer.solved = self._solution
        return experiment

    def _on_images(self, config: dict[str, Any], device: torch.device, resuming: Resuming) -> Experiment:
        assert self._finetuning is not None
        # The recipe's own files are not in their place yet, and their paths start from there.
        with tempfile.TemporaryDirectory() as scratch:
            table, dropped = Path(scratch, folder.HELD_OUT), self._finetuning.dropped
            table.write_bytes(csv_bytes(["path", "label"], dropped))
            section = config["data"] | {"corrections": self._answers + [str(table)] * bool(dropped)}
            data = build_dataset(section, config["seed"], eval_step=Settings.of(config).train.eval_interval)
        return Experiment(config, device, resuming, data)


def _kept_in(out: Path, recipe: dict[str, Any], corrections: Sequence[str]) -> dict[str, Any]:
    """The recipe as the folder `out` keeps it, beside the named files of answers."""
    home = os.path.realpath(out)
    data = recipe["data"] | {"corrections": [os.path.join(home, name) for name in corrections]}
    return recipe | {"data": data, WRITTEN_IN: home}


def _run(recipe: dict[str, Any], stage: Path, build: _Build, verbose: bool) -> tuple[Result, Predictor]:
    try:
        with transcript() as messages, nullcontext() if verbose else messages.warnings_only():
            result = run_config(recipe, stage, resume=True, build=build)
    except Interrupted as error:
        message = "stopped. The folder's earlier results are untouched, and the same command carries on."
        raise Interrupted(message, error.args[1]) from None
    return result, load(result.checkpoint, recipe, device=recipe["train"]["device"])


def _link_best(result: Result) -> None:
    if result.checkpoint.name == LATEST and result.metrics.get("best", {}).get("step") == result.metrics["step"]:
        folder.link_best(result.out)


def _beyond_the_estimate(uncovered: Sequence[str]) -> str:
    return (
        f"The estimate does not cover the override of {first_few(uncovered, 10)}. It describes the classifier that "
        "training started from, and not the saved model. A test set scores that."
    )
