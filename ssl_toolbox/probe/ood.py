"""Which samples of a collection are remote from every label. The saved `OODDetector` learns that from here."""

from typing import NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.probe.cv_groups import classes_in_turn
from ssl_toolbox.probe.feature_index import FeatureIndex, Places

_REFERENCES, _REFERENCES_PER_CLASS, _CHUNK_ROWS = 300, 10, 1024
_SHARES = (0.6, 0.4, 0.45)  # of a sample's own distance, of its neighbourhood's, and of its neighbours' best scores
_SPREADS, _LEAST, _FOR_FEW_LABELS = 1.5, 0.1, 1.4  # the margin grows with the labels' spread, which a few understate
_EVIDENT, _MANY = 13.0, 0.15  # a log-likelihood ratio, and a share of the collection


class Misfit(NamedTuple):
    """Shares of a collection in which many unlabelled samples are unlike the labelled ones. Otherwise both are 0.

    Attributes:
        unknown: that of the samples which get no label.
        unlike: the estimated share of all such samples, also those that pass for known ones.
    """

    unknown: float = 0.0
    unlike: float = 0.0


def remoteness(feature_index: FeatureIndex, rows: Tensor, labels: Tensor, groups: Tensor, scores: Tensor) -> Tensor:
    """How far each sample is from the `labels` at `rows` outside its group: 0 if typical, and above 1 if too far."""
    sizes = labels.bincount().clamp_min(1)
    chosen = classes_in_turn(labels, groups[rows])[: max(_REFERENCES, _REFERENCES_PER_CLASS * len(sizes))]

    def distances_in(places: Places) -> Tensor:
        distances, closest = _log_distances(places, rows[chosen], groups)
        # A class that is scattered or has few labels reaches further, and a rare one gets the benefit of doubt.
        chance = distances[rows].std() * sizes.sqrt() / sizes.max()
        further = labels.bincount(distances[rows]) / sizes - distances[rows].median() - chance
        return distances - further.float().clamp_min(0)[labels[chosen][closest]]

    # An unseen class is far as a whole, where a known one has a few strays.
    around = distances_in(feature_index.averaged_places)[feature_index.nearest].mean(1)[feature_index.nearest].mean(1)
    weakness = -scores[feature_index.nearest].mean(1)
    readings = torch.stack([distances_in(feature_index.places), around, weakness], 1) @ torch.tensor(_SHARES)
    usual, high = readings[rows].quantile(torch.tensor([0.5, 0.85]))
    return (readings - usual) / (_SPREADS * (high - usual) + _LEAST + _FOR_FEW_LABELS / len(rows) ** 0.5)


def misfit_of(labeled: Tensor, unlabeled: Tensor, unknown: int, independent: int) -> Misfit:
    """From the remoteness of both kinds of sample, at the bar that parts them best (Berk and Jones, 1979).

    Args:
        unknown: how many samples get no label.
        independent: how many groups the labelled samples form.
    """
    if not len(unlabeled):
        return Misfit()
    bars, count, total = labeled.sort().values[len(labeled) // 2 :], len(labeled), len(labeled) + len(unlabeled)
    ours = torch.arange(count // 2 + 1, count + 1) / (count + 1)
    below = torch.searchsorted(unlabeled.sort().values, bars, right=True)
    theirs = ((below + 0.5) / (len(unlabeled) + 1)).minimum(ours)
    evidence = ours * (ours / theirs).log() + (1 - ours) * ((1 - ours) / (1 - theirs)).log()
    unlike = float(1 - (theirs / ours)[evidence.argmax()]) * len(unlabeled) / total
    # Labels lie a little nearer to each other than chance has it. The more samples are unknown, the less that matters.
    bar = _EVIDENT * max(1 - (unknown / len(unlabeled) / _MANY) ** 2, 0.3) * (1 / independent + 1 / len(unlabeled))
    evident = evidence.max() > bar and unlike > _MANY / 3
    return Misfit(unknown / total, max(unknown / total, unlike)) if evident or unknown > _MANY * total else Misfit()


def _log_distances(places: Places, references: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Of the squared distance to the closest reference outside the sample's own group, and which that is."""
    keys, distances, closest = places.coordinates[references], [], []
    for part in torch.arange(len(groups)).split(_CHUNK_ROWS):
        squared = torch.addmm(places.squared_lengths[references], places.coordinates[part], keys.T, alpha=-2)
        best = squared.masked_fill_(groups[part, None] == groups[references], 1e6).min(1)
        distances.append((best.values + places.squared_lengths[part]).clamp(1e-4, 1e6).log())
        closest.append(best.indices)
    return torch.cat(distances), torch.cat(closest)
