"""Active learning: which samples to label next, by uncertainty herding (Bae et al., 2025, arXiv 2412.20644)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.probe.feature_index import FeatureIndex, LayerWeights
from ssl_toolbox.probe.neighbors import exact_nearest

_CANDIDATES, _REFERENCES = 1500, 3000
_FALLOFF = 4.0
_RECHECKED = 48


def choose_to_label(
    feature_index: FeatureIndex, layer_weights: LayerWeights | None, labeled: Tensor, doubt: Tensor, count: int
) -> Tensor:
    """Up to `count` rows, most useful first.

    The choice is greedy, by uncertainty-weighted coverage: each row is the one nearest to the most uncertainty that
    neither the labels nor earlier choices cover. Near-duplicates of a labelled or chosen sample are passed over.

    Args:
        layer_weights: by default mostly the deepest layer, until labels say otherwise.
        doubt: the uncertainty of each sample; 0 for those that may not be chosen. If it is equal for all the others,
            the rows are typical of different regions, the largest first.
    """
    layer_weights = layer_weights or list(feature_index.graph_priors)[:2][-1]
    points = feature_index.all_points(layer_weights)
    scale = feature_index.graph_priors[layer_weights].variances().sqrt()
    rows = (doubt > 0).nonzero()[:, 0]
    clusters = feature_index.duplicate_of[rows]
    firsts = torch.full_like(feature_index.duplicate_of, len(feature_index)).scatter_reduce_(0, clusters, rows, "amin")
    rows = rows[(firsts[clusters] == rows) & ~torch.isin(clusters, feature_index.duplicate_of[labeled])]
    need = doubt[rows]
    if len(rows) > (limit := max(_CANDIDATES, count)):
        # Drawn by need, so each stands for an equal share of it.
        drawn = (need / -((feature_index.order[rows] + 0.5) / len(feature_index)).log()).topk(limit).indices
        rows, need = rows[drawn], need[drawn].clamp_min(need.sum() / limit)
    if not len(rows):
        return rows
    candidates, covered = F.normalize(points[rows] * scale), torch.zeros(len(rows))
    if len(labeled):
        references = F.normalize(points[labeled[:_REFERENCES]] * scale)
        covered = _likeness(exact_nearest(candidates, references, 1).similarities[:, 0])
    return rows[_cover_greedily(_likeness(candidates @ candidates.T), covered, need, min(count, len(rows)))]


def _cover_greedily(likeness: Tensor, covered: Tensor, need: Tensor, count: int) -> list[int]:
    """Gains only fall, so only the best of the earlier ones need computing again (Minoux, 1978)."""
    gains, chosen = (likeness - covered).clamp_min_(0) @ need, list[int]()
    while len(chosen) < count:
        best = gains.topk(min(_RECHECKED, len(gains) - len(chosen))).indices
        gains[best] = fresh = (likeness[best] - covered).clamp_min_(0) @ need
        if fresh.max() >= gains.max():
            chosen.append(int(best[fresh.argmax()]))
            covered, gains[chosen[-1]] = covered.maximum(likeness[chosen[-1]]), -1
    return chosen


def _likeness(cosines: Tensor) -> Tensor:
    return cosines.sub_(1).mul_(_FALLOFF).exp_()
