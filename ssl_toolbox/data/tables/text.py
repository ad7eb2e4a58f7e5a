"""The one place where the bytes of a list become text."""

import logging
import re
from pathlib import Path

from ssl_toolbox.core.errors import ConfigError, DataError, first_few
from ssl_toolbox.core.files import require_fetched

logger = logging.getLogger(__name__)

MOST_LIST_BYTES = 2**32
MOST_LIST_LINES = 100_000_000
MOST_LINE_CHARACTERS = 1_000_000

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# The marks of joined files, pasted zero-width spaces, the colours of `ls` and `grep`, and DOS's end of file.
_INVISIBLE = re.compile(r"[\ufeff\u200b]|\x1b\[[0-9;]*[mK]|\x1a\Z")
_CONTROLS_AS_SPACES = bytes.maketrans(b"\x1b\x1a", b"  ")  # or the last two would make a list look binary
_LINE_END = re.compile(r"\r*\n|\r")


def read_text(file: Path, encoding: str | None = None) -> str:
    """Without `encoding`, the file is in UTF-8, UTF-16, UTF-32 or Windows-1252."""
    require_fetched(file)
    try:
        check_list_size(file)
        content = file.read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror}. Check the path.") from error
    if max(content.count(b"\n"), content.count(b"\r")) > MOST_LIST_LINES:
        raise DataError(f"{file} has more than the limit of {MOST_LIST_LINES:,} lines. Use RecordIO files instead.")
    name = encoding or _detected(content)
    if name is None:
        raise unknown_format(file, " If it is text, set encoding.")
    try:
        text = _INVISIBLE.sub("", content.decode(name))
    except LookupError:
        raise ConfigError(
            f"'{name}' is not a text encoding. Give one such as cp1251 or shift_jis.", "encoding"
        ) from None
    except UnicodeDecodeError as error:
        line = _last_line(content[: error.start].decode(name, errors="replace"))
        raise DataError(f"{file}, line {line}: this is not {name} text. Set encoding, or save it as UTF-8.") from None
    if "\0" in text:
        line = _last_line(text.partition("\0")[0])
        raise DataError(f"{file}, line {line}: a zero byte, which {name} text never has. Remove it, or set encoding.")
    if encoding is None and not name.lower().startswith("utf") and not text.isascii():
        _warn_of_guess(file, name, text)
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


def unknown_format(file: Path, remedy: str = "") -> DataError:
    return DataError(
        f"{file} is in an unknown format. Give a text list or CSV, or a file named .xlsx, .parquet, .jsonl or .json "
        f"with a row for each image, or a Label Studio export.{remedy}"
    )


def _detected(content: bytes) -> str | None:
    import chardet

    sample = content.translate(_CONTROLS_AS_SPACES)
    return chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=len(sample) + 1)["encoding"]


def _last_line(text: str) -> int:
    return len(_LINE_END.split(text))


def _warn_of_guess(file: Path, name: str, text: str) -> None:
    cells = dict.fromkeys(cell.strip()[-60:] for cell in re.split(r'[\r\n\t,;|"]', text) if not cell.isascii())
    labels_first = sorted(cells, key=lambda cell: "." in cell)
    logger.warning(
        "%s is not Unicode. Read as %s, it holds %s. If that is garbled, set encoding (such as cp1251 or shift_jis) "
        "or save it as UTF-8.",
        *(file, name, first_few((f"'{cell}'" for cell in labels_first), 3)),
    )
