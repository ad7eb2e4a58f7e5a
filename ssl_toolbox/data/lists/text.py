"""Text files in the encodings that editors, shells and spreadsheets save."""

import codecs
import logging
import re
from pathlib import Path

from ssl_toolbox.core.errors import DataError

logger = logging.getLogger(__name__)

MOST_LIST_BYTES = 2**32
MOST_LIST_LINES = 100_000_000
MOST_LINE_CHARACTERS = 1_000_000

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# The marks of joined files, pasted zero-width spaces, the colours of `ls` and `grep`, and DOS's end of file.
_INVISIBLE = re.compile(r"[\ufeff\u200b]|\x1b\[[0-9;]*[mK]|\x1a\Z")
_LINE_END = re.compile(r"\r*\n|\r")


def read_lines(file: Path) -> list[str]:
    """The lines of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ends."""
    try:
        check_list_size(file)
        content = file.read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror}. Check the path.") from error
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{file} is a workbook or an archive. Save the sheet as 'CSV UTF-8'.")
    if max(content.count(b"\n"), content.count(b"\r")) > MOST_LIST_LINES:
        raise DataError(f"{file} has more than the limit of {MOST_LIST_LINES:,} lines. Use RecordIO files instead.")
    text = _decode(content, file)
    if "\0" in text:
        line = len(_LINE_END.split(text.partition("\0")[0]))
        raise DataError(f"{file}, line {line}: a zero byte, which text never has. Give a CSV file or a text list.")
    lines = _LINE_END.split(_INVISIBLE.sub("", text))
    if len(longest := max(lines, key=len)) > MOST_LINE_CHARACTERS:
        raise DataError(
            f"{file}, line {lines.index(longest) + 1}: longer than the limit of {MOST_LINE_CHARACTERS:,} characters. "
            "Give a CSV file or a text list, with a line for each entry."
        )
    return lines


def check_list_size(file: Path) -> None:
    if file.stat().st_size > MOST_LIST_BYTES:
        raise DataError(f"{file} is larger than the limit of {MOST_LIST_BYTES:,} bytes for a list. Check the path.")


def _decode(content: bytes, file: Path) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return _decode_as(encoding, content, file)
    even, odd = content[0:400:2], content[1:400:2]
    if max(even.count(0), odd.count(0)) > len(even) / 2:  # in UTF-16, every other byte of Latin text is zero
        return _decode_as("utf-16-le" if odd.count(0) > even.count(0) else "utf-16-be", content, file)
    try:
        return content.decode()
    except UnicodeDecodeError:
        # Lines that are valid UTF-8 hardly ever are so by chance: the file was joined from two kinds.
        if b"\0" not in content and any(_is_accented_utf8(line) for line in content.splitlines()):
            return _decode_as("utf-8", content, file)
    logger.info("%s is not UTF-8, so it is read as Windows-1252.", file)
    return _decode_as("windows-1252", content, file)


def _is_accented_utf8(line: bytes) -> bool:
    return not line.isascii() and line.decode(errors="ignore").encode() == line


def _decode_as(encoding: str, content: bytes, file: Path) -> str:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(_LINE_END.split(content[: error.start].decode(encoding, errors="replace")))
        raise DataError(f"{file}, line {line}: this is not {encoding} text. Save the file as UTF-8.") from None
