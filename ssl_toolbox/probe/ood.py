"""Out-of-distribution (OOD) scores within a collection: which samples are unlike every class."""

import torch
from torch import Tensor

from ssl_toolbox.probe.feature_index import FeatureIndex, Places
from ssl_toolbox.probe.neighbors import positions_by_value

UNKNOWN = 0.5
"""The score above which a sample is unknown."""
_REFERENCES, _CHUNK_ROWS = 300, 1024
# Of a sample's own distance, of its neighbours', of that of their averages, and of the neighbours' weak scores.
_SHARES = (0.4, 0.3, 0.25, 0.45)
_CLASS_SHARE = 0.5
# A margin is so many spreads, a constant, and more for few labels. The spread of a few labels is unreliable, so the
# first leans on its constant. The second is the smaller where distances hardly vary.
_MARGINS = ((1.0, 0.3, 0.8), (2.5, 0.02, 1.2))


def unknown_scores(
    feature_index: FeatureIndex, rows: Tensor, labels: Tensor, cv_groups: Tensor, num_classes: int, best_scores: Tensor
) -> Tensor:
    """From 0 to 1: how far each sample is from the `labels` at `rows`, against how far those are from each other.

    A typical labelled sample scores 0.02.
    """
    quota = max(10, _REFERENCES // num_classes)
    chosen = torch.cat([part[:quota] for part in positions_by_value(labels, num_classes)])
    # A class with fewer labels than the others seems to reach further than it does, and is allowed all of that.
    counts = labels[chosen].bincount(minlength=num_classes)
    allowance = 1 - (1 - _CLASS_SHARE) * counts / counts.max()

    def remoteness(places: Places) -> Tensor:
        distances, closest = _log_distances(places, rows[chosen], cv_groups)
        # A scattered class reaches further than a tight one.
        reach = (labels.bincount(distances[rows], num_classes) / labels.bincount(minlength=num_classes)).float()
        near = labels[chosen][closest]
        return distances - allowance[near] * (reach[near] - distances[rows].median())

    def around(values: Tensor) -> Tensor:
        return values[feature_index.nearest].mean(1)[feature_index.nearest].mean(1)

    # An unseen class is far as a whole, where a known one has a few strays.
    own = remoteness(feature_index.places)
    weakness = -best_scores[feature_index.nearest].mean(1)
    readings = torch.stack([own, around(own), around(remoteness(feature_index.averaged_places)), weakness], 1)
    ood_score = readings @ torch.tensor(_SHARES)
    usual, high = ood_score[rows].quantile(torch.tensor([0.5, 0.85]))
    margin = min(spreads * float(high - usual) + least + few / len(rows) ** 0.5 for spreads, least, few in _MARGINS)
    return torch.sigmoid(4 * ((ood_score - usual) / margin - 1))


def _log_distances(places: Places, references: Tensor, cv_groups: Tensor) -> tuple[Tensor, Tensor]:
    """Of the squared distance to the closest reference outside the sample's own group, and which that is."""
    keys, distances, closest = places.coordinates[references], [], []
    related = torch.isin(cv_groups, cv_groups[references])
    for start in range(0, len(cv_groups), _CHUNK_ROWS):
        part = slice(start, start + _CHUNK_ROWS)
        squared = torch.addmm(places.squared_lengths[references], places.coordinates[part], keys.T, alpha=-2)
        barred = related[part].nonzero()[:, 0]
        squared[barred] = squared[barred].masked_fill(cv_groups[part][barred, None] == cv_groups[references], 1e6)
        best = squared.min(1)
        distances.append((best.values + places.squared_lengths[part]).clamp(1e-4, 1e6).log())
        closest.append(best.indices)
    return torch.cat(distances), torch.cat(closest)
