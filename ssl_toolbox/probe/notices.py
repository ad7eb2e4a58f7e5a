"""Sentences on what limits the figures, so that a low noise rate or a high accuracy is never taken for granted."""

from collections.abc import Sequence
from typing import Any

from ssl_toolbox.probe.label_noise import LabelPosterior
from ssl_toolbox.probe.solution import Solution

_NAMED_PAIRS = 5
_NOTABLE_SHARE = 0.2
_HEAVY_NOISE = 0.35
_ENOUGH_LABELS = 50


def notices_of(solution: Solution, classes: Sequence[Any]) -> list[str]:
    notices, (unknown, unlike) = [], solution.misfit
    if unlike:
        notices.append(
            f"About {unlike:.0%} of the collection is unlike every labelled sample: a class has no name yet, or the "
            f"data has drifted. The estimate counts the {unknown:.0%} that are called unknown as errors, and half of "
            "the others. Label some of the unknown samples."
        )
    if not solution.scorer and len(solution.rows) >= 2 * (groups := len(solution.cv_groups[solution.rows].unique())):
        notices.append(
            f"The {len(solution.rows):,} labelled samples form only {groups:,} independent groups, such as bursts or "
            "videos. An estimate takes two groups in each class, so there is none. Label samples from other groups."
        )
    return notices + ([] if solution.multi_label else notices_on_labels(solution.parts[0].posterior, classes))


def notices_on_labels(posterior: LabelPosterior, classes: Sequence[Any]) -> list[str]:
    notices, named = [], set()
    if not posterior.informative and len(posterior.classes) >= _ENOUGH_LABELS:
        notices.append(
            "The features predict the labels no better than chance, so no label could be checked. "
            "Make sure that each label belongs to its image, or try another backbone or a larger image size."
        )
    if (rate := float(posterior.wrong.mean())) > _HEAVY_NOISE:
        notices.append(
            f"About {rate:.0%} of the labels look wrong. With so many, the classes may instead differ in something "
            "that the features do not show. Look at some suspect labels before you trust the figures."
        )
    for given, other, count, total, cause in posterior.confusions:
        if count < _NOTABLE_SHARE * total or (pair := frozenset((given, other))) in named:
            continue
        named.add(pair)
        if len(named) > _NAMED_PAIRS:
            continue
        one, two = f"'{classes[given]}'", f"'{classes[other]}'"
        evidence = f"{count:,} of the {total:,} samples labelled {one} look like {two}"
        if cause == "alike":
            notices.append(
                f"{one} and {two} cannot be told apart: {evidence}. Either they are alike to the backbone, or their "
                "labels are mixed too heavily to resolve. Those labels are kept, and are not in the noise rate."
            )
        else:
            notices.append(f"The labels of {one} and {two} are heavily mixed: {evidence}. Check which is which.")
    if len(named) > _NAMED_PAIRS:
        notices.append(f"{len(named) - _NAMED_PAIRS} more pairs of classes are confused like these.")
    return notices
