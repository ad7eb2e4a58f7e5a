"""`audit`: the issues of a data set, or the wrong labels of the data that a run trained on."""

import logging
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, cast

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.checkpoint import LATEST
from ssl_toolbox.core.config.loading import ConfigSource, load_config
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import DataError, RunFolderError, UserError, counted
from ssl_toolbox.core.outputs import check_replaceable, made_folder
from ssl_toolbox.data.dataset import build_dataset, listing
from ssl_toolbox.data.recordio.folder import holds_records
from ssl_toolbox.data.tables.corrections import DROP, read_corrections
from ssl_toolbox.data.tables.paths import as_list
from ssl_toolbox.data.tables.rows import join_labels, names_in
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.engine.hardware.kernels import configured_device, configured_kernels
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.experiments.checkpoints import opened
from ssl_toolbox.models.encoders.pretrained import DEFAULT_BACKBONE
from ssl_toolbox.models.stored import is_multi_label
from ssl_toolbox.pages.rendering import check_page, write_page
from ssl_toolbox.probe.classifier import FeatureClassifier
from ssl_toolbox.project.auditing.held_out import held_out_table
from ssl_toolbox.project.classes import find
from ssl_toolbox.project.findings import Findings, Issue, LabelIssue
from ssl_toolbox.project.folder import ISSUE_LISTS, ISSUES, is_fit_folder
from ssl_toolbox.project.frozen import SavedModel, frozen_recipe
from ssl_toolbox.project.project import Project
from ssl_toolbox.project.recipe import encoder_for
from ssl_toolbox.project.report.page import report_page
from ssl_toolbox.project.rounds import findings_of
from ssl_toolbox.project.settings import ProjectSettings, backbone_name

logger = logging.getLogger(__name__)

REPORT = "audit_report.html"


def audit(
    target: str | Path,
    out: str | Path | None = None,
    *,
    method: Literal["dynamics", "features"] | None = None,
    cfg: ConfigSource | None = None,
    corrections: Sequence[str | Path] = (),
    backbone: str | None = None,
    image_size: int | None = None,
    fill: Literal["relabel", "drop"] | None = None,
    seed: int = 0,
    overrides: str = "",
    **reading: Any,
) -> list[LabelIssue]:
    """The labels that look wrong, worst first.

    Args:
        target: a folder of class folders, a list file, RecordIO data, a run folder or a checkpoint.
        out: a .csv file to write, or a folder for label_issues.csv. For a folder or a list of images, or a project,
            that also gets issues.csv and a report, which cover every split and every kind of issue.
        method: "features" takes out-of-sample predictions on a pretrained backbone's features, as `fit` does.
            "dynamics" takes the margins that a run recorded while it trained, and is the default for a run.
        fill: answer every row of the file, with the suggested label or with `drop`, so that it can serve as
            `data.corrections` unreviewed.
        reading: those of `fit`'s arguments that say how to read a folder or a list, such as `label_column`.
    """
    target = Path(target).expanduser()
    if fill not in (None, "relabel", "drop") or (fill and out is None):
        raise UserError("fill is 'relabel' or 'drop', and needs a file to write: give `out`.")
    with transcript():
        file = None if out is None else _free_file(Path(out).expanduser())
        whole = file.parent if file and file != Path(out or "").expanduser() else None
        if whole:
            check_page(whole / REPORT)
            check_replaceable(whole / ISSUE_LISTS[0], Issue._fields, exactly=True)
        findings, checkpoint = None, target / LATEST if target.is_dir() else target
        is_run = checkpoint.name.endswith(".pth.tar") and checkpoint.exists()
        if is_run and reading and not is_fit_folder(target):
            raise UserError(f"a run reads its data as its config says. Remove `{next(iter(reading))}`.")
        if is_run and seed:
            raise UserError("a run is audited with its own seed, which decides its labels. Remove --seed.")
        changes: dict[str, Any] = dict(
            corrections=corrections, backbone=backbone, image_size=image_size, overrides=overrides
        )
        if is_fit_folder(target) and method != "dynamics" and cfg is None:
            findings = _of_project(Project.read(target, **changes, **reading), whole)
        elif is_run:
            with opened(checkpoint, cfg, overrides) as (stored, config):
                issues = _of_run(stored, config, method, corrections, backbone, image_size)
        elif method == "dynamics" or cfg is not None:
            raise UserError(f"{target} is not a run, so it has no training dynamics or config. Train first.")
        elif not overrides and not holds_records(target):
            changes |= {"seed": seed}
            with tempfile.TemporaryDirectory() as home, launcher.acting_alone():  # a project that is never saved
                findings = _of_project(Project(Path(home), False, data=target, **changes, **reading), whole)
        else:
            records = {"type": "RecordIO", "root": str(target)} if holds_records(target) else None
            section = records or ProjectSettings().changed(Path(), data=target, **reading).data_section()
            issues = _by_features(
                load_config({"data": section, "seed": seed}, overrides), corrections, backbone, image_size
            )
        issues, held_out = (findings.issues, findings.audit.held_out) if findings else (issues, [])
        if file is not None:
            made_folder(file.parent)
            rows = [(*each, {None: "", "relabel": each.suggested_label, "drop": DROP}[fill]) for each in issues]
            rows += [(*each, "") for each in held_out]  # a model's own answers would flatter it
            write_csv(file, [*LabelIssue._fields, "label"], rows)
        issues = sorted([*issues, *held_out], key=lambda each: -each.score) if held_out else issues
        logger.info("%s wrong%s.", counted(len(issues), "label looks", "labels look"), f": see {file}" if file else "")
    return issues


def _of_project(project: Project, out: Path | None) -> Findings:
    collection, known = project.collection, project.log.classes.spellings()
    collection.is_strict = False  # what `fit` would refuse is a finding here
    untrained = sorted(
        name for name in names_in(collection.records, collection.multi_label) if find(name, known) is None
    )
    project.log.declare("audit", untrained)
    with configured_kernels(project.config["train"]):
        result = project.tuned(project.solve())
    if not result.solution:
        raise DataError("an audit takes labels in at least two classes.")
    described = SavedModel(frozen_recipe(project.config, result, project.out), result.table)
    findings = findings_of(project.settings.origin, result, described, held_out_table(result), [])
    for notice in findings.notices + findings.audit.shortcuts:
        logger.warning("%s", notice)
    if out:
        write_page(out / REPORT, report_page(findings, project.collection.pixel_range, command="audit"))
        write_csv(out / ISSUE_LISTS[0], Issue._fields, findings.audit.issues)
    where = (
        f"See {out / REPORT} and {ISSUE_LISTS[0]} beside it." if out else "Give a folder as --out for a report on them."
    )
    logger.info("Found %s. %s", findings.audit.in_words() or "no issue", where * bool(out or findings.audit.issues))
    return findings


def _free_file(out: Path) -> Path:
    file = out if out.suffix.lower() == ".csv" else out / ISSUES
    check_replaceable(file, LabelIssue._fields)
    with suppress(DataError):  # which says that someone has been editing it
        if not (file.exists() and read_corrections(file)):
            return file
    raise RunFolderError(f"{file} exists and has been filled in or edited. Choose another --out.")


def _of_run(
    stored: dict[str, Any],
    config: dict[str, Any],
    method: str | None,
    corrections: Sequence[str | Path],
    backbone: str | None,
    image_size: int | None,
) -> list[LabelIssue]:
    """By its dynamics, unless the method or anything else given calls for features."""
    on_features = config["data"].get("cache_features") or config["data"]["type"] == "Features"
    if method == "dynamics" and is_multi_label(stored):
        raise UserError("a run with multi-label data records no dynamics. Use --method features.")
    needs_features = on_features or backbone or image_size or corrections or is_multi_label(stored)
    if method == "dynamics" and needs_features:
        raise UserError("a backbone, cached features and corrections all need --method features.")
    if method == "dynamics" or not (method or needs_features):
        return _by_dynamics(stored, config)
    if on_features and not backbone:
        backbone, image_size = config["model"].get("backbone"), image_size or config["model"].get("image_size")
    return _by_features(config, corrections, backbone, image_size)


def _by_features(
    config: dict[str, Any], corrections: Sequence[str | Path], backbone: str | None, image_size: int | None
) -> list[LabelIssue]:
    section = {
        key: value for key, value in config["data"].items() if "pipeline" not in key and key not in ("test", "preload")
    }
    section["corrections"], seed = [*as_list(section.get("corrections")), *as_list(corrections)], config["seed"]
    with configured_device(config["train"]) as device, launcher.acting_alone():
        data, widths = listing(section, seed), None
        if section["type"] != "Features":
            count, name = len(data.splits["unlabeled"]), list(map(backbone_name, as_list(backbone or DEFAULT_BACKBONE)))
            encoder, cached = encoder_for(name, image_size, count, device), {"cache_features": True, "squash_beyond": 1}
            data = build_dataset({"feature_precision": "auto"} | section | cached, seed, encoder=lambda: encoder)
            widths = encoder.widths
    if (labeled := data.splits.get("labeled")) is None or len(labeled.labels.unique(dim=0)) < 2:
        raise DataError("an audit takes labels in at least two classes.")
    pool = data.splits["unlabeled"]  # the labelled samples join it, if it holds them
    samples = pool if pool.items is labeled.items and torch.isin(labeled.rows, pool.rows).all() else labeled

    def spread(values: Tensor) -> Tensor:
        return torch.full((len(labeled.items), *values.shape[1:]), NO_LABEL).index_put_((labeled.rows,), values)[
            samples.rows
        ]

    votes, voters = (spread(labeled.extras[name]) if name in labeled.extras else None for name in ("votes", "voters"))
    known = (samples.extras.get("group"), samples.extras.get("confirmed"), range(len(data.classes)), votes, voters)
    thumbnails = (lambda: samples.extras["thumbnail"]) if widths else None
    classifier = FeatureClassifier(widths, random_state=seed).fit(
        cast(Tensor, samples.items)[samples.rows], spread(labeled.labels), *known, thumbnails
    )

    def text(label: Any) -> str:
        return join_labels(data.classes[each] for each in label) if data.multi_label else data.classes[label]

    return [
        LabelIssue(samples.name(row), text(given), text(other), score)
        for row, given, other, score in classifier.label_issues()
    ]


def _by_dynamics(stored: dict[str, Any], config: dict[str, Any]) -> list[LabelIssue]:
    data, dynamics = build_dataset(config["data"], config["seed"]), stored["dynamics"]
    if data.fingerprint()["labeled"] != stored["data"]["labeled"]:
        raise DataError("the data has changed since the run, so its records no longer fit. Use --method features.")
    seen, labeled = dynamics["visits"] > 0, data.splits["labeled"]
    if not seen.any():
        raise UserError(
            "this run recorded no dynamics, as it never scored a label against all classes. Use --method features."
        )
    if not seen.all():
        logger.warning("The run was too short to judge %d of its %d labels.", (~seen).sum(), len(seen))
    margins = dynamics["margins"] / dynamics["visits"].clamp(min=1)
    cutoff = _cutoff(margins[seen])
    flagged = seen & (margins < cutoff) & ~labeled.extras.get("confirmed", torch.zeros_like(seen))
    # Ranked before the sigmoid, which rounds all of a cosine head's wide margins to 1.
    worst_first = (cutoff - margins).argsort(descending=True, stable=True)
    rivals, scores = dynamics["rivals"], (cutoff - margins).double().sigmoid()
    return [
        LabelIssue(labeled.name(n), data.classes[labeled.labels[n]], data.classes[rivals[n]], float(scores[n]))
        for n in worst_first[flagged[worst_first]].tolist()
    ]


def _cutoff(margins: Tensor) -> float:
    """Zero, below which another class won on average. Memorising lifts the wrong labels' margins past it, so where
    margins fall into two distinct groups, it is the border between them.
    """
    from sklearn.mixture import GaussianMixture

    if len(margins) < 50:
        return 0.0
    mixture = GaussianMixture(2, covariance_type="tied", random_state=0).fit(margins.double()[:, None].numpy())
    means, spread = mixture.means_[:, 0], float(mixture.covariances_[0, 0]) ** 0.5
    wrong_labels_form_a_group = abs(means[0] - means[1]) > 2.5 * spread and means.min() < spread
    return max(0.0, float(means.mean())) if wrong_labels_form_a_group else 0.0
