"""The graph prior of semi-supervised learning: along which directions the features fall into clusters.

Features are averaged over the neighbour graph instead of labels (as in Wu et al., 2019, arXiv 1902.07153), so this
reads no label. The averages are then fitted by a linear map, which holds for new samples too. No sample is ever
trained on a pseudo-label of its own label.
"""

import warnings
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.probe.neighbors import exact_nearest
from ssl_toolbox.probe.pca import principal_axes

NEIGHBORS, HOPS = 10, 16
_GRAPH_WIDTH = 128
_STAYING = 0.2  # the share of a sample's own value that a hop keeps
_FIRST_HOPS = 2
_PENALTY = 0.3


@dataclass(frozen=True)
class GraphPrior:
    """Axes for one set of layer weights.

    Attributes:
        axes: a column for each.
        smoothness: how strongly each axis follows the clusters of the graph; near 0 for noise within them.
    """

    axes: Tensor
    smoothness: Tensor

    @classmethod
    def of(cls, sample: Tensor, width: int, neighbors: int, hops: int) -> Self:
        axes = principal_axes(sample, width)[1]
        points = sample @ axes
        gram = (points.T @ points).double() + _PENALTY * torch.eye(points.shape[1])
        fitted = torch.linalg.solve(gram, (points.T @ _clustered(points, neighbors, hops)).double())
        smoothness, rotation = torch.linalg.eigh(fitted @ fitted.T)
        return cls(axes @ rotation.float(), smoothness.clamp_min(0).float())

    def variances(self, unlabeled_weight: float = 1.0, many_labels: bool = False) -> Tensor:
        """Of each axis's coefficient. Many labels need the graph less, and hold more errors to resist."""
        return 0.5 + unlabeled_weight * self.smoothness if many_labels else 0.8 + 5 * unlabeled_weight * self.smoothness


def _clustered(points: Tensor, neighbors: int, hops: int) -> Tensor:
    """Coordinates in which a cluster is nearly one point. A first averaging makes for a cleaner second graph."""
    points = F.normalize(points[:, :_GRAPH_WIDTH])
    denoised = F.normalize(points + _averaged(points, _random_walk(points, neighbors), min(hops, _FIRST_HOPS)))
    return _averaged(points, _random_walk(denoised, neighbors), hops)


def _averaged(points: Tensor, walk: Tensor, hops: int) -> Tensor:
    for _ in range(hops):
        points = torch.addmm(points, walk, points, beta=_STAYING, alpha=1 - _STAYING)
    return F.normalize(points - points.mean(0))


def _random_walk(points: Tensor, neighbors: int) -> Tensor:
    """One step over the symmetric graph of nearest neighbours, as a sparse matrix."""
    count = len(points)
    columns = exact_nearest(points, points, max(1, min(neighbors + 1, count // 2))).positions
    rows, columns = torch.arange(count).repeat_interleave(columns.shape[1]), columns.flatten()
    edges = torch.cat([rows * count + columns, columns * count + rows]).unique()
    rows, columns = edges // count, edges % count
    degrees = rows.bincount(minlength=count)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch calls the format beta
        return torch.sparse_csr_tensor(F.pad(degrees.cumsum(0), (1, 0)), columns, 1 / degrees[rows], (count, count))
