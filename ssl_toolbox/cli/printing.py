"""Rows on standard output, for a terminal or a pipe."""

import os
import sys
from collections.abc import Iterable, Sequence


def print_rows(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes CSV to standard output as the rows come."""
    from tqdm import tqdm

    from ssl_toolbox.data.tables.spreadsheets import csv_lines

    try:
        for line in csv_lines(header, rows):
            if sys.stdout.isatty():
                tqdm.write(line, end="")  # above the progress bar
            else:
                sys.stdout.buffer.write(line.encode())  # UTF-8, whatever the locale
        sys.stdout.flush()
    except BrokenPipeError:  # a reader such as `head` has had enough, and Python would flush again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
