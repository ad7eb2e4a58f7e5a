"""The one place where the bytes of a list become text."""

import json
import re
from pathlib import Path

from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.files import require_fetched

MOST_LIST_BYTES = 2**32
MOST_LIST_LINES = 100_000_000
MOST_LINE_CHARACTERS = 1_000_000

# The marks of joined files, pasted zero-width spaces, the colours of `ls` and `grep`, and DOS's end of file.
_INVISIBLE = re.compile(r"[\ufeff\u200b]|\x1b\[[0-9;]*[mK]|\x1a\Z")
_LINE_END = re.compile(r"\r*\n|\r")


class NoListError(DataError):
    """A file that is whole, but does not list images."""


def read_text(file: Path, encoding: str | None = None) -> str:
    """`encoding` is that of a file which does not show itself to be Unicode, as by a byte-order mark."""
    require_fetched(file)
    try:
        check_list_size(file)
        content = file.read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror}. Check the path.") from error
    if max(content.count(b"\n"), content.count(b"\r")) > MOST_LIST_LINES:
        raise DataError(f"{file} has more than the limit of {MOST_LIST_LINES:,} lines. Use RecordIO files instead.")
    shown = json.detect_encoding(content)
    name = encoding if encoding and shown == "utf-8" else shown
    try:
        text = _INVISIBLE.sub("", content.decode(name))
    except LookupError:
        raise ConfigError(f"'{name}' is not a text encoding. Give one such as cp1252.", "encoding") from None
    except UnicodeDecodeError as error:
        line = len(_LINE_END.split(content[: error.start].decode(name, errors="replace")))
        raise DataError(
            f"{file}, line {line}: this is not {name} text. Save it as UTF-8, which Excel calls CSV UTF-8. "
            "Or give `encoding`, such as cp1252 for Western Europe, cp1251 or shift_jis."
        ) from None
    if control := re.search(r"[\0-\6]", text):
        line = len(_LINE_END.split(text[: control.start()]))
        raise unknown_format(file) if line == 1 else DataError(f"{file}, line {line}: a control code. Remove it.")
    return text


def read_lines(file: Path, encoding: str | None = None) -> list[str]:
    lines = _LINE_END.split(read_text(file, encoding))
    if len(longest := max(lines, key=len)) > MOST_LINE_CHARACTERS:
        raise DataError(
            f"{file}, line {lines.index(longest) + 1}: longer than the limit of {MOST_LINE_CHARACTERS:,} characters. "
            "Give a CSV file or a text list, with a line for each entry."
        )
    return lines


def check_list_size(file: Path) -> None:
    if file.stat().st_size > MOST_LIST_BYTES:
        raise DataError(f"{file} is larger than the limit of {MOST_LIST_BYTES:,} bytes for a list. Check the path.")


def unknown_format(file: Path) -> DataError:
    return NoListError(
        f"{file} is in an unknown format. Give a text list or CSV, or a file named .xlsx, .parquet, .jsonl or .json "
        "with a row for each image, or a Label Studio export."
    )
