"""The reports of `fit` and `audit`. The templates hold their words."""

from heapq import nlargest
from pathlib import Path
from typing import Any

from ssl_toolbox.data.images.decoding import load_image
from ssl_toolbox.data.images.deep_pixels import PixelRange
from ssl_toolbox.deploy.scoring import pictures_for
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.pages.rendering import THUMBNAIL_SIDE, Excerpt, Item, Thumbnails, excerpt, render
from ssl_toolbox.project.findings import KINDS, Findings, errors_in_words
from ssl_toolbox.project.report import charts

_GALLERY, _GROUPS, _GROUP_MEMBERS, _TABLE_ROWS, _ASIDE = 12, 4, 3, 25, 200


def report_page(
    findings: Findings, pixel_range: PixelRange | None = None, model: Predictor | None = None, command: str = "fit"
) -> str:
    """With a `model`, its mistakes get heat maps."""
    thumbnails = Thumbnails(
        lambda path: None if path.isdecimal() else load_image(path, at_least=THUMBNAIL_SIDE, pixel_range=pixel_range)
    )
    return render(
        Path(__file__).with_name("report.html" if command == "fit" else "audit.html"),
        **dict(command=command, title=findings.origin, fit=findings, kinds=KINDS, thumbnails=thumbnails),
        heat_maps=pictures_for(model)["heat_maps"] if model else Thumbnails(lambda _: None),
        **_lists(findings),
        **_charts(findings),
    )


def _lists(findings: Findings) -> dict[str, Any]:
    unlike = [prediction for prediction in findings.predictions if not prediction.label and findings.has_model]
    conflicts: list[list[tuple[str, str | None]]] = []
    copies: list[list[tuple[str, str | None]]] = []
    for group in findings.duplicates:
        (conflicts if len({label for _, label in group} - {None}) > 1 else copies).append(group)
    return {
        "issues": excerpt(findings.issues),
        "errors_left": errors_in_words(findings.errors_left),
        "to_label": excerpt(findings.to_label),
        "open_votes": excerpt(findings.open_votes),
        "annotators": _both_ends(findings.annotators, _TABLE_ROWS),
        "unlike": Excerpt(nlargest(_GALLERY, unlike, key=lambda each: each.unknown_score), len(unlike)),
        "conflicts": _largest(conflicts),
        "duplicates": _largest(copies),
        "leaks": excerpt(findings.leaks, _GROUPS),
        "leaked_images": len({test_image for test_image, _ in findings.leaks}),
        "unreadable": excerpt(list(findings.unreadable.items()), _TABLE_ROWS),
        "aside": excerpt(findings.answers_aside, _ASIDE),
    }


def _charts(findings: Findings) -> dict[str, Any]:
    several = findings.labeled_sets is not None
    classes = [] if several else charts.class_rows(findings)
    return {
        "several": several,
        "label_summaries": excerpt(charts.label_summaries(findings) if several else [], _TABLE_ROWS),
        "classes": excerpt(classes, _TABLE_ROWS),
        "unscored": sum(row.recall is None for row in classes),
        "loss": charts.curve(findings.training_curve),
        "confidence": findings.has_model and charts.histogram([each.confidence for each in findings.predictions]),
        "unknown": findings.has_model and charts.histogram([each.unknown_score for each in findings.predictions]),
    }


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
