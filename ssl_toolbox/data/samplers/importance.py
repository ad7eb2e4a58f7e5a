"""Identities and images in proportion to their recent gradient norms."""

from typing import Any

import numpy as np
from torch import Tensor

from ssl_toolbox.core.batch import Scores
from ssl_toolbox.core.config.bounds import BelowOne, NonNegativeInt, Positive
from ssl_toolbox.core.registry import SAMPLERS
from ssl_toolbox.data.samplers.identities import RandomIdentities

_LEAST_SCORE = 1e-12  # an image with a score of zero could never be drawn again


@SAMPLERS.register_module("imp")
class ImportantIdentities(RandomIdentities):
    """Identities and their images in proportion to a running mean of each image's gradient norm.

    Args:
        initial_score: the score of an image that has not been drawn yet.
        momentum: how much of its score an image keeps each time it is drawn.
        lag: how many batches are drawn before a step's gradient norms can act on them.
    """

    all_logits = False
    stateful = ("explored", "scores", "totals")

    def __init__(
        self, initial_score: Positive = 1.6, momentum: BelowOne = 0.9, lag: NonNegativeInt = 8, **common: Any
    ) -> None:
        super().__init__(**common)
        self.momentum, self.lag = momentum, lag
        self.scores = np.full(len(self.labels), float(initial_score))
        self.totals = self.sizes * float(initial_score)
        self._tree = _SumTree(self.totals)

    def choose_identities(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = np.unique(self._tree.draw(count, rng))
        if len(chosen) < count:
            while len(chosen) < count:  # without the zeros, a few heavy identities could keep this going for ever
                self._tree.assign(chosen, 0.0)
                chosen = np.union1d(chosen, self._tree.draw(count - len(chosen), rng))
            self._tree.assign(chosen, self.totals[chosen])
        return rng.permutation(chosen)

    def choose_images(self, identities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        images, owners, firsts = self._images_of(identities)
        # The largest log-scores after Gumbel noise are a weighted draw without replacement. One sort ranks every
        # identity's images, since the offset between identities exceeds the logarithm of any float.
        noisy = np.log(self.scores[images]) + rng.gumbel(size=len(images))
        ranked = images[np.argsort(1024.0 * owners - noisy)]
        return ranked[firsts[:, None] + np.arange(self.images_per_identity) % self.sizes[identities, None]]

    def signal(self, scores: Scores) -> Tensor:
        return scores.gradient_norms

    def update(self, positions: np.ndarray, signal: np.ndarray) -> None:
        finite = np.isfinite(signal)
        positions, norms = positions[finite], signal[finite].astype(float)
        blended = self.momentum * self.scores[positions] + (1 - self.momentum) * norms
        self.scores[positions] = np.maximum(blended, _LEAST_SCORE)
        changed = np.unique(self.labels[positions])
        images, owners, _ = self._images_of(changed)
        self.totals[changed] = np.bincount(owners, self.scores[images])
        self._tree.assign(changed, self.totals[changed])

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        super().load_state_dict(state)
        self._tree = _SumTree(self.totals)

    def _images_of(self, identities: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All their images in one list, which of them each image belongs to, and where each one's images begin."""
        sizes = self.sizes[identities]
        owners, firsts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
        return self.by_identity[np.arange(len(owners)) + (self.starts[identities] - firsts)[owners]], owners, firsts


class _SumTree:
    """Weights that can be changed and drawn from in logarithmic time.

    Node n is always recomputed as the sum of nodes 2n and 2n + 1, so no rounding builds up and a tree that is rebuilt
    from its leaves is the same bit for bit.
    """

    def __init__(self, weights: np.ndarray) -> None:
        self.depth = (len(weights) - 1).bit_length()
        self.first_leaf = 1 << self.depth
        self.nodes = np.zeros(2 * self.first_leaf)
        self.nodes[self.first_leaf : self.first_leaf + len(weights)] = weights
        for level in reversed(range(self.depth)):
            self._add_up(np.arange(1 << level, 2 << level))

    def assign(self, leaves: np.ndarray, weights: np.ndarray | float) -> None:
        nodes = leaves + self.first_leaf
        self.nodes[nodes] = weights
        for _ in range(self.depth):
            self._add_up(nodes := nodes // 2)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws of a leaf in proportion to its weight."""
        nodes, targets = np.ones(count, dtype=np.int64), rng.random(count) * self.nodes[1]
        for _ in range(self.depth):
            left, right = self.nodes.reshape(-1, 2)[nodes].T
            go_right = (targets >= left) & (right > 0)  # rounding must not lead to a leaf without weight
            nodes, targets = 2 * nodes + go_right, targets - left * go_right
        return nodes - self.first_leaf

    def _add_up(self, nodes: np.ndarray) -> None:
        self.nodes[nodes] = self.nodes[2 * nodes] + self.nodes[2 * nodes + 1]
