"""One round of `fit`, from the data and the answers so far to a folder of results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.checkpoint import LATEST
from ssl_toolbox.core.config.files import config_text
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.data.tables.corrections import read_corrections
from ssl_toolbox.data.tables.spreadsheets import csv_bytes
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.engine.checkpointing.run_folder import RunFolder
from ssl_toolbox.engine.hardware.kernels import configured_device, configured_kernels
from ssl_toolbox.project import folder
from ssl_toolbox.project.advice import Adviser
from ssl_toolbox.project.findings import Findings
from ssl_toolbox.project.history import History
from ssl_toolbox.project.outcome import figures_of, gather_findings, log_summary, predictions_of
from ssl_toolbox.project.plan import Plan
from ssl_toolbox.project.recipe import classifier_for, draft_recipe
from ssl_toolbox.project.report.page import write_report
from ssl_toolbox.project.spelling import near_misses
from ssl_toolbox.project.survey import Survey, survey
from ssl_toolbox.project.tables import seen_from, write_tables
from ssl_toolbox.project.trainee import Trainee


class FinishedRound(NamedTuple):
    """Until two classes have a label, there is no `predictor`, and no file at `checkpoint`."""

    fitter: "Fitter"
    checkpoint: Path
    metrics: dict[str, Any]
    findings: Findings
    predictor: Predictor | None
    report: str


class Fitter:
    """Runs rounds in a folder that the caller holds. Its classifier keeps what does not depend on the labels.

    Args:
        ask: answers a yes-or-no question.
    """

    def __init__(self, out: Path, plan: Plan, ask: Callable[[str], bool] | None = None) -> None:
        self.out, self.plan, self._ask = out, plan, ask
        self.classifier = classifier_for(self._draft())

    def adviser(self, answers: Sequence[str], finetune: int | str = 0) -> Adviser:
        """Reads the data under these review files, and gets its features unless `finetune` is bound to fail."""
        plan, draft = self.plan, self._draft()
        section = draft["data"] | {"corrections": list(answers)}
        with launcher.acting_alone(), configured_device(draft["train"]) as device:
            found = survey(section, plan.backbone, plan.image_size, draft["seed"], device, finetune)
        return Adviser(found, self.classifier)

    def run_round(self, corrections: Sequence[str | Path] = ()) -> FinishedRound:
        with launcher.acting_alone(), configured_kernels(self._draft()["train"]):
            return self._round(corrections)

    def _round(self, corrections: Sequence[str | Path]) -> FinishedRound:
        out, draft = self.out, self._draft()
        files = folder.correction_files(
            [*_listed(draft["data"].get("corrections")), *corrections], out, self.plan.section
        )
        for run in dict.fromkeys(Path(file).parent for file in files):
            if (run / folder.PLAN).exists() and not run.is_relative_to(out.resolve()):
                self.plan = self.plan.with_classes_of(Plan.read(run))
        adviser, notices = self._with_spelling_settled(files)
        found, advice = adviser.found, adviser.advise()
        model, pixel_range = found.config["model"], found.data.preprocessing.get("pixel_range")
        if pixel_range:
            self.plan = replace(self.plan, section=self.plan.section | {"pixel_range": pixel_range})
        self.plan = plan = replace(self.plan, backbone=model.get("backbone"), image_size=model.get("image_size"))
        answers, solution = _gathered(files, found, out), advice.solution
        trainee = Trainee(found, solution, plan, draft["seed"], out, files, bool(answers))

        with folder.next_round(out, config_text(trainee.recipe), answers, trainee.held_out_table()) as stage:
            metrics: dict[str, Any] = {}
            predictor = None
            if solution is None:
                predictions = advice.predictions((advice.labels == NO_LABEL).nonzero()[:, 0].tolist())
                findings = gather_findings(plan.origin, advice, trainee.recipe, predictions, metrics)
            else:
                saved = trainee.train(stage)
                metrics, predictor = saved.metrics, saved.predictor
                predictions = predictions_of(found, solution, predictor, saved.tuned_logits)
                history = History(advice, solution)
                history.write(stage, saved.estimate)
                findings = replace(
                    gather_findings(plan.origin, advice, saved.recipe, predictions, metrics),
                    estimate=saved.estimate,
                    coverage=saved.coverage,
                    tuning=saved.tuning,
                    rounds=history.rounds(out),
                )
                notices += saved.notices
            findings = replace(findings, notices=notices + findings.notices)
            metrics = metrics | figures_of(findings)
            write_tables(stage, out, findings, advice.label_rows(predictions))
            write_report(findings, stage / folder.REPORT, pixel_range)
            RunFolder(stage).write_metrics(metrics)
            plan.write(stage, out)
        log_summary(findings, out)
        report = (out / folder.REPORT).read_text("utf-8")
        return FinishedRound(self, out / LATEST, metrics, findings, predictor, report)

    def _draft(self) -> dict[str, Any]:
        plan = self.plan
        return draft_recipe(plan.data_section(), plan.seed, bool(plan.finetune), plan.overrides)

    def _with_spelling_settled(self, answers: Sequence[str]) -> tuple[Adviser, list[str]]:
        """Asks about each new class that looks like a misspelt one, or else gives a notice of it."""
        adviser = self.adviser(answers, self.plan.finetune)
        misses = near_misses(adviser.found, self.plan)
        if self._ask is None or not misses:
            return adviser, [miss.notice() for miss in misses]
        for miss in misses:
            if self._ask(miss.question()):
                self.plan = self.plan.with_class_renamed(miss.written, self.plan.renamed.get(miss.likely, miss.likely))
            else:
                self.plan = self.plan.with_class(miss.written)
        return self.adviser(answers), []


def _gathered(files: Sequence[str], found: Survey, out: Path) -> bytes:
    """All the answers as one file; empty without any."""
    answers = read_corrections(files, [*found.names, *found.data.dropped, *found.data.unreadable]) if files else {}
    rows = seen_from(out, ((image, answer.label) for image, answer in answers.items()))
    return csv_bytes(["path", "label"], rows) if answers else b""


def _listed(files: Any) -> list[Any]:
    return [files] if isinstance(files, str | Path) else list(files or ())
