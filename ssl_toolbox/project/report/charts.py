"""The numbers behind the report's charts. The page draws them in HTML and SVG, so any script's names stay text."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssl_toolbox.data.tables.rows import split_labels
from ssl_toolbox.project.findings import Findings

_CURVE_POINTS, _BINS = 200, 20


class Curve(NamedTuple):
    """`points` is an SVG polyline in a box of 100 by 100, whose edges stand for the other four values."""

    points: str
    left: float
    right: float
    bottom: float
    top: float


class Histogram(NamedTuple):
    counts: list[int]
    edges: list[float]


class ClassRow(NamedTuple):
    """`recall` is in percent, and None for a class with no cross-validated label."""

    name: str
    labeled: int
    predicted: int
    flagged: int
    held_out: int
    recall: float | None


def curve(readings: Sequence[tuple[int, float]]) -> Curve | None:
    """None if there is no line to draw. A long curve is averaged over stretches of equal length."""
    finite = np.array([reading for reading in readings if math.isfinite(reading[1])], dtype=float)
    if len(finite) < 2:
        return None
    stretches = np.array_split(finite, min(len(finite), _CURVE_POINTS))
    steps, values = np.array([stretch.mean(0) for stretch in stretches]).T
    left, right, bottom, top = finite[:, 0].min(), finite[:, 0].max(), min(0, values.min()), max(0, values.max())
    across, down = 100 * (steps - left) / (right - left or 1), 100 - 100 * (values - bottom) / (top - bottom or 1)
    return Curve(" ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, down, strict=True)), left, right, bottom, top)


def histogram(scores: Sequence[float]) -> Histogram | None:
    """Over 0 to 1, or further if the scores go further."""
    values = np.array(scores, dtype=float)
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    counts, edges = np.histogram(values, _BINS, (min(0, values.min()), max(1, values.max())))
    return Histogram(counts.tolist(), edges.tolist())


def class_rows(findings: Findings) -> list[ClassRow]:
    """The lowest recall first, and among equals the fewest labels. Classes that were never scored come last."""
    predicted = Counter(prediction.label for prediction in findings.predictions)
    flagged = Counter(issue.given_label for issue in findings.issues)
    held_out = right = [0] * len(findings.classes)
    if findings.estimate and findings.estimate.confusion is not None:
        held_out, right = findings.estimate.confusion.sum(1).tolist(), findings.estimate.confusion.diagonal().tolist()
    rows = [
        ClassRow(name, labeled, predicted[name], flagged[name], int(scored), 100 * hits / scored if scored else None)
        for name, labeled, scored, hits in zip(findings.classes, findings.class_counts, held_out, right, strict=True)
    ]
    return sorted(rows, key=lambda row: (math.inf if row.recall is None else row.recall, row.labeled))


class LabelSummary(NamedTuple):
    """One label of a set in which an image may have several. `precision` is the cross-validated average precision."""

    name: str
    labeled: int
    predicted: int
    missing: int
    extra: int
    precision: float | None


def label_summaries(findings: Findings) -> list[LabelSummary]:
    """The weakest first."""
    predicted = Counter(name for each in findings.predictions for name in split_labels(each.label))
    changes = [
        (set(split_labels(each.given_label)), set(split_labels(each.suggested_label))) for each in findings.issues
    ]
    missing = Counter(name for given, suggested in changes for name in suggested - given)
    extra = Counter(name for given, suggested in changes for name in given - suggested)
    estimate = findings.estimate
    precisions = (estimate and estimate.average_precisions) or [None] * len(findings.classes)
    rows = zip(findings.classes, findings.class_counts, precisions, strict=True)
    summaries = [LabelSummary(name, count, predicted[name], missing[name], extra[name], ap) for name, count, ap in rows]
    return sorted(summaries, key=lambda each: each.precision or 0)
