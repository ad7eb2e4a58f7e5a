"""A project: settings, images and answers, from which a round is solved and saved."""

import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.checkpoint import LATEST, METRICS
from ssl_toolbox.core.errors import ConfigError, DataError, RunFolderError, UserError, counted, first_few, suggest
from ssl_toolbox.core.files import as_json
from ssl_toolbox.data.tables.corrections import Ask
from ssl_toolbox.data.tables.paths import as_list
from ssl_toolbox.data.tables.rows import names_in
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.engine.checkpointing.run_folder import LOG, RunFolder
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.models.encoders.pretrained import DEFAULT_BACKBONE
from ssl_toolbox.project import folder
from ssl_toolbox.project.answer_files import AnswerFiles, Corrections, adopt_classes, lenders_of
from ssl_toolbox.project.answer_log import AnswerLog
from ssl_toolbox.project.auditing.held_out import held_out_table
from ssl_toolbox.project.classes import find
from ssl_toolbox.project.collection import Backbone, Collection
from ssl_toolbox.project.findings import Findings
from ssl_toolbox.project.finetuning.recipe import check_tuning
from ssl_toolbox.project.finetuning.verdict import save_finetuned
from ssl_toolbox.project.frozen import frozen_recipe, save_frozen
from ssl_toolbox.project.index_file import kept_index
from ssl_toolbox.project.inventory import Inventory
from ssl_toolbox.project.labels import DROPPED, Labels
from ssl_toolbox.project.recipe import backbones_for, check_overrides, frozen_config
from ssl_toolbox.project.report.page import report_page
from ssl_toolbox.project.rounds import files_of, findings_of
from ssl_toolbox.project.settings import ProjectSettings, several
from ssl_toolbox.project.solving import Result
from ssl_toolbox.project.summary import figures_of, log_summary
from ssl_toolbox.project.table import Table
from ssl_toolbox.project.teaching import check_minutes
from ssl_toolbox.trainers import build_trainer
from ssl_toolbox.trainers.propagation import Propagation

logger = logging.getLogger(__name__)

_START_ANEW = f"fit into a new --out, with the old {folder.CORRECTIONS} as --corrections."


class SavedRound(NamedTuple):
    """Until two classes have a label, there is no `predictor`, and no file at `checkpoint`."""

    checkpoint: Path
    metrics: dict[str, Any]
    findings: Findings
    predictor: Predictor | None
    report: str


class Project:
    """Made by `open` or `read`. It reads the settings and the images, and brings the answer log up to date.

    Args:
        writable: the caller holds the folder. Otherwise nothing in it changes.
        ask: answers a yes-or-no question, such as whether an answer names a new class.
        loaded: the backbone of an earlier round.
        changes: the arguments of `ProjectSettings.changed`.
    """

    def __init__(
        self,
        out: Path,
        writable: bool,
        corrections: Corrections = (),
        classes: Sequence[str] = (),
        loaded: Backbone | None = None,
        ask: Ask | None = None,
        **changes: Any,
    ) -> None:
        self.out, self._writable, stored = out, writable, ProjectSettings.read(out)
        classes = [classes] if isinstance(classes, str) else list(map(str, classes))
        changes["remove"] = [
            *several(changes.get("remove")),
            *_among_images(corrections, changes.get("data"), stored),
        ]
        self.settings = settings = stored.changed(out, unsorted=bool(classes) or None, classes=classes, **changes)
        check_minutes(settings.minutes)
        if changes.get("minutes") and not settings.finetune:
            raise UserError("--minutes is the time for fine-tuning. Add --finetune, or remove it.")
        check_overrides(changes.get("overrides") or "", settings.finetune, out)
        self.config = frozen_config(
            settings.data_section(),
            backbones_for(settings.backbone, settings.finetune),
            settings.image_size,
            settings.seed,
            settings.overrides,
        )
        trainer = cast(Propagation, build_trainer(self.config["train"]["trainer"]))
        self.classifier, self._tuned_classifier = (trainer.classifier(self.config["seed"]) for _ in range(2))
        self._tuned: Collection | None = None
        self.collection = Collection(self.config, out / folder.CACHE / "files.json", writable, loaded)

        self.log = log = AnswerLog(out / folder.ANSWERS)
        if folder.manifest(out) and not (out / folder.ANSWERS).exists():
            raise RunFolderError(f"{out / folder.ANSWERS} is missing. Restore it, or {_START_ANEW}")
        if log.history and settings.multi_label != stored.multi_label:
            raise UserError(f"the answers in {out} are for the other form of labels, so {_START_ANEW}")
        for other in [out] * (not log.entries and folder.is_fit_folder(out)) + lenders_of(corrections, out):
            adopt_classes(log, other)
        log.declare("--classes", classes)
        self._check_new_batches(set(settings.added) - set(stored.added))
        self.inventory = Inventory(out, self.collection, log, settings.data == stored.data)
        held = sorted(names_in(self.collection.records[self.collection.count :], settings.multi_label))
        if not self.collection.source_labels:  # the answers have yet to name the classes of the test set
            log.declare("test set", [name for name in held if find(name, log.classes.spellings()) is None])
        known = log.classes.spellings() | log.classes.of_source  # a name keeps its class, whatever that is called later
        found = {name: find(name, known) for name in held if name not in log.classes.of_source}
        log.append("test set", sources={name: number for name, number in found.items() if number is not None})
        self._note_saved()
        self.answer_files = AnswerFiles(out, self.collection, self.inventory, log, ask)
        self.answer_files.take_typed()
        self.answer_files.take(corrections)
        if writable and folder.is_fit_folder(out) and settings == stored:  # other settings may yet be refused
            self._keep_answers()

    @classmethod
    @contextmanager
    def open(cls, out: Path, **arguments: Any) -> Iterator[Self]:
        """Holds the folder, which need not exist yet, so that no other command writes into it meanwhile."""
        with folder.held(out):
            yield cls(out, True, **arguments)

    @classmethod
    def read(cls, out: Path, **arguments: Any) -> Self:
        """For a command that only reads a project, also while another holds it. The `arguments` leave no trace."""
        folder.require_project(out)
        with ExitStack() as stack:
            arguments = {name: value for name, value in arguments.items() if value}
            try:
                stack.enter_context(folder.held(out))
            except RunFolderError:
                return cls(out, False, **arguments)
            if arguments and not (out / folder.ANSWERS).exists():
                cls(out, True)  # which binds the answers of an old folder to their pictures
            project = cls(out, not arguments, **arguments)
        project.log.file, project._writable = None, False
        return project

    def labels(self) -> Labels:
        return Labels(self.collection, self.inventory, self.log)

    def prepare(self, finetuning: bool = False) -> Labels:
        """Says what the data holds and refuses what cannot work, before the features, which may take long."""
        collection, labels, settings = self.collection, self.labels(), self.settings
        _announce(labels, collection)
        if not collection.has_images and (settings.backbone or settings.image_size or settings.finetune):
            raise DataError("the data is feature vectors already, so it takes no backbone, image size or fine-tuning.")
        if finetuning and settings.finetune:
            check_tuning(collection, settings.finetune, settings.overrides)
        if settings.pixel_range and "pixel_range" not in settings.overrides:
            collection.require_suitable_range(np.flatnonzero(self._saved_rows[: collection.count] < 0))
        self._negative()
        self.classifier.set_params(widths=collection.widths)
        collection.find_leaks(np.flatnonzero(labels.codes == DROPPED))
        return self.labels()

    def solve(self, labels: Labels | None = None, rows: np.ndarray | None = None) -> Result:
        """By default for today's labels, on the images that are not dropped. One thread at a time may call it."""
        labels = labels or self.prepare()
        rows = np.flatnonzero(labels.codes >= NO_LABEL) if rows is None else rows
        if not len(rows):
            raise DataError("every image is dropped. Give some of them a label again.")
        with kept_index(self.classifier, self.out / folder.CACHE / "feature_index.pt", self._writable):
            return Result(self.collection, labels, self.inventory, rows, self.classifier)

    def tuned(self, result: Result) -> Result:
        """The same with the latest round's tuned backbone, if it has one."""
        if not (file := self.out / folder.TUNED / folder.TUNED_BACKBONE).exists():
            return result
        self._tuned = self._tuned or self.collection.with_backbone(file)
        return self._with_backbone(result, self._tuned)

    def save(self, result: Result, started: float | None = None) -> SavedRound:
        """Makes it the project's latest round. A round that repeats the last one changes no file.

        The minutes for fine-tuning count from `started`, by `time.monotonic`.
        """
        out, settings, self._tuned = self.out, self._settled(), None
        with transcript() as messages, folder.new_stage(out) as stage:
            recipe = frozen_recipe(self.config, result, out)
            if leaked := [self.collection.paths[row] for row in self.collection.leaks if self.collection.has_images]:
                scored = {self.collection.paths[row] for rows in result.labels.evaluated.values() for row in rows}
                recipe["data"]["exclude"] = sorted({*settings.removed, *leaked, *self.collection.taken_out} - scored)
            if settings.finetune and result.solution:
                join = lambda frozen, file: self._with_backbone(frozen, self.collection.with_backbone(file))  # noqa: E731
                result, model = save_finetuned(result, recipe, settings, join, stage, started or time.monotonic())
            else:
                model = save_frozen(recipe, result, settings, stage)
            held_out = held_out_table(result)
            findings = findings_of(settings.origin, result, model, held_out, folder.rounds(out))
            metrics = model.metrics | figures_of(findings, self.inventory.relative)
            report = report_page(findings, self.collection.pixel_range, model.predictor)
            files = files_of(model, findings, held_out, out) | {folder.SETTINGS: settings.as_json(out)}
            outcome = b"".join(files.values()) + json.dumps(metrics | {"seconds": 0, "history": 0}).encode()
            if comparison := findings.rounds and findings.rounds[-1].comparison:
                metrics["against"] = as_json(comparison)
            RunFolder(stage).write_metrics(metrics)
            if model.predictor and result.labels.evaluated:
                folder.link_best(stage)
            with (stage / LOG).open("ab", buffering=0) as log:
                messages.copy_to(log)
            self._keep_answers()
            if not folder.finish_round(stage, files | {folder.REPORT: report.encode()}, outcome):
                logger.info("Nothing has changed since the last round, so its files stay as they are.")
                findings = replace(findings, rounds=findings.rounds[:-1])
                report = (out / folder.REPORT).read_text("utf-8")
                metrics = json.loads((out / METRICS).read_bytes())
        self._note_saved()
        log_summary(findings, out)
        return SavedRound(out / LATEST, metrics, findings, model.predictor, report)

    def saved_table(self, labels: Labels) -> Table | None:
        """The latest round's, in today's rows and names. A round that predates the answer log has none."""
        return self._saved and self._saved.aligned(Table.of(self.collection, self.inventory, labels), labels)

    def unsaved(self, labels: Labels) -> tuple[np.ndarray, bool]:
        """Marks the images whose answer has changed since the last round, and tells whether any, or a class, has."""
        marks, entries = np.zeros(len(self.collection.files), bool), self.log.entries
        if not (saved := self._saved):
            for key, history in self.log.history.items():
                is_new = any(entries[number]["via"] != folder.CORRECTIONS for _, number in history)
                marks[list(self.inventory.copies_of.get(key, {}).values())] = is_new
            return marks, bool(marks.any())
        texts = [labels.renamed(text, saved.numbers) for text in saved.texts]
        rows, now = self._saved_rows, {row: labels.text_at(row) for row in np.flatnonzero(labels.confirmed).tolist()}
        then = {
            row: texts[code] if (code := saved.labels[rows[row]]) >= 0 else None
            for row in np.flatnonzero(saved.confirmed[rows] & (rows >= 0)).tolist()
        }
        marks[[row for row, _ in then.items() ^ (now | labels.answered).items()]] = True
        classes = {name for text in texts for name in labels.split(text)}
        return marks, bool(marks.any()) or texts != saved.texts or classes != set(labels.names)

    def _with_backbone(self, result: Result, tuned: Collection) -> Result:
        with kept_index(self._tuned_classifier, self.out / folder.CACHE / "tuned_index.pt", self._writable):
            return result.with_backbone(tuned, self._tuned_classifier)

    def _note_saved(self) -> None:
        self._saved = table = Table.read(self.out, with_held_out=True)
        copies = [*self.inventory.copies, *(each.copy for each in self.inventory.held_out.values())]
        self._saved_rows = (
            table.rows_for([file.key for file in self.collection.files], copies) if table else np.zeros(0, int)
        )

    def _keep_answers(self) -> None:
        """A new project is on disk only with its first round, and an old folder's log appears whole or not at all."""
        self.log.write_to(self.out / folder.ANSWERS)
        self.inventory.write()

    def _settled(self) -> ProjectSettings:
        """With what was chosen or measured for this data, which later rounds must not choose anew."""
        collection, settings = self.collection, replace(self.settings, negative=self._negative())
        if not collection.has_images:
            return settings
        listed = [each.path for each in collection.records if each.line is not None]
        from_here = (
            listed and not any(map(os.path.isabs, listed)) and not os.path.samefile(Path(settings.data).parent, ".")
        )
        return replace(
            settings,
            backbone=settings.backbone or DEFAULT_BACKBONE,
            image_size=collection.encoder.image_size,
            pixel_range=collection.pixel_range and list(collection.pixel_range),
            unsorted=bool(collection.section.get("unsorted")),
            root=settings.root or (os.getcwd() if from_here else None),
        )

    def _negative(self) -> str:
        """Today's name of the operating point's class."""
        if not (name := self.settings.negative):
            return ""
        names, number = self.labels().names, find(name, self.log.classes.spellings())
        if number is None or self.log.classes.name_of(number) not in names:
            raise ConfigError(f"there is no class '{name}'. {suggest(name, names)}", "--negative")
        return self.log.classes.name_of(number)

    def _check_new_batches(self, batches: set[str]) -> None:
        """Folders by day or by camera must not become classes."""
        rows = list(zip(self.collection.paths, self.collection.records, strict=True))
        for batch in batches:
            own, others = (
                names_in(each for path, each in rows if path.startswith(batch + os.sep) == inside)
                for inside in (True, False)
            )
            known = dict.fromkeys([*others, *self.log.classes.spellings()], 0)
            if not own and os.path.dirname(batch) == self.settings.data:
                raise DataError(
                    f"{batch} is part of the data already. If its images have no labels, use --add-unlabeled."
                )
            if own and os.path.isdir(batch) and all(find(name, known) is None for name in own):
                raise DataError(
                    f"no folder in {batch} is named after a class ({first_few(sorted(own))}). If they are new classes, "
                    "name one after --classes. If the images have no labels, use --add-unlabeled."
                )


def _among_images(corrections: Any, data: Any, stored: ProjectSettings) -> list[str | Path]:
    """The files of answers that lie in the data's folder, where they would be taken for its labels."""
    data = stored.data if data is None else data
    files = [] if hasattr(corrections, "items") or not isinstance(data, str | Path) else as_list(corrections)
    return [file for file in files if Path(file).expanduser().resolve().parent == Path(data).expanduser().resolve()]


def _announce(labels: Labels, collection: Collection) -> None:
    codes, counts = labels.codes[labels.codes >= NO_LABEL], labels.class_counts()
    if len(set(codes.tolist())) == 1 and codes[0] >= 0:
        raise DataError(
            f"the data has only the class '{labels.texts[codes[0]]}'. Label images of at least two "
            "classes, or give the folder that holds the unsorted images themselves."
        )
    sizes = first_few((f"{name} {size:,}" for name, size in zip(labels.names, counts, strict=True)), 30)
    logger.info(
        "Found %s in %s%s, and %s unlabelled%s%s.",
        *(counted(int((codes >= 0).sum()), "labelled sample"), counted(len(counts), "class", "classes")),
        *(f" ({sizes})" * bool(counts), f"{(codes < 0).sum():,}"),
        "" if collection.groups is None else f", in {counted(len(collection.groups.unique()), 'group')}",
        "".join(f"; {len(rows):,} set aside as '{name}'" for name, rows in labels.evaluated.items()),
    )
