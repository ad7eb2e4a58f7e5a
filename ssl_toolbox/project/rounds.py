"""Writing a round: the model, and the tables, figures and report that come from its one table."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.checkpoint import METRICS
from ssl_toolbox.core.config.files import config_text
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.paths import as_list, paths_from
from ssl_toolbox.data.tables.spreadsheets import csv_bytes
from ssl_toolbox.migrations.fit_folders import old_predictions
from ssl_toolbox.probe.operating_point import OperatingPoint
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project import folder
from ssl_toolbox.project.auditing.issues import audit_of
from ssl_toolbox.project.calibration import labels_at
from ssl_toolbox.project.findings import Findings, Issue, LabelIssue, OpenVote, Prediction, Round
from ssl_toolbox.project.frozen import SavedModel
from ssl_toolbox.project.labels import Labels
from ssl_toolbox.project.signoff import Trial
from ssl_toolbox.project.solving import Result
from ssl_toolbox.project.table import LabelRow, Table

TO_LABEL, _ROUNDS_SHOWN, _ROUNDS_TESTED = 100, 8, 3
_SETTLED = 0.9  # the probability of a consensus that needs no further vote


def findings_of(
    origin: str, result: Result, model: SavedModel, held_out: Table | None, earlier: list[Path]
) -> Findings:
    """`earlier` are the folders of the rounds before."""
    collection, labels, solution, table = result.collection, result.labels, result.solution, model.table
    paths, metrics, unlabeled = collection.paths, model.metrics, np.flatnonzero(table.labels == NO_LABEL)
    columns = (each[unlabeled].tolist() for each in (table.best, table.confidence, table.unknown_scores))
    predictions = {
        row: Prediction(paths[row], table.text(code), confidence, score)
        for row, code, confidence, score in zip(unlabeled.tolist(), *columns, strict=True)
    }
    trial = Trial(result, model.predictor, held_out) if model.predictor and labels.evaluated else None
    to_label = list(dict.fromkeys([*table.to_settle(), *result.to_label(TO_LABEL).tolist()]))[:TO_LABEL]
    by_names = {
        row: predictions[row]._replace(label=table.text(code), confidence=float(table.zero_shot_confidence[row]))
        for row in to_label
        if (code := table.zero_shot[row]) >= 0
    }
    queue = [by_names.get(row) or predictions[row] for row in to_label]
    known = torch.from_numpy(np.flatnonzero(((table.labels == NO_LABEL) & ~table.unknown)[result.rows]))
    for part in known.split(CHUNK_ROWS) if model.operating_point and len(known) else ():  # as `predict` answers them
        codes, chances = labels_at(cast(OperatingPoint, model.operating_point), result, part)
        for row, code, chance in zip(result.rows[part.numpy()].tolist(), codes.tolist(), chances.tolist(), strict=True):
            predictions[row] = predictions[row]._replace(label=table.text(code), confidence=chance)
    duplicates, whole = defaultdict(list), table.joined(held_out) if held_out else table
    for row in np.flatnonzero(np.bincount(whole.duplicate_of)[whole.duplicate_of] > 1):
        duplicates[whole.duplicate_of[row]].append((paths[row], whole.text(whole.labels[row]) or None))
    findings = Findings(
        origin=origin,
        recipe=_in_words(model, solution),
        classes=labels.names,
        class_counts=result.class_counts,
        estimate=model.estimate,
        noise_rate=result.frozen.noise_rate if result.frozen else None,
        issues=result.issues(),
        predictions=list(predictions.values()),
        to_label=queue,
        duplicates=list(duplicates.values()),
        leaks=[(paths[row], paths[original]) for row, original in collection.leaks.items()],
        taken_out=list(collection.taken_out),
        unreadable={paths[row]: reason for row, reason in sorted(collection.unreadable.items())},
        training_curve=[(int(step), loss) for step, loss in metrics.get("losses", ())],
        test=metrics if solution and "test" in labels.evaluated else None,
        val=metrics["history"][-1] if solution and "val" in labels.evaluated else None,
        labeled_sets=int((table.labels >= 0).sum()) if labels.multi_label else None,
        annotators=result.annotators(),
        open_votes=sorted(_open_votes(result), key=lambda each: each.confidence),
        notices=[*model.notices, *result.notices()],
        unlike=result.frozen.misfit.unlike if result.frozen else 0.0,
        has_model=solution is not None,
        coverage=model.coverage,
        suggested_by_names={paths[row] for row in by_names},
        rounds=list(_earlier_rounds(result, earlier, trial)),
        tuning=model.tuning,
        answers_aside=labels.aside,
        audit=audit_of(result, held_out),
        scorecard=trial.scorecard if trial else None,
        operating_point=model.operating_point,
        unknown_groups=[[paths[row] for row in group] for group in result.look_alikes(result.table.unknown)],
    )
    findings.notices.extend(findings.test_notices())
    return findings


def files_of(model: SavedModel, findings: Findings, held_out: Table | None, out: Path) -> dict[str, bytes]:
    """The recipe and the tables. Their paths start from `out`, so a project can be moved."""
    table, relative, named = model.table, paths_from(out), findings.suggested_by_names
    to_label = [
        (*each, "", *["model-labelled from the names" * (each.path in named)] * bool(named))
        for each in findings.to_label
    ]
    whole = table.joined(held_out) if held_out else table
    always: dict[str, Any] = {
        folder.ISSUES: (
            [*LabelIssue._fields, "label"],
            [(*each, "") for each in findings.issues + findings.audit.held_out],
        ),
        folder.issues_name(out): (
            Issue._fields,
            [(*each[:-1], relative(each.other_path)) for each in findings.audit.issues],
        ),
        folder.labels_name(out): (LabelRow._fields, table.label_rows()),
        folder.PREDICTIONS: (Prediction._fields, findings.predictions),
        folder.TO_LABEL: (
            ["path", "suggested_label", *Prediction._fields[2:], "label", *["note"] * bool(named)],
            to_label,
        ),
    }
    if_any: dict[str, Any] = {
        folder.TO_VOTE: ([*OpenVote._fields, "label"], [(*each, "") for each in findings.open_votes]),
        folder.CORRECTIONS: (["path", "label"], [(whole.paths[row], text) for row, text in whole.answers()]),
        folder.VALIDATION: (["path", "label"], [(table.paths[row], DROP) for row in np.flatnonzero(table.validation)]),
    }
    files = {
        name: csv_bytes(header, ((relative(path), *rest) for path, *rest in rows))
        for name, (header, rows) in (always | if_any).items()
        if name in always or rows
    }
    if findings.annotators:
        rows = [
            (each.name, each.votes, *each.accuracy, ", ".join("{} as {} ({})".format(*one) for one in each.mistakes))
            for each in findings.annotators
        ]
        files[folder.ANNOTATORS] = csv_bytes(
            ["annotator", "votes", "accuracy", "low", "high", "typical_mistakes"], rows
        )
    return files | {
        folder.RECIPE: (folder.RECIPE_HEADER + config_text(model.recipe)).encode(),
        folder.TABLE: table.as_bytes(held_out),
    }


def _open_votes(result: Result) -> Iterator[OpenVote]:
    """The images whose consensus is unsure, or is a class that nobody voted for."""
    if not (crowd := result.crowd):
        return
    table, votes, given = result.table, crowd.parts[0].votes, defaultdict(list)
    for row, vote in zip(result.rows[crowd.rows[votes.samples].numpy()].tolist(), votes.classes.tolist(), strict=True):
        given[row].append(table.texts[vote])
    for row, own in given.items():
        if table.doubted[row] or table.right[row] < _SETTLED:
            tally = ", ".join(f"{text} ({times})" for text, times in Counter(own).most_common())
            yield OpenVote(
                result.collection.paths[row], table.text(table.consensus[row]), float(table.right[row]), tally
            )


def _earlier_rounds(result: Result, homes: list[Path], trial: Trial | None) -> Iterator[Round]:
    """Each is scored on the test set, or else on today's labels, by what its frozen model predicted without them."""
    table, labels, solution = result.table, result.labels, result.frozen
    for number, home in list(enumerate(homes, 1))[-(_ROUNDS_TESTED if trial else _ROUNDS_SHOWN) :] if solution else ():
        if earlier := Table.read(home):
            aligned, count = earlier.aligned(table, labels), int((earlier.labels >= 0).sum())
            predictions = Labels.recoded(
                np.where(aligned.scored, aligned.frozen_predictions, NO_LABEL), aligned.texts, table.texts
            )
            known = aligned.scored & (aligned.frozen_predictions >= 0)
        elif old := old_predictions(home, result.collection.paths[: len(table.paths)]):
            predictions, count = Labels.recoded(np.arange(len(old[0])), old[0], table.texts), old[1]
            known = np.array(old[0]) != ""
        if solution and (earlier or old) and (known.any() or trial):
            estimate: dict[str, Any] = {}
            with suppress(OSError, ValueError):
                estimate = json.loads((home / METRICS).read_bytes())["estimate"] or {}
            ours = (torch.from_numpy(each[result.rows]) for each in (predictions == table.labels, known))
            comparison = trial.against(home, f"round {number}") if trial else None
            lead = comparison.gain if comparison else None if trial else solution.lead_over(*ours)
            yield Round(number, count, estimate.get("accuracy", {}).get("value"), lead, comparison)


def _in_words(saved: SavedModel, solution: Solution | None) -> dict[str, str]:
    model, trainer = saved.recipe["model"], dict(saved.recipe["train"]["trainer"])
    trainer.pop("layer_weights", None)
    words = {"Features": "given by you"}
    if "backbone" in model:
        names = " and ".join(map(str, as_list(model["backbone"])[: -1 if saved.tuned else None]))
        words = {"Backbone": f"{names}, pretrained, frozen", "Image size": f"{model['image_size']} px"}
    if solution is None:
        return words
    if saved.tuned:
        tuned, steps = saved.tuned["model"], saved.tuned["train"]["total_steps"]
        part = {"lora": "LoRA", "all": "all blocks"}.get(tuned["finetune"], f"{tuned['finetune']} blocks")
        words["Tuned backbone"] = (
            f"{tuned['backbone']} at {tuned['image_size']} px, {part}, {steps:,} steps of FixMatch"
        )
    if "depths" in model:
        shares = zip(model["depths"], solution.mean_layer_weights, strict=True)
        words["Layers"] = ", ".join(f"block {layer}: {share:.0%}" for layer, share in shares if share)
        if model.get("blocks"):
            words["Layers"] += ". The later blocks are left out of the saved model."
    words["Trainer"] = f"{trainer.pop('type')}({', '.join(f'{key}={value}' for key, value in trainer.items())})"
    return words | {"Seed": str(saved.recipe["seed"])}
