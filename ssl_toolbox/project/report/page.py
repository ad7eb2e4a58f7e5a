"""The report of `fit`: one page that needs no other file and no script. `report.html` holds its words."""

import base64
import io
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from heapq import nlargest
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import jinja2
from markupsafe import Markup

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.images.decoding import load_image
from ssl_toolbox.data.images.deep_pixels import PixelRange
from ssl_toolbox.project.findings import Findings, errors_in_words
from ssl_toolbox.project.report import charts

Item = TypeVar("Item")

_THUMBNAIL_SIDE, _ASIDE = 176, 200
_GALLERY, _GROUPS, _GROUP_MEMBERS, _TABLE_ROWS, _MATRIX_CLASSES = 12, 4, 3, 25, 16
# Control codes, direction overrides, and the surrogates that stand for the bytes of a badly encoded file name.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Excerpt(NamedTuple, Generic[Item]):
    """The part of a list that the page shows, and the length of the whole."""

    shown: list[Item]
    total: int


def report_page(findings: Findings, pixel_range: PixelRange | None = None) -> str:
    """Its size is bounded whatever the number of images and classes."""
    return _template().render(fit=findings, **_lists(findings, pixel_range), **_charts(findings))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "clip": _clip, "name": _name, "file": _file}
    return environment.get_template("report.html")


def _lists(findings: Findings, pixel_range: PixelRange | None) -> dict[str, object]:
    unlike = [prediction for prediction in findings.predictions if not prediction.label and findings.has_model]
    conflicts: list[list[tuple[str, str | None]]] = []
    copies: list[list[tuple[str, str | None]]] = []
    for group in findings.duplicates:
        (conflicts if len({label for _, label in group} - {None}) > 1 else copies).append(group)

    issues, to_label = _first(findings.issues, _GALLERY), _first(findings.to_label, _GALLERY)
    strangest = Excerpt(nlargest(_GALLERY, unlike, key=lambda each: each.unknown_score), len(unlike))
    conflicting, identical, leaks = _largest(conflicts), _largest(copies), _first(findings.leaks, _GROUPS)
    open_votes = _first(findings.open_votes, _GALLERY)
    paths = {
        *(each.path for each in open_votes.shown),
        *(each.path for each in issues.shown),
        *(each.path for each in to_label.shown + strangest.shown),
        *(path for group in conflicting.shown + identical.shown for path, _ in group.shown),
        *(path for pair in leaks.shown for path in pair),
    }
    with ThreadPoolExecutor(4) as threads:  # Pillow decodes without the GIL
        thumbnails = dict(zip(paths, threads.map(lambda path: _thumbnail(path, pixel_range), paths), strict=True))
    return {
        "issues": issues,
        "errors_left": errors_in_words(findings.errors_left),
        "to_label": to_label,
        "open_votes": open_votes,
        "annotators": _both_ends(findings.annotators, _TABLE_ROWS),
        "unlike": strangest,
        "conflicts": conflicting,
        "duplicates": identical,
        "leaks": leaks,
        "leaked_images": len({test_image for test_image, _ in findings.leaks}),
        "unreadable": _first(list(findings.unreadable.items()), _TABLE_ROWS),
        "aside": _first(findings.answers_aside, _ASIDE),
        "thumbnails": thumbnails,
    }


def _charts(findings: Findings) -> dict[str, object]:
    several, estimate = findings.labeled_sets is not None, findings.estimate
    classes = [] if several else charts.class_rows(findings)
    return {
        "several": several,
        "label_summaries": _first(charts.label_summaries(findings) if several else [], _TABLE_ROWS),
        "classes": _first(classes, _TABLE_ROWS),
        "unscored": sum(row.recall is None for row in classes),
        "matrix": estimate
        and estimate.confusion is not None
        and charts.matrix(estimate.confusion, findings.classes, _MATRIX_CLASSES),
        "loss": charts.curve(findings.training_curve),
        "confidence": findings.has_model and charts.histogram([each.confidence for each in findings.predictions]),
        "unknown": findings.has_model and charts.histogram([each.unknown_score for each in findings.predictions]),
    }


def _first(items: list[Item], count: int) -> Excerpt[Item]:
    return Excerpt(items[:count], len(items))


def _both_ends(items: list[Item], count: int) -> Excerpt[tuple[int, Item]]:
    """The first and the last of a ranking, with their places."""
    ranked = list(enumerate(items, 1))
    return Excerpt(ranked if len(items) <= count else ranked[: count // 2] + ranked[-(count // 2) :], len(items))


def _largest(groups: list[list[tuple[str, str | None]]]) -> Excerpt[Excerpt[tuple[str, str | None]]]:
    """The largest groups, each led by one image of each label, so that a conflict shows however long the group."""
    shown = []
    for group in nlargest(_GROUPS, groups, key=len):
        leaders = {label: position for position, (_, label) in enumerate(group) if label is not None}.values()
        positions = sorted(list(dict.fromkeys([*leaders, *range(len(group))]))[:_GROUP_MEMBERS])
        shown.append(Excerpt([group[position] for position in positions], len(group)))
    return Excerpt(shown, len(groups))


def _thumbnail(path: str, pixel_range: PixelRange | None) -> str | None:
    """The whole image as a data URI; None for a row number or a file that has gone."""
    if path.isdecimal():
        return None
    try:
        image = load_image(path, at_least=_THUMBNAIL_SIDE, pixel_range=pixel_range)
    except DataError:
        return None
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.info.clear()  # Pillow would copy the file's comment into a page that may be passed on
    image.save(encoded := io.BytesIO(), "JPEG", quality=75)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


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
