"""Samples that belong to no class although they may have a label, and groups of look-alikes among unknown ones."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from ssl_toolbox.probe.cv_groups import classes_in_turn

_REFERENCES, _CHUNK_ROWS, _FEWEST, _NEIGHBORS = 4000, 1024, 8, 20
_SPREADS, _PRESUMED = 3.0, 10
MOST_GROUPED, _ALIKE, _SMALLEST_GROUP = 2000, 0.6, 3


def outlier_scores(layers: Sequence[Tensor], classes: Tensor, groups: Tensor) -> Tensor:
    """From 0 to 1, and above 0.5 for a sample that is far from its neighbours in these layers, for one of its class.

    It takes many neighbours outside its group, so that a few strays of one kind cannot vouch for each other.
    """
    if len(groups.unique()) < 2 * _FEWEST:
        return torch.zeros(len(classes))
    chosen = classes_in_turn(classes, groups)[:_REFERENCES]
    count = max(1, min(_NEIGHBORS, int(classes[chosen].unique(return_counts=True)[1].median()) // 4))

    def oddness(vectors: Tensor) -> Tensor:
        keys, parts = F.normalize(vectors[chosen].float()), []
        for rows in torch.arange(len(vectors)).split(_CHUNK_ROWS):
            distances = 1 - F.normalize(vectors[rows].float()) @ keys.T
            nearest = distances.masked_fill_(groups[rows, None] == groups[chosen], 2).topk(count, largest=False)
            parts.append((nearest.values[:, -1], classes[chosen][nearest.indices].mode().values))
        distances, resembled = map(torch.cat, zip(*parts, strict=True))  # so a wrong label makes no outlier
        usual, spread = usual_by_class(distances, resembled)
        return (distances - usual) / spread.maximum(0.05 * usual + 1e-4)

    return torch.sigmoid(torch.stack(list(map(oddness, layers))).mean(0) - _SPREADS)


def usual_by_class(values: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """For each sample the median and the robust spread of its class, or of all samples if the class is small."""

    def robust(some: Tensor) -> Tensor:
        return torch.stack([some.median(), 1.4826 * (some - some.median()).abs().median()])

    found, order = robust(values).repeat(len(values), 1), classes.argsort()
    for rows in order.split(classes[order].unique_consecutive(return_counts=True)[1].tolist()):
        if len(rows) >= _FEWEST:
            found[rows] = robust(values[rows])
    sizes = classes.unique(return_inverse=True, return_counts=True)
    pooled, weight = found[:, 1].median(), sizes[2][sizes[1]] / (sizes[2][sizes[1]] + _PRESUMED)
    return found[:, 0], pooled.lerp(found[:, 1], weight)


def look_alikes(vectors: Tensor) -> list[list[int]]:
    """Groups of rows by average linkage, the largest first, and each with its most typical rows first.

    The vectors are taken from the centre of the known samples.
    """
    points = F.normalize(vectors[:MOST_GROUPED].float())
    if len(points) < _SMALLEST_GROUP:
        return []
    similarities = points @ points.T
    distances = (1 - similarities).clamp_min(0)[np.triu_indices(len(points), 1)].nan_to_num(1).numpy()
    numbers = torch.from_numpy(fcluster(linkage(distances, "average"), _ALIKE, "distance"))
    groups = [(numbers == number).nonzero()[:, 0] for number in (numbers.bincount() >= _SMALLEST_GROUP).nonzero()]
    ranked = [rows[similarities[rows][:, rows].sum(1).argsort(descending=True, stable=True)] for rows in groups]
    return sorted((rows.tolist() for rows in ranked), key=len, reverse=True)
