"""How well distances between embeddings tell identities apart. Every figure here is a fraction."""

import math

import numpy as np
import torch
from torch import Tensor

THRESHOLDS = np.arange(400) / 100
"""The squared distances between unit vectors that are tried as the limit for "same"."""

_VALUES_AT_ONCE = 2**22
_ROUNDING = 1e-6  # a tie counts against the model, or one that embeds all images alike would be perfect


def fold_accuracies(distances: np.ndarray, same: np.ndarray, folds: int) -> tuple[np.ndarray, np.ndarray]:
    """Each fold's accuracy, and its threshold: the lowest of those that are best on the other folds.

    Folds are contiguous, as in LFW's protocol, unless chance would not make them so lopsided. Then they are stratified.
    """
    from scipy.stats import chi2_contingency

    parts = np.array_split(np.arange(len(same)), folds)
    counts = np.array([np.bincount(same[part], minlength=2) for part in parts])
    if counts.any(0).all() and chi2_contingency(counts, correction=False).pvalue < 0.05:
        turn = np.where(same, same.cumsum() / same.sum(), (~same).cumsum() / (~same).sum())
        parts = np.array_split(np.lexsort([~same, turn]), folds)
    correct = np.stack([_correct_by_threshold(distances[part], same[part]) for part in parts])
    best = (correct.sum(0) - correct).argmax(1)
    return correct[np.arange(folds), best] / [len(part) for part in parts], THRESHOLDS[best]


def true_accept_rates(distances: np.ndarray, same: np.ndarray, fars: np.ndarray) -> np.ndarray:
    """The highest true accept rate whose false accept rate does not exceed each of `fars`."""
    impostors = np.append(np.sort(distances[~same]), np.inf)
    tolerated = np.floor(fars * (len(impostors) - 1) + 1e-9).astype(int)
    return np.searchsorted(np.sort(distances[same]), impostors[tolerated]) / same.sum()


def pair_distances(unit: Tensor, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Squared distances between rows, a chunk of pairs at a time."""
    size = max(1, _VALUES_AT_ONCE // unit.shape[1])
    chunks = zip(torch.tensor(first).split(size), torch.tensor(second).split(size), strict=True)
    return torch.cat([(unit[left] - unit[right]).square().sum(1) for left, right in chunks]).double().numpy()


def pair_cosines(unit: Tensor, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs that far outnumber the rows, where matrix products are many times faster than gathering rows."""
    order = np.argsort(first, kind="stable")
    rows, starts = np.unique(first[order], return_index=True)
    bounds, size = np.append(starts, len(order)), max(1, _VALUES_AT_ONCE // len(unit))
    cosines = np.empty(len(order), dtype=np.float32)
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        pairs = order[bounds[start] : bounds[start + len(block)]]
        products = (unit[torch.from_numpy(block)] @ unit.T).numpy()
        cosines[pairs] = products[block.searchsorted(first[pairs]), second[pairs]]
    return cosines


def rank1_accuracy(unit: Tensor, labels: Tensor) -> float:
    """How often an image's nearest other image has its identity, among the images that have such a partner."""
    queries = (torch.bincount(labels)[labels] > 1).nonzero()[:, 0]
    hits = 0
    for chunk in queries.split(max(64, _VALUES_AT_ONCE // len(unit))):
        nearest = (unit[chunk] @ unit.T).scatter_(1, chunk[:, None], -math.inf).numpy().argmax(1)
        hits += int((labels[nearest] == labels[chunk]).sum())
    return hits / len(queries)


def ranks_among_distractors(probes: Tensor, people: Tensor, distractors: Tensor) -> np.ndarray:
    """For each ordered pair of one person's images, 1 + the distractors as near to the first as the second."""
    are_mates = (people[:, None] == people).fill_diagonal_(False)
    # Each probe's cosines to its mates, ascending, and filled up with some that no distractor reaches.
    bars = (probes @ probes.T).where(are_mates, math.inf).topk(int(are_mates.sum(1).max()), largest=False).values
    reached = torch.zeros(len(probes), bars.shape[1] + 1, dtype=torch.long)
    for chunk in distractors.split(max(64, _VALUES_AT_ONCE // len(probes))):
        passed = torch.searchsorted(bars, probes @ chunk.T + _ROUNDING, right=True)
        reached.scatter_add_(1, passed, reached.new_ones(()).expand_as(passed))
    return (1 + len(distractors) - reached.cumsum(1)[:, :-1])[bars.isfinite()].numpy()


def _correct_by_threshold(distances: np.ndarray, same: np.ndarray) -> np.ndarray:
    accepted_same, accepted_different = (np.searchsorted(np.sort(distances[k]), THRESHOLDS) for k in (same, ~same))
    return accepted_same + (~same).sum() - accepted_different
