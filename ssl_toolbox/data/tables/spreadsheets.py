"""CSV files that both spreadsheets and programs read as they were meant."""

import codecs
import csv
import itertools
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ssl_toolbox.core.files import atomic_write

# Apostrophes in front count too, so that removing one from every cell that matches restores the text exactly.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SPOOL_BYTES = 2**24


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Replaces `path` with the lines of `csv_lines`, once the last row has come.

    Excel needs a byte-order mark to read UTF-8, but other programs take it for part of the first heading, so only a
    file that is not ASCII gets one.
    """
    with atomic_write(path) as file, tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(path.parent)) as body:
        is_ascii = True
        for line in csv_lines(header, rows):
            is_ascii &= line.isascii()
            body.write(line.encode())
        file.write(b"" if is_ascii else codecs.BOM_UTF8)
        body.seek(0)
        shutil.copyfileobj(body, file)


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """What `write_csv` would write."""
    text = "".join(csv_lines(header, rows))
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def csv_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Floats get four places, None is empty, and text that a spreadsheet would run gets an apostrophe in front."""
    writer = csv.writer(_Echo())  # its line ending, CRLF, makes it quote either character inside a cell
    for row in itertools.chain([header], rows):
        yield writer.writerow(map(_cell, row)).removesuffix("\r\n") + "\n"


def as_typed(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a name as a formula."""
    text = unicodedata.normalize("NFC", cell.strip())
    return text[1:] if text.startswith("'") and text.lstrip("'").startswith(tuple("=+-@")) else text


def printable(text: str) -> str:
    """Spells out the bytes of a file name that is not valid UTF-8, which Python holds as lone surrogates."""
    return text.encode(errors="backslashreplace").decode()


def _cell(value: object) -> object:
    if isinstance(value, float | np.floating):
        return f"{value:.4f}"
    if value is None or isinstance(value, int | np.integer):
        return value
    text = printable(str(value))
    return f"'{text}" if FORMULA.match(text) else text


class _Echo:
    """A file that makes `writerow` return its line."""

    def write(self, line: str) -> str:
        return line
