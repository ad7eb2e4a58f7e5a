"""Near-duplicates: pairs that are far closer than ordinary neighbours are."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.probe.neighbors import Neighbors, nearest
from ssl_toolbox.probe.pca import PCABasis, unit_rows

SEARCHED = 24
"""How many neighbours it takes to see past a burst of near-duplicates."""
_SHARE_OF_USUAL = 0.2
_LARGEST_RADIUS = 0.08
_EXACT_DUPLICATE, _ROUNDING = 1e-4, 5e-7
_BY_CHANCE = 1e-4


def duplicate_radius(neighbors: Neighbors, dimensions: int) -> float:
    """The cosine distance within which rows are near-duplicates: a share of the usual distance to a far neighbour."""
    usual = float((1 - neighbors.similarities[:, -1]).median())
    radius = min(max(_SHARE_OF_USUAL * usual, _EXACT_DUPLICATE), _LARGEST_RADIUS)
    # In very few dimensions, ordinary samples come that close by chance.
    return max(radius * min(1.0, _BY_CHANCE ** (2 / dimensions) / _SHARE_OF_USUAL), _ROUNDING)


def find_duplicates(points: Tensor, neighbors: Neighbors, radius: float) -> Tensor:
    """For each row, the first row of its cluster of near-duplicates."""
    rows, ranks = (1 - neighbors.similarities <= radius).nonzero(as_tuple=True)
    clusters = components(len(points), rows, neighbors.positions[rows, ranks])
    # Small steps can lead across a whole class. Whatever has strayed from its cluster's first row starts anew.
    waiting = (clusters != torch.arange(len(points))).nonzero()[:, 0]
    while len(waiting := waiting[1 - (points[waiting] * points[clusters[waiting]]).sum(1) > 2 * radius]):
        firsts = torch.full_like(clusters, len(points)).scatter_reduce(0, clusters[waiting], waiting, "amin")
        clusters[waiting] = firsts[clusters[waiting]]
        waiting = waiting[clusters[waiting] != waiting]
    return clusters


def join_groups(clusters: Tensor, groups: Tensor | None) -> Tensor:
    """Ids that are equal for rows linked by clusters or groups. A negative group means none."""
    if groups is None:
        return clusters
    rows = (groups >= 0).nonzero()[:, 0]
    numbers = groups[rows].unique(return_inverse=True)[1]
    firsts = torch.full_like(rows, len(clusters)).scatter_reduce(0, numbers, rows, "amin")
    everyone = torch.arange(len(clusters))
    return components(len(clusters), torch.cat([everyone, rows]), torch.cat([clusters, firsts[numbers]]))


def components(count: int, one: Tensor, other: Tensor) -> Tensor:
    """The lowest node that each of `count` nodes is connected to, by edges from `one` to `other`."""
    edges = coo_array((np.ones(len(one), bool), (one.numpy(), other.numpy())), shape=(count, count))
    numbers = connected_components(edges, directed=False)[1]
    return torch.from_numpy(np.unique(numbers, return_index=True)[1][numbers])


def find_leaks(train: Tensor, test: Tensor) -> list[tuple[int, int]]:
    """The positions of each test sample that nearly duplicates a training sample and of that one, closest first."""
    if not len(train) or not len(test):
        return []
    generator = generator_for(0, "leaks")
    order = torch.randperm(len(train), generator=generator)
    basis = PCABasis.of(train[order[:6000]], 256)
    points = unit_rows(basis.project(train))
    radius = duplicate_radius(nearest(points[order[:500]], points, SEARCHED, generator), train.shape[1])
    found = nearest(unit_rows(basis.project(test)), points, 1, generator)
    distances, closest_first = (1 - found.similarities[:, 0]).sort(stable=True)
    leaking = closest_first[distances <= radius]
    return list(zip(leaking.tolist(), found.positions[leaking, 0].tolist(), strict=True))
