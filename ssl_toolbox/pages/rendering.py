"""Filling a report's template. Users' text stays text, and the page's size is bounded whatever the data's."""

import base64
import io
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import jinja2
from markupsafe import Markup
from PIL import Image
from torch import Tensor

from ssl_toolbox.core.errors import DataError, RunFolderError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.evaluation.scorecard import weak_spots

Item = TypeVar("Item")

THUMBNAIL_SIDE, _MATRIX_CLASSES = 176, 16
# Control codes, direction overrides, and the surrogates that stand for the bytes of a badly encoded file name.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Excerpt(NamedTuple, Generic[Item]):
    """The part of a list that the page shows, and the length of the whole."""

    shown: list[Item]
    total: int


class Matrix(NamedTuple):
    """Part of a confusion matrix. `totals` are the sums of the whole rows, with the columns that were left out."""

    names: list[str]
    rows: list[list[int]]
    totals: list[int]


class Thumbnails(dict[str, str | None]):
    """Data URIs by path, made when a template asks. `load` gives None for a sample that is no image."""

    def __init__(self, load: Callable[[str], Image.Image | None]) -> None:
        self._load = load

    def __missing__(self, path: str) -> str | None:
        """Empty for a file that has gone."""
        try:
            image = self._load(path)
        except DataError:
            return ""
        if image is None:
            return None
        image = image.convert("RGB")
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        image.info.clear()  # Pillow would copy the file's comment into a page that may be passed on
        image.save(encoded := io.BytesIO(), "JPEG", quality=75)
        return self.setdefault(path, f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}")


def render(template: Path, **values: Any) -> str:
    """The template may use those beside it, and those of this package."""
    return _environment(template.parent).get_template(template.name).render(values)


def check_page(file: Path) -> Path:
    """Refuses to replace a file that is no report."""
    if file.exists() and not (file.is_file() and b"Written by <code>ssl-toolbox" in file.read_bytes()):
        raise RunFolderError(f"{file} exists and was not written by this command. Choose another name.")
    return file


def write_page(file: Path, page: str) -> None:
    with atomic_write(made_folder(file.parent) / file.name) as stream:
        stream.write(page.encode())


def excerpt(items: Sequence[Item], count: int = 12) -> Excerpt[Item]:
    return Excerpt(list(items[:count]), len(items))


@cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "clip": _clip, "name": _name, "file": _file}
    environment.filters |= {"excerpt": excerpt, "matrix": _matrix, "weak_spots": weak_spots}
    return environment


def _matrix(confusion: Tensor, classes: Sequence[str]) -> Matrix:
    """The whole matrix or, if it has many classes, those of the commonest mistakes, pair by pair."""
    chosen = list(range(len(classes)))
    if len(classes) > _MATRIX_CLASSES:
        mistakes = confusion.clone().fill_diagonal_(0).flatten().topk(_MATRIX_CLASSES**2)
        cells = mistakes.indices[mistakes.values > 0].tolist()
        involved = [number for cell in cells for number in divmod(cell, len(classes))]
        chosen = list(dict.fromkeys(involved + chosen))[:_MATRIX_CLASSES]
    rows = confusion[chosen].long()
    return Matrix([classes[number] for number in chosen], rows[:, chosen].tolist(), rows.sum(1).tolist())


def _clip(text: object, length: int = 300) -> str:
    """Visible characters only, and the middle left out, since long names tend to differ at their ends."""
    clean = _UNPRINTABLE.sub("\ufffd", str(text))
    return clean if len(clean) <= length else f"{clean[: length // 2]}…{clean[-(length // 2) :]}"


def _name(text: object, length: int = 48) -> Markup:
    """A user's text, isolated so that right-to-left script cannot reorder the sentence around it."""
    return Markup("<bdi>{}</bdi>").format(_clip(text, length))


def _file(path: str) -> Markup:
    """The file's name and its folder's, with the whole path on hover."""
    short = f"row {path}" if path.isdecimal() else "/".join(Path(path).parts[-2:])
    return Markup('<span class="path" title="{}">{}</span>').format(_clip(path), _name(short))
