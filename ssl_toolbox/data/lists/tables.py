"""Tables with a row per image, however they were typed or saved.

The image paths are the anchor: the first line that names an image is the first row, the character after its path
is the separator, and a header can only stand above it.
"""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.images import IMAGE_SUFFIXES
from ssl_toolbox.data.lists.paths import PathFinder
from ssl_toolbox.data.lists.text import read_lines

logger = logging.getLogger(__name__)

_SEPARATORS = "\t;,|"
_SPACES = " "
_SUFFIX = f"(?i:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}|[.]rec#[0-9]+)"
_AFTER_IMAGE = re.compile(rf'{_SUFFIX}"?(?:[^\S\t]*([{_SEPARATORS}])|(\s+)\S|\s*$)')
_PATH_NAME = re.compile(r"(image|img|file|photo|picture)s?(_?(path|name|file|filename|id))?|paths?|fname")
LABEL_NAME = re.compile(r"(\w+_)?(label|class|category|target)(s|es|_?name|_?id)?|y")
"""Column names that suggest a label, where none is called just that."""

Line = tuple[int, str]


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
    """

    file: Path
    columns: list[str]
    rows: list[Row]
    header_line: int | None
    headings: dict[str, str] = field(default_factory=dict)

    def place(self, line: object) -> str:
        return f"{self.file}, line {line}"


def column_name(heading: str) -> str:
    """A heading in lower case with underscores: `Given Label` is `given_label`."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def read_table(file: str | Path, root: str | Path | None = None) -> Table:
    """Reads a table of images. Paths are looked up, in `root` if given, only to settle what a line means."""
    file = Path(file).expanduser()
    lines = list(enumerate(read_lines(file), start=1))
    finder = PathFinder(file, root)
    filled = [(number, text) for number, text in lines if not _is_blank(text)]
    entries = [line for line in filled if not _is_comment(line[1])]
    separator = _separator([text for _, text in entries[:1000]], finder)
    first = next((number for number, text in entries if _names_image(text, separator, finder)), None)
    above = [line for line in filled if first is None or line[0] < first]
    header_line, headings = _header(above, separator, [text for number, text in entries if first and number >= first])
    if header_line is None and first is None and entries:
        raise DataError(
            f"{file}, line {entries[0][0]}: neither '{entries[0][1][:80]}' nor a later line names an image. "
            "Write each image's path, with its extension, and then its label."
        )
    start = header_line + 1 if header_line else first or len(lines) + 1
    for number, text in entries:
        if number < (header_line or start):
            logger.info("%s, line %d: skipped as a title: %s", file, number, text)

    if separator == _SPACES:
        body = [line for line in entries if line[0] >= start and _cells(line[1], separator) != headings]
        rows = _split_at_spaces(file, body, headings, finder)
    else:
        rows = [
            row for row in _split_at(separator, file, lines[start - 1 :]) if row[1][: len(headings) or None] != headings
        ]
    return _named(file, rows, headings, header_line)


def _is_blank(text: str) -> bool:
    """Empty cells, a rule, a Markdown fence or Excel's separator hint."""
    return re.fullmatch(r'[\s",;|=-]*|```\w*|sep=.[,;\t]*', text) is not None


def _is_comment(text: str) -> bool:
    return re.match(r"\s*#+(\s|$)", text) is not None or (text.startswith("#") and not _AFTER_IMAGE.search(text))


def _cells(text: str, separator: str) -> list[str]:
    """One line's cells, without regard for spaces in paths."""
    if separator == _SPACES:
        return [(quoted or bare).strip() for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', text)]
    return [cell.strip() for cell in next(csv.reader([text[:100_000]], delimiter=separator, skipinitialspace=True), [])]


def _separator(texts: Sequence[str], finder: PathFinder) -> str:
    rows = [text for text in texts if _AFTER_IMAGE.search(text)]
    following: Counter[str] = Counter()
    for text in rows:
        matches = list(_AFTER_IMAGE.finditer(text))
        if mark := next((match[1] for match in matches if match[1]), matches[-1][2] and _SPACES):
            following[mark] += 1
    if following["\t"] and following[_SPACES] and all(text.count("\t") < 2 for text in rows):
        return _SPACES  # typed with a tab here and a space there
    if following:
        return following.most_common(1)[0][0]
    # The path comes last or has no known extension, so look for a character that all rows have.
    rows = rows or list(texts[-5:])
    shared = [each for each in _SEPARATORS if all(len(_cells(text, each)) > 1 for text in rows)]

    def fit(separator: str) -> tuple[int, int]:
        files = sum(bool(finder.find(cell)) for text in rows[:20] for cell in _cells(text, separator) if cell)
        return files, sum(separator in text for text in texts)

    return max(shared, key=fit, default=_SPACES)


def _names_image(text: str, separator: str, finder: PathFinder) -> bool:
    """Also true of a misspelt extension, so that such a first row is reported and not dropped as a title."""
    cells = _cells(text, separator)
    candidates = [text.strip(), text.strip().rsplit(None, 1)[0]] if separator == _SPACES else cells
    misspelt = len(cells) > 1 and all(cells[:2]) and re.fullmatch(r"\S+\.(?!csv|tsv|txt|xls)[A-Za-z]{2,4}", cells[0])
    return bool(_AFTER_IMAGE.search(text) or misspelt or any(finder.find(each) for each in candidates if each))


def _header(above: Sequence[Line], separator: str, rows: Sequence[str]) -> tuple[int | None, list[str]]:
    """The nearest line above the rows that has a familiar column name, or else one that is as wide as they are."""
    width = max((len(_cells(text, separator)) for text in rows[:1000]), default=1000)
    candidates = [(number, _cells(text.lstrip("# "), separator)) for number, text in reversed(above)]
    for number, cells in candidates:
        names = [column_name(cell) for cell in cells if cell]
        has_path, has_label = (any(map(pattern.fullmatch, names)) for pattern in (_PATH_NAME, LABEL_NAME))
        if separator == _SPACES:
            if has_path and (len(names) == 1 or (has_label and len(names) <= width + 1)):
                return number, cells
        elif len(names) > 1 and (has_path or has_label):
            return number, cells
    for number, cells in candidates[:1]:
        if separator != _SPACES and len(cells) == width and all(cells[1:]):
            return number, cells
    return None, []


def _split_at(separator: str, file: Path, lines: Sequence[Line]) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader((f"{text}\n" for _, text in lines), delimiter=separator, skipinitialspace=True)
    while (done := reader.line_num) < len(lines):
        number, text = lines[done]
        unclosed = DataError(f"{file}, line {number}: a quotation mark is never closed. Close it or remove it.")
        try:
            cells = next(reader)
        except csv.Error:
            raise unclosed from None
        if any(_AFTER_IMAGE.search(swallowed) for cell in cells for swallowed in cell.split("\n")[1:]):
            raise unclosed
        if not _is_blank(text) and not (_is_comment(text) and not any(map(_is_image, cells[1:]))):
            yield number, [re.sub(r'^="(.*)"$', r"\1", cell.strip()) for cell in cells]  # ="007" is Excel's text


def _split_at_spaces(
    file: Path, lines: Sequence[Line], headings: Sequence[str], finder: PathFinder
) -> list[tuple[int, list[str]]]:
    """A path may hold spaces: it reaches to its extension. So may a label, if it is the only other cell."""
    if headings:
        before = next(n for n, heading in enumerate(headings) if _PATH_NAME.fullmatch(column_name(heading)))
    else:
        before = int(bool(lines) and _is_label_first(lines[0][1].strip(), finder))
    rows = []
    for number, text in lines:
        leading, path, rest = _around_path(text.strip(), before, len(headings) or 2, finder)
        rows.append((number, [*leading, path, *_cells(rest, _SPACES)]))
    widths = {len(cells) for _, cells in rows if len(cells) > 1}
    # Unless a header says so, words that every row has, or that are all numbers, may as well be several columns.
    one_label = len(headings) == 2 if headings else len(widths) > 1
    for number, cells in rows:
        if one_label and not before and len(cells) > 2 and (headings or not all(map(str.isdigit, cells[1:]))):
            cells[1:] = [" ".join(cells[1:])]
        if before + 1 < len(cells) < len(headings):
            raise DataError(
                f"{file}, line {number}: {len(cells)} values for {len(headings)} columns, and spaces cannot show "
                'which is empty. Write "" for it, or separate the columns with commas.'
            )
    return rows


def _is_label_first(text: str, finder: PathFinder) -> bool:
    words = text.split(None, 1)
    return len(words) == 2 and not finder.find(text.strip('"')) and bool(finder.find(words[1].strip('"')))


def _around_path(text: str, before: int, width: int, finder: PathFinder) -> tuple[list[str], str, str]:
    leading = []
    for _ in range(before):
        word = re.match(r'(?:"([^"]*)"|(\S+))\s+', text)
        if word is None or (before == 1 and finder.find(text)):  # the label in front is empty
            leading.append("")
        else:
            leading.append(word[2] or word[1])
            text = text[word.end() :]
    if found := re.fullmatch(r'"([^"]*)"(.*)', text) or re.fullmatch(rf"(.*{_SUFFIX})(\s.*|)", text):
        return leading, found[1], found[2]
    path = text if finder.find(text) else text.rsplit(None, width - before - 1)[0]
    return leading, path, text[len(path) :]


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _named(
    file: Path, rows: Sequence[tuple[int, list[str]]], headings: Sequence[str], header_line: int | None
) -> Table:
    width = len(headings) or max((len(cells) for _, cells in rows), default=1)
    names = [column_name(heading) for heading in headings] or [""] * width
    path_column = _path_column(file, rows, names, header_line)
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
    return Table(file, names, named, header_line, dict(zip(names, headings, strict=False)))


def _path_column(
    file: Path, rows: Sequence[tuple[int, list[str]]], names: Sequence[str], header_line: int | None
) -> int:
    if names.count("path") == 1:
        return names.index("path")
    images = Counter(n for _, cells in rows[:1000] for n, cell in enumerate(cells[: len(names)]) if _is_image(cell))
    by_content = [n for n, count in images.items() if 2 * count > max(images.values())]
    by_name = [n for n, name in enumerate(names) if _PATH_NAME.fullmatch(name)]
    candidates = [n for n in by_content if n in by_name] or by_content or by_name or [0]
    if len(candidates) > 1:
        raise DataError(
            f"{file}, line {header_line or rows[0][0]}: columns {candidates[0] + 1} and {candidates[1] + 1} both name "
            "images. Call the right one, and only that one, 'path' in a header."
        )
    return candidates[0]
