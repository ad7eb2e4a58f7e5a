"""The CSV files that `fit` and `audit` write. Their paths start from their own folder, so a project can be moved."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.paths import paths_from
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.project.findings import AnnotatorRow, Findings, LabelIssue, LabelRow, OpenVote
from ssl_toolbox.project.folder import (
    ANNOTATORS,
    ISSUES,
    LABEL_COLUMNS,
    PREDICTIONS,
    TO_LABEL,
    TO_VOTE,
    labels_file,
)


def write_issues(path: Path, issues: Sequence[LabelIssue], fill: str | None = None, home: Path | None = None) -> None:
    """With `home`, the folder that the file will lie in, the paths start from there."""
    rows = ((*issue, {None: "", "relabel": issue.suggested_label, "drop": DROP}[fill]) for issue in issues)
    write_csv(path, [*LabelIssue._fields, "label"], rows if home is None else seen_from(home, rows))


def write_tables(folder: Path, out: Path, findings: Findings, labels: Sequence[LabelRow]) -> None:
    """Into `folder`, whose files will move to `out`."""
    write_issues(folder / ISSUES, findings.issues, home=out)
    write_csv(folder / labels_file(out).name, LABEL_COLUMNS, seen_from(out, labels))
    header = ["path", "label", "confidence", "unknown_score"]
    write_csv(folder / PREDICTIONS, header, seen_from(out, findings.predictions))
    header = ["path", "suggested_label", "confidence", "unknown_score", "label"]
    rows = [(*prediction, "") for prediction in findings.to_label]
    if named := findings.suggested_by_names:
        header, rows = [*header, "note"], [(*row, "model-labelled from the names" * (row[0] in named)) for row in rows]  # type: ignore[misc]
    write_csv(folder / TO_LABEL, header, seen_from(out, rows))
    if findings.open_votes:
        write_csv(
            folder / TO_VOTE,
            [*OpenVote._fields, "label"],
            seen_from(out, ((*each, "") for each in findings.open_votes)),
        )
    if findings.annotators:
        header = ["annotator", "votes", "accuracy", "low", "high", "typical_mistakes"]
        write_csv(folder / ANNOTATORS, header, map(_annotator_cells, findings.annotators))


def _annotator_cells(annotator: AnnotatorRow) -> tuple[Any, ...]:
    mistakes = ", ".join(f"{true} as {voted} ({times})" for true, voted, times in annotator.mistakes)
    return annotator.name, annotator.votes, *annotator.accuracy, mistakes


def seen_from(out: Path, rows: Iterable[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
    relative = paths_from(out)
    return ((relative(path), *rest) for path, *rest in rows)
