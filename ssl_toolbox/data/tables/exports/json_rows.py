"""JSON and JSON Lines with an object for each image, or Label Studio's tasks."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.tables.exports import label_studio
from ssl_toolbox.data.tables.grids import Grid, grid_of, is_image
from ssl_toolbox.data.tables.text import read_lines, read_text, unknown_format


def read_json(file: Path, encoding: str | None) -> Grid:
    content = _parsed(file, read_text(file, encoding), 1)
    if isinstance(content, dict) and all(map(is_image, content)):
        content = [{"path": path, "label": label} for path, label in content.items()]
    if not isinstance(content, list):
        raise unknown_format(file)
    return _grid(file, list(enumerate(content, start=1)))


def read_json_lines(file: Path, encoding: str | None) -> Grid:
    lines = enumerate(read_lines(file, encoding), start=1)
    return _grid(file, [(line, _parsed(file, text, line)) for line, text in lines if text.strip()])


def _parsed(file: Path, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{file}, line {first_line + error.lineno - 1}: this is not JSON ({error.msg}). A .json file holds one "
            "list, and a .jsonl file an object on each line."
        ) from None


def _grid(file: Path, entries: Sequence[tuple[int, Any]]) -> Grid:
    if not all(isinstance(entry, dict) for _, entry in entries):
        raise unknown_format(file)
    if entries and all(isinstance(entry.get("data"), dict) for _, entry in entries):
        return label_studio.from_tasks(file, entries)
    return grid_of(file, entries)
