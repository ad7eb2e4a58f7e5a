"""Tables with a row per image, in any format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.files import require_fetched
from ssl_toolbox.data.tables import delimited
from ssl_toolbox.data.tables.exports import label_studio, roboflow
from ssl_toolbox.data.tables.exports.json_rows import read_json, read_json_lines
from ssl_toolbox.data.tables.exports.parquet import read_parquet
from ssl_toolbox.data.tables.exports.workbooks import sheet_lines
from ssl_toolbox.data.tables.grids import LABEL_NAME, PATH_NAME, Grid, column_name, is_image
from ssl_toolbox.data.tables.paths import PathFinder
from ssl_toolbox.data.tables.rows import is_clutter
from ssl_toolbox.data.tables.text import read_lines

EXPORT_SUFFIXES = (".xlsx", ".xlsm", ".parquet", ".json", ".jsonl", ".ndjson")


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    """Rows of text. Every row has a cell for every column.

    Attributes:
        columns: the names as `column_name` spells them. The column of images is always "path", and those without a
            heading are "#1", "#2" and so on.
        header_line: None if the file has no header.
        headings: the columns' names as they are written.
        has_lists, answers: as in `Grid`.
    """

    file: Path
    columns: list[str]
    rows: list[Row]
    header_line: int | None
    headings: dict[str, str] = field(default_factory=dict)
    has_lists: bool = False
    answers: Sequence[str] = ()

    def column(self, name: str) -> list[str]:
        return [row.cells[name] for row in self.rows]

    def place(self, line: object) -> str:
        return f"{self.file}, line {line}"


def read_table(
    file: str | Path, root: str | Path | None = None, encoding: str | None = None, sheet: str | None = None
) -> Table:
    """Reads a table of images. Paths are looked up, in `root` if given, only to settle what a line means."""
    require_fetched(Path(file).expanduser())
    grid = read_grid(Path(file).expanduser(), root, encoding, sheet)
    if label_studio.is_flat_export(grid):
        grid = label_studio.from_flat_export(grid)
    elif roboflow.is_export(grid):
        grid = roboflow.from_export(grid)
    return table_of(grid, root)


def is_delimited(file: Path) -> bool:
    return file.suffix.lower() not in EXPORT_SUFFIXES


def read_grid(
    file: Path, root: str | Path | None = None, encoding: str | None = None, sheet: str | None = None
) -> Grid:
    """The file's extension names the format."""
    match file.suffix.lower():
        case ".xlsx" | ".xlsm":
            return delimited.parse(file, sheet_lines(file, sheet), root, "\t")
        case ".parquet":
            return read_parquet(file)
        case ".json":
            return read_json(file, encoding)
        case ".jsonl" | ".ndjson":
            return read_json_lines(file, encoding)
    return delimited.parse(file, read_lines(file, encoding), root)


def table_of(grid: Grid, root: str | Path | None = None) -> Table:
    file, rows, headings, header_line = grid.file, grid.rows, grid.headings, grid.header_line
    width = len(headings) or max((len(cells) for _, cells in rows), default=1)
    names = [column_name(heading) for heading in headings] or [""] * width
    path_column = _path_column(grid, names, root)
    names = [name if name and name != "path" else f"#{n + 1}" for n, name in enumerate(names)]
    names[path_column] = "path"
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"{file}, line {header_line}: {count} columns are called '{name}'. Rename all but one.")
    last_heading = max((n for n, heading in enumerate(headings) if heading), default=width)
    for number, cells in rows:
        if any(cells[max(last_heading, path_column) + 1 :]):
            raise DataError(
                f"{file}, line {number}: more values than the header on line {header_line} has columns. "
                "Put quotation marks around a value that holds the separator, or name every column."
            )
    named = [Row(number, dict(zip(names, cells + [""] * width, strict=False))) for number, cells in rows]
    named = [row for row in named if not any(map(is_clutter, row.cells["path"].replace("\\", "/").split("/")))]
    return Table(
        file, names, named, header_line, dict(zip(names, headings, strict=False)), grid.has_lists, grid.answers
    )


def _path_column(grid: Grid, names: Sequence[str], root: str | Path | None) -> int:
    file, rows, header_line = grid.file, grid.rows, grid.header_line
    if names.count("path") == 1:
        return names.index("path")
    images = Counter(n for _, cells in rows[:1000] for n, cell in enumerate(cells[: len(names)]) if is_image(cell))
    by_content = [n for n, count in images.items() if 2 * count > max(images.values())]
    by_name = [n for n, name in enumerate(names) if PATH_NAME.fullmatch(name)]
    candidates = [n for n in by_content if n in by_name] or by_content or by_name or [_id_column(grid, names, root)]
    if len(candidates) > 1:
        raise DataError(
            f"{file}, line {header_line or rows[0][0]}: columns {candidates[0] + 1} and {candidates[1] + 1} both name "
            "images. Call the right one, and only that one, 'path' in a header."
        )
    return candidates[0]


def _id_column(grid: Grid, names: Sequence[str], root: str | Path | None) -> int:
    """Where no cell has an extension. Numbered labels and rows may name numbered images too, so headings count."""
    cells = [(n, cell) for _, row in grid.rows[:100] for n, cell in enumerate(row[: len(names)]) if cell]
    finder = PathFinder(grid.file, root, sample=[cell for _, cell in cells])
    found = Counter(n for n, cell in cells if finder.find(cell))
    columns = [n for n in sorted(found) if 2 * found[n] > max(found.values())] or range(len(names))
    return min(columns, key=lambda n: (names[n] != "id", bool(LABEL_NAME.fullmatch(names[n])), not names[n]))
