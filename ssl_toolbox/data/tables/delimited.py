"""Lines of text as a grid, however they were typed or saved. `csv` splits them, once the separator is known.

The image paths are the anchor: the first line that names an image is the first row, the character after its path
is the separator, and a header can only stand above it.
"""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.images.decoding import IMAGE_SUFFIXES
from ssl_toolbox.data.tables.grids import LABEL_NAME, PATH_NAME, Cells, Grid, column_name, is_image
from ssl_toolbox.data.tables.paths import PathFinder
from ssl_toolbox.data.tables.text import NoListError, unknown_format

logger = logging.getLogger(__name__)

_SEPARATORS = "\t;,|"
_SPACES = " "
_SUFFIX = f"(?i:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}|[.]rec#[0-9]+)"
_AFTER_IMAGE = re.compile(rf'{_SUFFIX}"?(?:[^\S\t]*([{_SEPARATORS}])|(\s+)\S|\s*$)')

Line = tuple[int, str]


def parse(
    file: Path, texts: Sequence[str], root: str | Path | None, separator: str | None = None, pairs: bool = False
) -> Grid:
    """Paths are looked up, in `root` if given, only to settle what a line means. With `pairs`, a row has two."""
    lines, listed = list(enumerate(texts, start=1)), entries(texts)
    if listed and re.match(r"\s*<[?!]?\w+[\s>]|\s*\[?\s*\{\s*(\"|$)", listed[0][1]):  # XML, HTML or JSON
        raise unknown_format(file)
    ids = not any(has_image(text) for _, text in listed)
    sample = [cell.strip('" ') for _, text in listed[: 30 * ids] for cell in re.split(f"[{_SEPARATORS}]", text)[:50]]
    finder = PathFinder(file, root, ids, sample)
    separator = separator or _separator([text for _, text in listed[:1000]], finder)
    first = next((number for number, text in listed if _names_image(text, separator, finder)), None)
    if first is None:  # ids whose images are elsewhere, which is reported when they are looked for
        header_line, headings = _first_header(listed, separator)
    else:
        above = [line for line in lines[: first - 1] if not _is_blank(line[1])]
        header_line, headings = _header(above, separator, [text for number, text in listed if number >= first])
    if header_line is None and first is None and listed:
        if pairs:
            raise DataError(f"{file} lists no pairs of images. Write two paths and 1 (same) or 0 on each line.")
        raise NoListError(
            f"{file}, line {listed[0][0]}: neither '{listed[0][1][:80]}' nor a later line names an image. Write each "
            "image's path and then its label. If these are ids, give `root`, the folder of their images."
        )
    start = header_line + 1 if header_line else first or len(lines) + 1
    for number, text in listed:
        if number < (header_line or start):
            logger.info("%s, line %d: skipped as a title: %s", file, number, text)

    body = [line for line in listed if line[0] >= start]
    if separator != _SPACES:
        rows = list(_split_at(separator, file, lines[start - 1 :]))
    elif pairs:
        rows = [(number, _pair_cells(text.strip(), finder)) for number, text in body]
    else:
        rows = _split_at_spaces(file, [line for line in body if split(line[1], _SPACES) != headings], headings, finder)
    return Grid(file, headings, [row for row in rows if row[1][: len(headings) or None] != headings], header_line)


def entries(texts: Sequence[str]) -> list[Line]:
    """The numbered lines that are neither blank nor comments."""
    return [(line, text) for line, text in enumerate(texts, start=1) if not _is_blank(text) and not _is_comment(text)]


def has_image(text: str) -> bool:
    return _AFTER_IMAGE.search(text) is not None


def _is_blank(text: str) -> bool:
    """Empty cells, a rule, a Markdown fence or Excel's separator hint."""
    return re.fullmatch(r'[\s",;|=-]*|```\w*|sep=.[,;\t]*', text) is not None


def _is_comment(text: str) -> bool:
    return re.match(r"\s*#+(\s|$)", text) is not None or (text.startswith("#") and not _AFTER_IMAGE.search(text))


def split(text: str, separator: str) -> list[str]:
    """One line's cells, without regard for spaces in paths."""
    if separator == _SPACES:
        text = re.sub(r"\s", " ", text.strip())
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
    # The path comes last or has no known extension, so look at the header, or for a character that all rows have.
    for each in () if rows or not texts else _SEPARATORS:
        if len(headings := split(texts[0], each)) > 1 and any(map(_is_familiar, headings)):
            return each
    rows = rows or list(texts[-5:])
    shared = [each for each in _SEPARATORS if all(len(split(text, each)) > 1 for text in rows)]

    def fit(separator: str) -> tuple[int, int]:
        files = sum(bool(finder.find(cell)) for text in rows[:20] for cell in split(text, separator) if cell)
        return files, sum(separator in text for text in texts)

    return max(shared, key=fit, default=_SPACES)


def _names_image(text: str, separator: str, finder: PathFinder) -> bool:
    """Also true of a misspelt extension, so that such a first row is reported and not dropped as a title."""
    cells = split(text, separator)
    candidates = [text.strip(), text.strip().rsplit(None, 1)[0]] if separator == _SPACES else cells
    candidates = [each for each in candidates if not (finder.ids and _is_familiar(each))]
    misspelt = len(cells) > 1 and all(cells[:2]) and re.fullmatch(r"\S+\.(?!csv|tsv|txt|xls)[A-Za-z]{2,4}", cells[0])
    return bool(_AFTER_IMAGE.search(text) or misspelt or any(finder.find(each) for each in candidates if each))


def _is_familiar(heading: str) -> bool:
    name = column_name(heading)
    return name == "id" or bool(PATH_NAME.fullmatch(name) or LABEL_NAME.fullmatch(name))


def _first_header(lines: Sequence[Line], separator: str) -> tuple[int | None, list[str]]:
    for number, text in lines[:20]:
        row = split(text, separator)
        familiar = list(map(_is_familiar, row))
        if all(familiar) or (separator != _SPACES and any(familiar)):
            return (number, row) if separator != _SPACES else _header([(number, text)], separator, [])
    return None, []


def _header(above: Sequence[Line], separator: str, rows: Sequence[str]) -> tuple[int | None, list[str]]:
    """The nearest line above the rows that has a familiar column name, or else one that is as wide as they are."""
    width = max((len(split(text, separator)) for text in rows[:1000]), default=1000)
    candidates = [(number, split(text.lstrip("# "), separator)) for number, text in reversed(above)]
    for number, cells in candidates:
        names = [column_name(cell) for cell in cells if cell]
        has_path, has_label = (any(map(pattern.fullmatch, names)) for pattern in (PATH_NAME, LABEL_NAME))
        if separator == _SPACES:
            if has_path and (len(names) == 1 or (has_label and len(names) <= width + 1)):
                return number, cells
        elif len(names) > 1 and (has_path or has_label):
            return number, cells
    for number, cells in candidates[:1]:
        if separator != _SPACES and len(cells) == width and all(cells[1:]):
            return number, cells
    return None, []


def _split_at(separator: str, file: Path, lines: Sequence[Line]) -> Iterator[Cells]:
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
        if not _is_blank(text) and not (_is_comment(text) and not any(map(is_image, cells[1:]))):
            yield number, [re.sub(r'^="(.*)"$', r"\1", cell.strip()) for cell in cells]  # ="007" is Excel's text


def _split_at_spaces(file: Path, lines: Sequence[Line], headings: Sequence[str], finder: PathFinder) -> list[Cells]:
    """A path may hold spaces: it reaches to its extension. So may a label, if it is the only other cell."""
    if headings:
        before = next(n for n, heading in enumerate(headings) if PATH_NAME.fullmatch(column_name(heading)))
    else:
        before = int(bool(lines) and _is_label_first(lines[0][1].strip(), finder))
    rows = []
    for number, text in lines:
        leading, path, rest = _around_path(text.strip(), before, len(headings) or 2, finder)
        rows.append((number, [*leading, path, *split(rest, _SPACES)]))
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


def _pair_cells(text: str, finder: PathFinder) -> list[str]:
    """Either path may hold spaces."""
    found = re.fullmatch(rf"(.*?{_SUFFIX})\s+(.*{_SUFFIX})(\s.*|)", text)
    if found and " " in found[1] + found[2] and finder.find(found[1]):
        return [found[1], found[2], *split(found[3], _SPACES)]
    return split(text, _SPACES)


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
