"""Flaws of single images, and shortcuts to a class. Both are judged against the collection, by the pixels alone."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ssl_toolbox.core.errors import first_few
from ssl_toolbox.data.features.quality import BRIGHTNESS, CONTRAST, HIGHLIGHTS, SHARPNESS
from ssl_toolbox.probe.outliers import usual_by_class

_SPREADS, _FEWEST = 3.5, 10
# A flaw also takes so large a factor, for a collection may be very uniform. The first that holds names the image.
_FLAWS = {"blank": (CONTRAST, 8.0), "dark": (HIGHLIGHTS, 2.0), "blurred": (SHARPNESS, 2.5)}
_SIDE_FACTOR, _SHAPE_FACTOR = 2.0, 1.6
_INSIDE, _INTRUDERS, _FEWEST_FOR_SHORTCUT = 0.9, 0.05, 15


def flaws_of(quality: Tensor, sizes: Tensor, classes: Tensor) -> dict[str, Tensor]:
    """Scores from 0 to 1, above 0.5 for a flaw. An image is compared with its class, so a calm sea is not blank."""
    if len(classes) < _FEWEST:
        return {}

    def score(values: Tensor, factor: float, two_sided: bool = False) -> Tensor:
        usual, spread = usual_by_class(values, classes)
        shortfall = (usual - values).abs() if two_sided else usual - values
        return torch.sigmoid(4 * (shortfall / (_SPREADS * spread).clamp_min(math.log(factor)) - 1))

    scores, is_free = {}, torch.ones(len(classes), dtype=torch.bool)
    for name, (column, factor) in _FLAWS.items():
        scores[name] = score(quality[:, column], factor) * is_free
        if name == "blank":  # darkness lowers the contrast as much as the highlights, so it must fall further
            scores[name] = (
                scores[name]
                .minimum(score(quality[:, CONTRAST] - quality[:, HIGHLIGHTS], 2.0))
                .maximum(scores[name] * (quality[:, CONTRAST] < math.log(3)))
            )
        is_free &= scores[name] <= 0.5
    sides, shapes = sizes.log().mean(1), sizes.log().diff()[:, 0].abs()
    return scores | {"odd_size": score(sides, _SIDE_FACTOR, True).maximum(score(shapes, _SHAPE_FACTOR, True))}


def shortcuts_of(quality: Tensor, sizes: Tensor, classes: Tensor, names: Sequence[str]) -> Iterator[str]:
    """A sentence for each measure that nearly all of a class has in a range where hardly any other image does."""
    measures = {
        "Image size": sizes.prod(1),
        "Image shape": sizes[:, 0] / sizes[:, 1],
        "Brightness": quality[:, BRIGHTNESS],
        "Sharpness": quality[:, SHARPNESS],
    }
    counts, tails = classes.bincount(), torch.tensor([1 - _INSIDE, 1 + _INSIDE]) / 2
    for measure, values in measures.items():
        told = []
        for number in (counts.minimum(len(classes) - counts) >= _FEWEST_FOR_SHORTCUT).nonzero()[:, 0].tolist():
            low, high = values[classes == number].quantile(tails, interpolation="nearest")
            if (
                values[classes != number].ge(low).logical_and(values[classes != number] <= high).float().mean()
                <= _INTRUDERS
            ):
                told.append(f"'{names[number]}'")
        if told:
            yield f"{measure} alone tells {first_few(told)} from the other classes."
