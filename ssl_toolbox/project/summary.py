"""A round's findings as figures for metrics.json, and as lines for the log."""

import logging
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import counted, first_few
from ssl_toolbox.core.files import as_json
from ssl_toolbox.probe.ood_detector import UNKNOWN
from ssl_toolbox.project import folder
from ssl_toolbox.project.findings import KINDS, Findings, errors_in_words

logger = logging.getLogger(__name__)


def figures_of(findings: Findings, written: Callable[[str], str]) -> dict[str, Any]:
    return {
        "estimate": as_json(findings.estimate),
        "coverage": as_json(findings.coverage),
        "tuning": as_json(findings.tuning),
        "operating_point": as_json(findings.operating_point),
        "scorecard": findings.scorecard and findings.scorecard.figures(written),
        "audit": {kind: len(findings.audit.of_kind(kind)) for kind in KINDS} | {"shortcuts": findings.audit.shortcuts},
        "noise_rate": findings.noise_rate,
        "unlike": findings.unlike,
        "notices": findings.notices,
        "class_counts": dict(zip(findings.classes, findings.class_counts, strict=True)),
        "unlabeled": len(findings.predictions),
        "unknown": sum(prediction.unknown_score > UNKNOWN for prediction in findings.predictions),
        **{
            name: len(getattr(findings, name))
            for name in ("issues", "duplicates", "leaks", "taken_out", "unreadable", "answers_aside")
        },
    }


def log_summary(findings: Findings, out: Path) -> None:
    if not findings.has_model:
        logger.info("There is no model yet, as that takes a label in two classes.")
    elif (estimate := findings.estimate) is None:
        logger.info("There are too few labels, or groups of them, to estimate the accuracy.")
    elif findings.labeled_sets is not None:
        logger.info("Estimated share of images with every label right: %.1f%% (%.1f to %.1f).", *estimate.accuracy)
        if estimate.mean_average_precision is not None:
            logger.info("Cross-validated mAP, against the given labels: %.1f.", estimate.mean_average_precision)
    else:
        logger.info("Estimated accuracy: %.1f%% (%.1f to %.1f).", *estimate.accuracy)
    if findings.tuning:
        logger.info("%s", findings.tuning.in_words())
    if estimate := findings.estimate:
        for name, effect in (("The unlabelled images", estimate.unlabeled), ("Cleaning the labels", estimate.cleaning)):
            if effect is not None:
                verdict = {"unclear": "made no clear difference", "hurt": "hurt, so the model does without"}
                words = verdict.get(effect.verdict, effect.verdict)
                logger.info("%s %s: %+.1f points (%+.1f to %+.1f).", name, words, *effect.gain)
    for name, figures in (("validation", findings.val or {}), ("test", findings.test or {})):
        lacking = f", without {counted(figures['unscored'], 'unreadable image')}" if "unscored" in figures else ""
        if "top1" in figures:
            logger.info("On the %s set%s: %.1f%% right.", name, lacking, figures["top1"])
        elif "mAP" in figures:
            logger.info("On the %s set%s: mAP %.1f.", name, lacking, figures["mAP"])
    for remark in findings.scorecard.remarks() if findings.scorecard else ():
        logger.info("%s", remark)
    if point := findings.operating_point:
        logger.log(logging.WARNING if point.labels_needed else logging.INFO, "%s", point.in_words())
    if findings.open_votes:
        undecided = counted(len(findings.open_votes), "image needs", "images need")
        logger.info("%s another vote: see %s.", undecided, out / folder.TO_VOTE)
    if comparison := findings.rounds and findings.rounds[-1].comparison:
        logger.info("%s", comparison.in_words())
    elif findings.rounds and (lead := findings.rounds[-1].lead):
        logger.info("Against the round before, on the same labels: %+.1f points (%+.1f to %+.1f).", *lead)
    for notice in findings.notices + findings.audit.shortcuts:
        logger.warning("%s", notice)
    if aside := findings.answers_aside:
        kept = counted(len(aside), "answer is", "answers are")
        logger.info(
            "%s kept aside, for pictures that are gone or edited: %s.", kept, first_few(path for path, _ in aside)
        )
    if findings.audit.issues:
        logger.info("%s names %s.", out / folder.issues_name(out), findings.audit.in_words())
    if findings.has_model:
        suspects = counted(len(findings.issues + findings.audit.held_out), "label looks", "labels look")
        logger.info("%s wrong: see %s. %s", suspects, out / folder.ISSUES, errors_in_words(findings.errors_left))
    if findings.to_label:
        logger.info("Label %s next: %s.", counted(len(findings.to_label), "image"), out / folder.TO_LABEL)
    logger.info("The report is %s.", out / folder.REPORT)
    if (findings.issues or findings.to_label) and "Backbone" in findings.recipe:
        command = subprocess.list2cmdline if sys.platform == "win32" else shlex.join  # cmd.exe keeps single quotes
        logger.info("To review and label in the browser: %s", command(["ssl-toolbox", "review", str(out)]))
