"""Excel workbooks."""

import csv
import io
import itertools
import warnings
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.core.extras import import_extra
from ssl_toolbox.data.tables.grids import as_cell, is_image


def sheet_lines(file: Path, wanted: str | None) -> list[str]:
    """The one sheet that names images, as tab-separated lines: it may have titles and comments like any list."""
    openpyxl = import_extra("openpyxl", "tables", f"reading {file}")
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and other things that we do not read
            book = openpyxl.load_workbook(file, data_only=True)
    except Exception as error:  # whatever its zip and XML parsers raise
        raise DataError(f"cannot read {file} as an Excel workbook: {error}. Save it again, as .xlsx or CSV.") from error
    sheets = {sheet.title: rows for sheet in book.worksheets if any(map(any, rows := _cells(sheet)))}
    titles = [title for title, rows in sheets.items() if any(is_image(cell) for row in rows for cell in row)]
    titles = [title for title in sheets if title.casefold() == str(wanted).casefold()] or titles or list(sheets)
    if len(titles) > 1:
        raise DataError(f"{file} has the sheets {first_few(titles)}. Keep one of them. Or name it in `sheet`.")
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(sheets[titles[0]] if titles else [])
    return text.getvalue().split("\n")


def _cells(sheet: Any) -> list[list[str]]:
    rows = [[" ".join(as_cell(value).splitlines()) for value in row] for row in sheet.iter_rows(values_only=True)]
    for merged in sheet.merged_cells.ranges:  # a label that is merged downwards holds for each of its rows
        column = merged.min_col - 1
        for above, row in itertools.pairwise(rows[merged.min_row - 1 : merged.max_row]):
            row[column] = above[column]
    return rows
