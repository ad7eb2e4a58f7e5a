"""Tables of whole numbers that programs write, with too many lines for a Python object each."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.tables.text import check_list_size


def read_integers(file: Path, columns: int, layout: str) -> np.ndarray:
    """A row for each line that is not blank. `layout` tells the user what a line should hold."""
    row = re.compile(r"\s+".join([r"[-+]?[0-9]{1,18}"] * columns))
    try:
        check_list_size(file)
        _, first = next(_filled_lines(file), (0, None))
        if first is None:
            raise DataError(f"{file} is empty. Each line should hold {layout}.")
        if row.fullmatch(first):  # or NumPy might read gigabytes of a foreign file as one line
            with suppress(ValueError):
                return np.loadtxt(file, np.int64, comments=None, ndmin=2, encoding="utf-8-sig")
        line, text = next((each for each in _filled_lines(file) if not row.fullmatch(each[1])), (1, first))
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror}. Check the path.") from error
    raise DataError(f"{file}, line {line}: {text[:60]!a} is not {layout}, in UTF-8 with spaces or tabs between.")


def line_of(file: Path, row: int) -> int:
    """The line that a row of `read_integers` came from."""
    return next(itertools.islice(_filled_lines(file), row, None))[0]


def _filled_lines(file: Path) -> Iterator[tuple[int, str]]:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        for line, text in enumerate(iter(partial(stream.readline, 10_000), ""), start=1):
            if text.strip():
                yield line, text.strip()
