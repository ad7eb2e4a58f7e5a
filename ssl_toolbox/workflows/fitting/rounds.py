"""One round of `fit`, from the data and the answers so far to a folder of results."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ssl_toolbox.core.config_files import config_text
from ssl_toolbox.core.errors import Interrupted, first_few
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.data.lists.corrections import read_corrections
from ssl_toolbox.data.lists.spreadsheets import csv_bytes
from ssl_toolbox.engine.device import select_device
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.reporting.transcript import transcript
from ssl_toolbox.engine.saving.run_folder import RunFolder
from ssl_toolbox.labeling.classifier import FeatureClassifier
from ssl_toolbox.labeling.solution import Solution
from ssl_toolbox.trainers.propagation import Propagation
from ssl_toolbox.workflows.deploying.trained_model import Predictor, load
from ssl_toolbox.workflows.fitting import folder
from ssl_toolbox.workflows.fitting.findings import Findings
from ssl_toolbox.workflows.fitting.history import History
from ssl_toolbox.workflows.fitting.outcome import figures_of, gather_findings, log_summary
from ssl_toolbox.workflows.fitting.recipe import classifier_for, draft_recipe, final_recipe
from ssl_toolbox.workflows.fitting.report import write_report
from ssl_toolbox.workflows.fitting.survey import Survey, survey
from ssl_toolbox.workflows.fitting.tables import write_tables
from ssl_toolbox.workflows.training import Result, run_config

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What stays the same from round to round: `fit`'s arguments, with the data as a config's section."""

    origin: str
    section: dict[str, Any]
    backbone: str | None = None
    image_size: int | None = None
    finetune: int | str = 0
    seed: int = 0
    overrides: str = ""


class FinishedRound(NamedTuple):
    fitter: "Fitter"
    checkpoint: Path
    metrics: dict[str, Any]
    findings: Findings
    predictor: Predictor
    report: str


class Fitter:
    """Runs rounds in a folder that the caller holds. Its classifier keeps what does not depend on the labels."""

    def __init__(self, out: Path, plan: Plan) -> None:
        self.out, self.plan = out, plan
        self._draft = draft_recipe(plan.section, plan.seed, bool(plan.finetune), plan.overrides)
        self.classifier: FeatureClassifier = classifier_for(self._draft)

    def survey(self, answers: Sequence[str]) -> Survey:
        plan, draft = self.plan, self._draft
        section, device = draft["data"] | {"corrections": list(answers)}, select_device(draft["train"]["device"])
        return survey(section, plan.backbone, plan.image_size, draft["seed"], device, plan.finetune)

    def run_round(self, corrections: Sequence[str | Path] = ()) -> FinishedRound:
        out, plan = self.out, self.plan
        files = folder.correction_files(
            [*_listed(self._draft["data"].get("corrections")), *corrections], out, plan.section
        )
        answers = read_corrections(files)
        found = self.survey(files)
        solution = found.fit(self.classifier)
        recipe, uncovered = final_recipe(found, solution, self._draft["seed"], plan.finetune, plan.overrides)
        recipe["data"]["corrections"] = [str(out.absolute() / folder.CORRECTIONS)] if answers else []
        gathered = csv_bytes(["path", "label"], ((image, each.label) for image, each in answers.items()))

        with folder.next_round(out, config_text(recipe), gathered if answers else b"") as stage:
            result = _train(recipe, stage, found, solution, files)
            predictor, history = (
                load(result.checkpoint, recipe, device=recipe["train"]["device"]),
                History(found, solution),
            )
            findings = gather_findings(plan.origin, found, solution, recipe, result, predictor)
            notices = findings.notices + _beyond_the_estimate(uncovered, plan.finetune)
            findings = replace(findings, notices=notices, rounds=history.rounds(out))
            metrics = result.metrics | figures_of(findings)
            history.write(stage)
            write_tables(stage, findings)
            write_report(findings, stage / folder.REPORT)
            RunFolder(stage).write_metrics(metrics)
        log_summary(findings, out)
        report = (out / folder.REPORT).read_text("utf-8")
        return FinishedRound(self, out / result.checkpoint.name, metrics, findings, predictor, report)


def _train(recipe: dict[str, Any], stage: Path, found: Survey, solution: Solution, answers: Sequence[str]) -> Result:
    """Runs the recipe, which is handed the data and the solution that it would otherwise compute again."""
    finetuning = bool(recipe["model"].get("finetune"))

    def build(config: dict[str, Any], device: torch.device, resuming: bool) -> Experiment:
        section = config["data"] | {"corrections": answers}
        data = build_dataset(section, config["seed"]) if finetuning else found.data.with_settings(section)
        experiment = Experiment(config, device, resuming, data)
        if isinstance(experiment.trainer, Propagation) and experiment.trainer.solve and not finetuning and not resuming:
            experiment.trainer.solved = solution
        return experiment

    if finetuning:
        logger.info("Fine-tuning comes next. It takes far longer, and its log gives the time left.")
    try:
        with transcript() as messages, nullcontext() if finetuning else messages.warnings_only():
            return run_config(recipe, stage, resume=True, build=build)
    except Interrupted as error:
        message = "stopped. The folder's earlier results are untouched, and the same command carries on."
        raise Interrupted(message, error.args[1]) from None


def _beyond_the_estimate(uncovered: Sequence[str], finetune: int | str) -> list[str]:
    causes = ["fine-tuning"] * bool(finetune) + [f"the override of {first_few(uncovered, 10)}"] * bool(uncovered)
    if not causes:
        return []
    return [
        f"The estimate does not cover {' or '.join(causes)}. It describes the classifier that training started from, "
        "and not the saved model. A test set scores that."
    ]


def _listed(files: Any) -> list[Any]:
    return [files] if isinstance(files, str | Path) else list(files or ())
