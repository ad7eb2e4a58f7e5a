"""Batches of P identities with K images each, and the two samplers that take no feedback."""

import logging
from typing import Any

import numpy as np

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.registry import SAMPLERS
from ssl_toolbox.data.samplers.base import Sampler

logger = logging.getLogger(__name__)


class ExploringSampler(Sampler):
    """Logs the share of the non-empty classes that it has drawn so far."""

    stateful: tuple[str, ...] = ("explored",)

    def __init__(self, **common: Any) -> None:
        super().__init__(**common)
        self.sizes = np.bincount(self.labels)
        self.identities = np.flatnonzero(self.sizes)
        self.explored = np.zeros(len(self.sizes), dtype=bool)

    def positions(self, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def draw(self, number: int) -> np.ndarray:
        positions = self.positions(self.random(number))
        self.explored[self.labels[positions]] = True
        return positions

    def metrics(self) -> dict[str, float]:
        return {"explored": int(self.explored.sum()) / len(self.identities)}


@SAMPLERS.register_module("rand.img")
class RandomImages(ExploringSampler):
    """Uniformly drawn images, with replacement."""

    def positions(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(len(self.labels), size=self.batch_size)


@SAMPLERS.register_module("rand.id")
class RandomIdentities(ExploringSampler):
    """Uniformly drawn identities, with the same number of images of each (Hermans et al., 2017).

    Subclasses override how identities, or their images, are chosen.
    """

    def __init__(self, images_per_identity: PositiveInt = 4, **common: Any) -> None:
        super().__init__(**common)
        share = self.batch_size // collectives.world_size()
        if share % images_per_identity:
            raise ValueError(
                f"each process has batches of {share} images, which is not a multiple of images_per_identity, "
                f"{images_per_identity}. Change that or the batch size."
            )
        self.images_per_identity = images_per_identity
        self.identities_per_batch = self.batch_size // images_per_identity
        if self.identities_per_batch >= len(self.identities):
            logger.warning(
                "A batch has room for %d identities and the data has %d, so every batch holds them all. "
                "For the sampler to have a choice, lower the batch size or raise images_per_identity.",
                self.identities_per_batch,
                len(self.identities),
            )
        self.by_identity = np.argsort(self.labels, kind="stable")
        self.starts = np.cumsum(self.sizes) - self.sizes

    def positions(self, rng: np.random.Generator) -> np.ndarray:
        rounds, rest = divmod(self.identities_per_batch, len(self.identities))
        chosen = [rng.permutation(self.identities) for _ in range(rounds)]
        if rest:
            chosen.append(self.choose_identities(rest, rng))
        return self.choose_images(np.concatenate(chosen), rng).ravel()

    def choose_identities(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` different non-empty classes."""
        return rng.choice(self.identities, count, replace=False)

    def choose_images(self, identities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A row of positions for each identity. An image repeats only once all the others are in the row."""
        sizes, wanted = self.sizes[identities, None], self.images_per_identity
        offsets = np.empty((len(identities), wanted), dtype=np.int64)
        # Floyd's algorithm, for all rows at once: a uniform subset, at a cost that the identity's size does not enter.
        for column in range(wanted):
            last = np.maximum(sizes, wanted) - wanted + column
            candidate = rng.integers(last + 1)
            taken = (offsets[:, :column] == candidate).any(1, keepdims=True)
            offsets[:, column : column + 1] = np.where(taken, last, candidate)
        offsets += rng.integers(sizes)  # so that the repeats of a small identity do not always fall on its first images
        return self.by_identity[self.starts[identities, None] + offsets % sizes]
