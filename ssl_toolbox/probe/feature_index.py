"""What is computed from the features alone: PCA bases, neighbours, near-duplicates and graph priors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.probe.duplicates import Likeness, searched
from ssl_toolbox.probe.graph_prior import HOPS, NEIGHBORS, GraphPrior
from ssl_toolbox.probe.neighbors import nearest
from ssl_toolbox.probe.pca import CHUNK_ROWS, PCABasis, unit_rows

LayerWeights = tuple[float, ...]
"""A weight for each layer, shallowest first. They sum to 1."""

WIDTH = 256
_CANDIDATES = ((0, 0, 0, 1), (0, 0, 1, 2), (0, 1, 2, 2), (1, 1, 1, 1), (0, 1, 1, 0), (1, 1, 0, 0))
_SAMPLE_ROWS_AN_AXIS = 24
_NEAREST = 8
_PLACE_WIDTH, _PLACE_LAYERS = 96, 2


class Places(NamedTuple):
    """Samples in few dimensions, at nearly their true distances: the lengths count the dimensions left out too."""

    coordinates: Tensor
    squared_lengths: Tensor

    @classmethod
    def of(cls, coordinates: Tensor, remainders: Tensor) -> "Places":
        return cls(coordinates, coordinates.norm(dim=1) ** 2 + remainders)


class FeatureIndex:
    """Each tensor has a row per sample.

    Args:
        widths: how many of the features' columns each layer has, shallowest first.
        width: how many axes the linear models read.
        pixels: a square grey thumbnail of each sample, if they are images.

    Attributes:
        order: the rows in a fixed random order. Whatever takes a sample takes its start, which new answers leave alone.
        duplicate_of, chains: the first row of the sample's near-duplicates, and of all that those lead on to.
        nearest: the rows nearest to each, itself among them.
        places, averaged_places: the deeper features, and their means over the nearest rows, which hold less noise.
    """

    def __init__(
        self,
        features: Tensor,
        widths: Sequence[int] | None = None,
        width: int = WIDTH,
        neighbors: int = NEIGHBORS,
        hops: int = HOPS,
        seed: int = 0,
        pixels: Tensor | None = None,
    ) -> None:
        self.widths = list(widths or features.shape[1:])
        layers = features.split(self.widths, 1)
        generator, sample_size = generator_for(seed, "geometry"), _SAMPLE_ROWS_AN_AXIS * width
        self.order = torch.randperm(len(features), generator=generator)
        self.bases = [PCABasis.of(layer[self.order[:sample_size]], width) for layer in layers]
        self._coordinates = [basis.project(layer) for basis, layer in zip(self.bases, layers, strict=True)]

        deepest = unit_rows(self._coordinates[-1][:, :WIDTH])
        found = nearest(deepest, deepest, max(searched(len(features)), _NEAREST), generator)
        self.duplicate_of, self.chains = Likeness(deepest, self.widths[-1], pixels).clusters(found)
        self.nearest = found.positions[:, :_NEAREST].clone()
        del deepest, found

        deeper = list(zip(self.bases, layers, strict=True))[-_PLACE_LAYERS:]
        coordinates, remainders = zip(*(basis.locate(layer, _PLACE_WIDTH) for basis, layer in deeper), strict=True)
        joined, remainder = torch.cat(coordinates, 1), torch.stack(remainders).sum(0)
        self.places = Places.of(joined, remainder)
        averaged_remainder = remainder[self.nearest].mean(1) / _NEAREST
        self.averaged_places = Places.of(F.embedding_bag(self.nearest, joined), averaged_remainder)

        originals = self.order[self.duplicate_of[self.order] == self.order]
        self._sample, self._graph_settings = originals[:sample_size], (width, neighbors, hops)
        self.graph_priors = {each: self._graph_prior(each) for each in _candidates(len(layers))}
        self._latest: tuple[LayerWeights, Tensor] | None = None

    def __len__(self) -> int:
        return len(self.order)

    def candidates(self, usable: int | None = None, fixed: LayerWeights | None = None) -> list[LayerWeights]:
        """Those to choose from, the usual one first. None of them uses more than the first `usable` layers."""
        count = len(self.bases)
        if not fixed and (shallow_enough := [each for each in _candidates(count) if not any(each[usable or count :])]):
            return shallow_enough
        only = fixed or tuple(float(number == usable) for number in range(1, count + 1))
        if only not in self.graph_priors:
            self.graph_priors[only] = self._graph_prior(only)
        return [only]

    def points(self, layer_weights: LayerWeights, rows: Tensor) -> Tensor:
        """The coordinates of some samples along the axes of the graph prior for these layer weights."""
        return self._joined(layer_weights, rows) @ self.graph_priors[layer_weights].axes

    def all_points(self, layer_weights: LayerWeights) -> Tensor:
        """The same for all samples. It is kept, as the next round seldom chooses other layer weights."""
        if (latest := self._latest) is None or latest[0] != layer_weights:
            points = torch.empty(len(self), self.graph_priors[layer_weights].axes.shape[1])
            for rows in torch.arange(len(self)).split(CHUNK_ROWS):
                points[rows] = self.points(layer_weights, rows)
            latest = self._latest = layer_weights, points
        return latest[1]

    def on_directions(self, layer_weights: LayerWeights, coefficients: Tensor) -> tuple[list[Tensor], Tensor]:
        """A linear map of the points, as one of each layer's directions: a matrix for each, and an offset."""
        joined, matrices = self.graph_priors[layer_weights].axes @ coefficients, []
        for basis, weight in zip(self.bases, layer_weights, strict=True):
            own = len(basis.stretch) if weight else 0
            matrices.append(basis.axes[:, :own] * (weight**0.5 * basis.stretch[:own]) @ joined[:own])
            joined = joined[own:]
        offsets = [basis.mean @ matrix for basis, matrix in zip(self.bases, matrices, strict=True)]
        return matrices, -torch.stack(offsets).sum(0)

    def _graph_prior(self, layer_weights: LayerWeights) -> GraphPrior:
        return GraphPrior.of(self._joined(layer_weights, self._sample), *self._graph_settings)

    def _joined(self, layer_weights: LayerWeights, rows: Tensor) -> Tensor:
        parts = [
            coordinates.index_select(0, rows) * (weight**0.5 * basis.stretch)
            for basis, coordinates, weight in zip(self.bases, self._coordinates, layer_weights, strict=True)
            if weight
        ]
        return torch.cat(parts, 1)


def width_for(num_classes: int) -> int:
    """Many classes need more axes to lie apart."""
    if num_classes <= 64:
        return WIDTH
    return 2 * WIDTH if num_classes <= 256 else 4 * WIDTH


def _candidates(layers: int) -> list[LayerWeights]:
    """The deepest layer alone comes first. Each layer takes the weight of the quarter that it ends in."""
    quarters = [(4 * number - 1) // layers for number in range(1, layers + 1)]
    by_layer = [tuple(shares[quarter] for quarter in quarters) for shares in _CANDIDATES]
    candidates = [(0,) * (layers - 1) + (1,), *filter(any, by_layer)]
    return list(dict.fromkeys(tuple(weight / sum(each) for weight in each) for each in candidates))
