"""Near-duplicates: pairs that are far closer than ordinary neighbours are. Also the groups that they form."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.probe.neighbors import Neighbors, nearest
from ssl_toolbox.probe.pca import PCABasis, unit_rows
from ssl_toolbox.probe.thumbnails import Thumbnails

_BURST = 24
_COMPARED, _SAMPLE = 4, 500
# A near-duplicate lies within these shares of the distance to an ordinary neighbour, by features and by thumbnails.
_FEATURE_SHARE, _PIXEL_SHARE, _LONGEST = 0.2, 0.35, 0.5
# In a long burst all neighbours are duplicates, so a share of the distance to a far one stands in.
_FAR_QUANTILE, _TIGHT, _TIGHT_PIXELS = 0.15, 0.05, 0.3
_SURELY, _STANDING_OUT = 0.45, 0.3
_WARPED_SHARE, _WARPING_GAIN, _TRIED, _AUGMENTED = 0.58, 0.15, 80, 0.08
_UNRELATED, _USUALLY_APART = 0.55, 0.7  # distances between thumbnails
_CHAINED = 1.3  # a needless link costs cross-validation little, and a missing one flatters it
_BY_CHANCE, _IDENTICAL, _ROUNDING = 1e-4, 1e-4, 5e-7


def searched(count: int) -> int:
    """How many neighbours it takes to see past a short burst, but not past a class. The last is an ordinary one."""
    return min(_BURST, max(3, count // 4))


class Likeness:
    """Finds the near-duplicates among `points`, unit vectors for features that had so many `dimensions`.

    Where there are thumbnails, they can show a near-duplicate, and must not contradict one that the features show.
    """

    def __init__(self, points: Tensor, dimensions: int, pixels: Tensor | None) -> None:
        self._points, self._generator = points, generator_for(0, "duplicates")
        self._sample = sample = torch.randperm(len(points), generator=self._generator)[:_SAMPLE]
        ordinary = 1 - nearest(points[sample], points, searched(len(points)), self._generator)[0][:, -1].median()
        far = (1 - points[sample] @ points[sample].T).quantile(_FAR_QUANTILE)
        # In very few dimensions, ordinary samples come that close by chance.
        share = min(_FEATURE_SHARE, _BY_CHANCE ** (2 / dimensions))
        self._radius = max(share * min(float(ordinary.maximum(far * _TIGHT)), _LONGEST), _ROUNDING)
        self._thumbnails = None if pixels is None else Thumbnails(pixels)

    def pairs(self, rows: Tensor, among: Tensor, found: Neighbors) -> tuple[Tensor, Tensor]:
        """For each of `rows`, some likely ones `among` others, and their distances, which are below 1 for duplicates.

        Args:
            found: the nearest of those by features.
        """
        similarities, positions = (each[:, : searched(len(among))] for each in found)
        others, distances = among[positions], (1 - similarities) / self._radius
        if not (thumbnails := self._thumbnails):
            return others, distances
        keys, sample, distances = thumbnails.keys(), self._sample, distances[:, :_COMPARED]
        turned = among[nearest(keys[rows], keys[among], _COMPARED, self._generator).positions]
        following = among[torch.searchsorted(among, rows, right=True) % len(among), None]  # as a video's frames lie
        others = torch.cat([others[:, :_COMPARED], turned, following, others[:, -1:]], 1)
        apart, width = thumbnails.distances(rows, others), distances.shape[1]
        by_chance = thumbnails.distances(sample, sample.roll(1)[:, None])
        # Patterns that repeat, such as weaves, match by chance at some shift. Then only a far closer match counts.
        trust = (by_chance.median() / _USUALLY_APART).pow(6).clamp(_IDENTICAL, 1)
        by_features = distances.maximum(apart[:, :width] / _UNRELATED).where(distances * self._radius > _IDENTICAL, 0)
        least = (_TIGHT_PIXELS * by_chance.quantile(_FAR_QUANTILE)).clamp_min(_IDENTICAL)
        ratios = apart / (trust * _PIXEL_SHARE * apart[:, -1:].maximum(least))
        # Photos of a uniform subject are all alike. One that hardly stands out from the next few is only chained.
        ratios[(ratios > _SURELY) & (apart > _STANDING_OUT * apart[:, :width].amax(1, keepdim=True)) & (ratios < 1)] = 1
        ratios[:, :width] = ratios[:, :width].minimum(by_features)

        def warped(some: Tensor, count: int) -> Tensor:
            found = thumbnails.warped_distances(rows[some], others[some][:, [*range(count), -1]])
            shares = found[:, :-1] / (trust * _WARPED_SHARE * found[:, -1:].maximum(least))
            return shares.where(found[:, :-1] < apart[some, :count] - _WARPING_GAIN, torch.inf)

        order = torch.randperm(len(rows), generator=self._generator)
        if (warped(order[:_TRIED], min(width, 2)) < 1).any(1).float().mean() > _AUGMENTED:  # then it is worth the time
            ratios[order, :width] = ratios[order, :width].minimum(warped(order, width))
        return others, ratios

    def clusters(self, found: Neighbors) -> tuple[Tensor, Tensor]:
        """For each row, the first of its near-duplicates; and the first that any chain of close pairs leads to."""
        points, rows = self._points, torch.arange(len(self._points))
        others, distances = self.pairs(rows, rows, found)
        clusters, chains = (
            components(len(rows), (distances < bar).nonzero()[:, 0], others[distances < bar]) for bar in (1, _CHAINED)
        )
        # The ends of a long video are no duplicates. Whatever has strayed from its cluster's first row starts anew.
        waiting = rows[clusters.bincount()[clusters] > _BURST]
        while len(waiting := waiting[1 - (points[waiting] * points[clusters[waiting]]).sum(1) > 2 * self._radius]):
            firsts = torch.full_like(clusters, len(points)).scatter_reduce(0, clusters[waiting], waiting, "amin")
            clusters[waiting] = firsts[clusters[waiting]]
            waiting = waiting[clusters[waiting] != waiting]
        return clusters, chains


def find_leaks(features: Tensor, training: int, pixels: Tensor | None = None) -> dict[int, int]:
    """Each later row that nearly duplicates one of the first `training` rows, with that one."""
    train, test = torch.arange(len(features)).tensor_split([training])
    generator = generator_for(0, "leaks")
    basis = PCABasis.of(features[torch.randperm(len(features), generator=generator)[:6000]], 256)
    points = unit_rows(basis.project(features))
    found = nearest(points[test], points[train], searched(training), generator)
    others, distances = Likeness(points, features.shape[1], pixels).pairs(test, train, found)
    closest = distances.min(1, keepdim=True)
    leaking = closest.values[:, 0] < 1
    return dict(zip(test[leaking].tolist(), others.gather(1, closest.indices)[leaking, 0].tolist(), strict=True))


def join_groups(clusters: Tensor, groups: Tensor | None) -> Tensor:
    """Ids that are equal for rows linked by clusters or groups. A negative group means none."""
    if groups is None:
        return clusters
    rows = (groups >= 0).nonzero()[:, 0]
    _, numbers, sizes = groups[rows].unique(return_inverse=True, return_counts=True)
    # A stray copy must not join two of a few large groups, such as days or cameras.
    large = rows[sizes[numbers] > max(_BURST, len(groups) / 50)]
    clusters = clusters.where(~torch.isin(torch.arange(len(groups)), large), torch.arange(len(groups)))
    firsts = torch.full_like(rows, len(clusters)).scatter_reduce(0, numbers, rows, "amin")
    everyone = torch.arange(len(clusters))
    return components(len(clusters), torch.cat([everyone, rows]), torch.cat([clusters, firsts[numbers]]))


def components(count: int, one: Tensor, other: Tensor) -> Tensor:
    """The lowest node that each of `count` nodes is connected to, by edges from `one` to `other`."""
    edges = coo_array((np.ones(len(one), bool), (one.numpy(), other.numpy())), shape=(count, count))
    numbers = connected_components(edges, directed=False)[1]
    return torch.from_numpy(np.unique(numbers, return_index=True)[1][numbers])
