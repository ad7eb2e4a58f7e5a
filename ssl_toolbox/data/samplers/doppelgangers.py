"""Doppelganger mining."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.batch import Scores
from ssl_toolbox.core.config.bounds import NonNegativeInt
from ssl_toolbox.core.registry import SAMPLERS
from ssl_toolbox.data.samplers.base import NEGATIVES
from ssl_toolbox.data.samplers.identities import RandomIdentities

UNKNOWN = -1
Share = Annotated[float, Field(gt=0, le=1)]


@SAMPLERS.register_module("dop")
class Doppelgangers(RandomIdentities):
    """Identities together with those that the model mistakes them for (Smirnov et al., 2017, Doppelganger Mining).

    Args:
        random_share: the share of a batch's identities that start a chain of ⌊1/share⌋ look-alikes.
        lag: how many batches are drawn before a step's logits can act on them.
        negatives: under a sampled head, each identity's doppelganger is scored too, as far as its rate leaves room.
            Without it, an entry gives way to the best of whichever classes were drawn.
    """

    all_logits = False
    stateful = ("explored", "table")

    def __init__(
        self, random_share: Share = 6 / 27, lag: NonNegativeInt = 8, negatives: bool = True, **common: Any
    ) -> None:
        super().__init__(**common)
        self.random_share, self.lag, self.negatives = random_share, lag, negatives
        self.table = np.full(len(self.sizes), UNKNOWN)

    def choose_identities(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chains = max(1, _floor(count * self.random_share))
        links = [super().choose_identities(chains, rng)]
        for _ in range(min(count, _floor(1 / self.random_share)) - 1):
            rivals = self.table[links[-1]]
            links.append(np.where(rivals == UNKNOWN, rng.choice(self.identities, chains), rivals))
        # Chain by chain, so that look-alikes share a rank. Random identities make up for the repeats.
        candidates = np.concatenate([np.stack(links, axis=1).ravel(), super().choose_identities(count, rng)])
        return np.array(list(dict.fromkeys(candidates.tolist()))[:count])

    def signal(self, scores: Scores) -> Tensor:
        """Each sample's likeliest wrong class."""
        if scores.output.rivals is not None:
            return scores.output.rivals
        return scores.output.logits.detach().scatter(1, scores.batch.labels[:, None], -math.inf).argmax(1)

    def update(self, positions: np.ndarray, signal: np.ndarray) -> None:
        has_images = (signal < len(self.sizes)) & (self.sizes.take(signal, mode="clip") > 0)
        self.table[self.labels[positions]] = np.where(has_images, signal, UNKNOWN)  # a class's last row wins

    def extras(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        return {NEGATIVES: self.table[self.labels[positions]]} if self.negatives else {}


def _floor(value: float) -> int:
    """Allows for a whole number that rounding left just short."""
    return math.floor(value + 1e-9)
