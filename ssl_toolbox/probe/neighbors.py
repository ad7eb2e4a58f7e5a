"""Nearest neighbours by cosine, without a matrix of all pairs."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

EXACT_PAIRS = 20_000**2
_BLOCK = 2**23  # similarities held at once
_CELL_SIZE = 400


class Neighbors(NamedTuple):
    """For each query, nearest first. A missing neighbour has a similarity of minus infinity."""

    similarities: Tensor
    positions: Tensor


def nearest(queries: Tensor, keys: Tensor, count: int, generator: torch.Generator) -> Neighbors:
    """The `count` nearest keys of each query. Both have unit length. Beyond `EXACT_PAIRS` it is approximate."""
    count = min(count, len(keys))
    if len(queries) * len(keys) <= EXACT_PAIRS:
        return exact_nearest(queries, keys, count)
    return partitioned_nearest(queries, keys, count, generator)


def exact_nearest(queries: Tensor, keys: Tensor, count: int) -> Neighbors:
    found = Neighbors(queries.new_empty(len(queries), count), torch.empty(len(queries), count, dtype=torch.long))
    step = max(1, _BLOCK // len(keys))
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        found.similarities[rows], found.positions[rows] = (queries[rows] @ keys.T).topk(count)
    return found


def partitioned_nearest(queries: Tensor, keys: Tensor, count: int, generator: torch.Generator) -> Neighbors:
    """An inverted file (Sivic and Zisserman, 2003): a query searches only the k-means cells nearest to it."""
    centers = cluster(keys, len(keys) // _CELL_SIZE + 1, generator)
    probes = min(8 if len(queries) <= 100_000 else 4, len(centers))
    members = positions_by_value(exact_nearest(keys, centers, 1).positions[:, 0], len(centers))
    visits = positions_by_value(exact_nearest(queries, centers, probes).positions.flatten(), len(centers))
    similarities = queries.new_full((len(queries), count), -math.inf)
    positions = torch.zeros(len(queries), count, dtype=torch.long)
    for inside, visit in zip(members, visits, strict=True):
        if len(inside) and len(visit):
            rows = visit // probes
            found = exact_nearest(queries[rows], keys[inside], min(count, len(inside)))
            similarities[rows], best = torch.cat([similarities[rows], found.similarities], 1).topk(count)
            positions[rows] = torch.cat([positions[rows], inside[found.positions]], 1).gather(1, best)
    return Neighbors(similarities, positions)


def cluster(points: Tensor, count: int, generator: torch.Generator, rounds: int = 8) -> Tensor:
    """The centres of spherical k-means, fitted to a sample."""
    sample = points[torch.randperm(len(points), generator=generator)[: 64 * count]]
    centers = sample[:count]
    for _ in range(rounds):
        cells = exact_nearest(sample, centers, 1).positions[:, 0]
        centers = F.normalize((1e-3 * centers).index_add_(0, cells, sample))  # an empty cell stays where it is
    return centers


def positions_by_value(values: Tensor, count: int) -> tuple[Tensor, ...]:
    """The positions that hold 0, those that hold 1, and so on up to `count` - 1."""
    return values.argsort(stable=True).split(values.bincount(minlength=count).tolist())
