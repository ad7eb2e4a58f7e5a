"""Label Studio's exports of a classification project: JSON, and the flat JSON-MIN, CSV and TSV."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.grids import Grid, column_name, grid_of, is_image
from ssl_toolbox.data.tables.paths import is_served

_BOOKKEEPING = ("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement", "history")
_KINDS = ("choices", "taxonomy")


def from_tasks(file: Path, tasks: Sequence[tuple[int, Mapping[str, Any]]]) -> Grid:
    """A row for each annotation. Skipped ones, drafts and a model's predictions are no votes."""
    entries, answers, others = [], dict[str, None](), set[str]()
    try:
        for line, task in tasks:
            annotations = [each for each in task.get("annotations") or () if not each.get("was_cancelled")]
            for annotation in annotations or [{}]:
                results = annotation.get("result") or ()
                others |= {result["type"] for result in results if result["type"] not in _KINDS}
                regions = {result.get("id") for result in results if result["type"] not in _KINDS} - {None}
                whole = (result for result in results if result["type"] in _KINDS and result.get("id") not in regions)
                own = {result["from_name"]: result["value"] for result in whole}
                answers |= dict.fromkeys(own)
                entries.append((line, task["data"], own, annotation | {"annotator": annotation.get("completed_by")}))
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{file} is not as Label Studio exports it ({error!r}). Export it again as JSON.") from error
    if others and not answers:
        raise DataError(f"{file} holds {first_few(others)}, but no labels of whole images. Those come from Choices.")
    return _grid(file, entries, list(answers) or ["choice"])


def is_flat_export(grid: Grid) -> bool:
    return {"annotation_id", "annotator", "lead_time"} <= set(grid.headings)


def from_flat_export(grid: Grid) -> Grid:
    """A task's own fields stand among the answers. They precede its id in JSON-MIN, and need no annotation."""
    rows = [(line, defaultdict(str, zip(grid.headings, cells, strict=False))) for line, cells in grid.rows]
    fields = [
        name
        for name in grid.headings
        if name not in _BOOKKEEPING and not any(is_image(row[name]) or is_served(row[name]) for _, row in rows)
    ]
    own = {name for name in fields if name.startswith("_data_") or name == "group"}
    own |= {name for _, row in rows if not row["annotation_id"] for name in fields if row[name]}
    own |= set(grid.headings[: grid.headings.index("id")] if grid.has_lists and "id" in grid.headings[:-1] else ())
    answers = [name for name in fields if name not in own] or fields or ["choice"]
    entries = []
    for line, row in rows:
        given = {name: _unpacked(row[name]) for name in answers if row[name] and row["annotation_id"]}
        entries.append((line, {name: row[name] for name in grid.headings if name not in _BOOKKEEPING}, given, row))
    return replace(_grid(grid.file, entries, answers), header_line=grid.header_line)


def _grid(file: Path, entries: Sequence[tuple[int, Any, Any, Any]], answers: list[str]) -> Grid:
    """From each annotation's line, task data, answers and details. Of one person's, the latest counts."""
    rows = {}
    for line, data, given, details in sorted(entries, key=lambda each: str(each[3].get("updated_at"))):
        person = _unpacked(details.get("annotator"))
        person = person.get("email") or person.get("id") if isinstance(person, dict) else person
        labels = {name: _names(given[name]) if name in given else None for name in answers}
        data = {name: value for name, value in data.items() if column_name(name) not in map(column_name, answers)}
        rows[repr(data), person or line] = line, {**data, **labels, "annotator": person}
    is_template = "choice" in answers and "label" not in answers  # that for image classification
    grid = grid_of(file, sorted(rows.values(), key=lambda row: row[0]))
    return replace(grid, answers=["choice"] if is_template else answers)


def _unpacked(cell: Any) -> Any:
    try:
        return json.loads(cell) if isinstance(cell, str) and cell.startswith(("{", "[")) else cell
    except json.JSONDecodeError:
        return cell


def _names(value: Any) -> list[Any]:
    """A nested choice, or a branch of a taxonomy, is a list of texts."""
    if isinstance(value, dict):
        chosen = value.get("taxonomy", value.get("choices"))
        return [value] if chosen is None else [name for each in chosen for name in _names(each)]
    if isinstance(value, list):
        parts = list(map(_unpacked, value))
        is_branch = parts and all(isinstance(each, str) for each in parts)
        return ["/".join(parts)] if is_branch else [name for each in parts for name in _names(each)]
    return [value]
