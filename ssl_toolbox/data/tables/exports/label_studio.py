"""Label Studio's exports of a classification project: JSON, and the flat JSON-MIN, CSV and TSV."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.grids import Grid, as_cell, grid_of, is_image
from ssl_toolbox.data.tables.paths import is_served

logger = logging.getLogger(__name__)

_BOOKKEEPING = {"id", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_KINDS = ("choices", "taxonomy")


def from_tasks(file: Path, tasks: Sequence[tuple[int, Mapping[str, Any]]]) -> Grid:
    """A row for each annotation. Skipped ones, drafts and a model's predictions are no votes."""
    others: Counter[str] = Counter()
    try:
        entries = [(line, entry) for line, task in tasks for entry in _annotations(task, others)]
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{file} is not as Label Studio exports it ({error!r}). Export it again as JSON.") from error
    if others and not any(isinstance(value, list) for _, entry in entries for value in entry.values()):
        raise DataError(f"{file} holds {first_few(others)}, but no labels of whole images. Those come from Choices.")
    if others:
        logger.warning("%s: only choices are labels, so its %s are not used.", file, first_few(others))
    return _with_label_heading(grid_of(file, entries))


def _annotations(task: Mapping[str, Any], others: Counter[str]) -> Iterator[dict[str, Any]]:
    data = {key: value for key, value in task["data"].items() if key == "group" or _is_path(str(value))}
    annotations = [each for each in task.get("annotations") or () if not each.get("was_cancelled")]
    for annotation in annotations or [{}]:
        results = annotation.get("result") or ()
        regions = {result.get("id") for result in results if result["type"] not in _KINDS} - {None}
        entry = data | {"annotator": _person(annotation.get("completed_by"))}
        for result in results:
            if result["type"] in _KINDS and result.get("id") not in regions:
                entry[result["from_name"]] = _names(result["value"])
            else:
                others[result["type"]] += 1
        yield entry


def is_flat_export(grid: Grid) -> bool:
    return {"annotation_id", "annotator", "lead_time"} <= set(grid.headings)


def from_flat_export(grid: Grid) -> Grid:
    """One choice is written as it is, and several as JSON."""
    entries = []
    for line, cells in grid.rows:
        entry: dict[str, Any] = {}
        for heading, cell in zip(grid.headings, cells, strict=False):
            if heading == "annotator":
                entry[heading] = _person(_unpacked(cell))
            elif heading not in _BOOKKEEPING:
                entry[heading] = cell if not cell or heading == "group" or _is_path(cell) else _names(_unpacked(cell))
        entries.append((line, entry))
    return _with_label_heading(replace(grid_of(grid.file, entries), header_line=grid.header_line))


def _with_label_heading(grid: Grid) -> Grid:
    """The template for image classification calls its labels "choice"."""
    if {"choice", "label"} <= set(grid.headings):
        logger.warning("%s has both 'label', the default, and 'choice'. Set label_column to choose.", grid.file)
        return grid
    return replace(grid, headings=["label" if heading == "choice" else heading for heading in grid.headings])


def _is_path(cell: str) -> bool:
    return is_image(cell) or is_served(cell)


def _unpacked(cell: str) -> Any:
    try:
        return json.loads(cell) if cell.startswith(("{", "[")) else cell
    except json.JSONDecodeError:
        return cell


def _names(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [name for each in value for name in _names(_unpacked(as_cell(each)))]
    if isinstance(value, dict) and "taxonomy" in value:
        return ["/".join(branch) for branch in value["taxonomy"]]
    return value.get("choices", [value]) if isinstance(value, dict) else [value]


def _person(value: Any) -> Any:
    return value.get("email") or value.get("id") if isinstance(value, dict) else value
