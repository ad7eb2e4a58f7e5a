"""The CSV files that `fit` and `audit` write."""

from collections.abc import Sequence
from pathlib import Path

from ssl_toolbox.data.lists.corrections import DROP
from ssl_toolbox.data.lists.spreadsheets import write_csv
from ssl_toolbox.workflows.fitting.findings import Findings, LabelIssue
from ssl_toolbox.workflows.fitting.folder import ISSUES, PREDICTIONS, TO_LABEL


def write_issues(path: Path, issues: Sequence[LabelIssue], fill: str | None = None) -> None:
    rows = ((*issue, {None: "", "relabel": issue.suggested_label, "drop": DROP}[fill]) for issue in issues)
    write_csv(path, [*LabelIssue._fields, "label"], rows)


def write_tables(out: Path, findings: Findings) -> None:
    write_issues(out / ISSUES, findings.issues)
    write_csv(out / PREDICTIONS, ["path", "label", "confidence", "unknown_score"], findings.predictions)
    header = ["path", "suggested_label", "confidence", "unknown_score", "label"]
    write_csv(out / TO_LABEL, header, ((*prediction, "") for prediction in findings.to_label))
