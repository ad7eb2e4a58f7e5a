"""All that the features say before any label is read. It is computed once, and serves every round of answers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.probe.duplicates import SEARCHED, duplicate_radius, find_duplicates
from ssl_toolbox.probe.graph_prior import HOPS, NEIGHBORS, Lens
from ssl_toolbox.probe.neighbors import nearest
from ssl_toolbox.probe.pca import CHUNK_ROWS, Space, unit_rows

Mix = tuple[float, ...]
"""A weight for each depth, shallowest first. They sum to 1."""

WIDTH = 256
_MIXES = ((0, 0, 0, 1), (0, 0, 1, 2), (0, 1, 2, 2), (1, 1, 1, 1), (0, 1, 1, 0), (1, 1, 0, 0))
_SAMPLE_ROWS_AN_AXIS = 24
_NEAREST = 8
_PLACE_WIDTH, _PLACE_DEPTHS = 96, 2


class Places(NamedTuple):
    """Samples in few dimensions, at nearly their true distances: the lengths count the dimensions left out too."""

    coordinates: Tensor
    squared_lengths: Tensor

    @classmethod
    def of(cls, coordinates: Tensor, remainders: Tensor) -> "Places":
        return cls(coordinates, coordinates.norm(dim=1) ** 2 + remainders)


class Geometry:
    """Each tensor has a row per sample.

    Args:
        widths: how many of the features' columns each depth has, shallowest first.
        width: how many axes the linear models read.

    Attributes:
        order: the rows in a fixed random order. Whatever takes a sample takes its start, which new answers leave alone.
        duplicate_of: the first row of the sample's cluster of near-duplicates.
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
    ) -> None:
        depths = features.split(list(widths or features.shape[1:]), 1)
        generator, sample_size = generator_for(seed, "geometry"), _SAMPLE_ROWS_AN_AXIS * width
        self.order = torch.randperm(len(features), generator=generator)
        self.spaces = [Space.of(depth[self.order[:sample_size]], width) for depth in depths]
        self._coordinates = [space.project(depth) for space, depth in zip(self.spaces, depths, strict=True)]

        deepest = unit_rows(self._coordinates[-1][:, :WIDTH])
        found = nearest(deepest, deepest, SEARCHED, generator)
        self.duplicate_of = find_duplicates(deepest, found, duplicate_radius(found, depths[-1].shape[1]))
        self.nearest = found.positions[:, :_NEAREST].clone()
        del deepest, found

        deeper = list(zip(self.spaces, depths, strict=True))[-_PLACE_DEPTHS:]
        coordinates, remainders = zip(*(space.locate(depth, _PLACE_WIDTH) for space, depth in deeper), strict=True)
        joined, remainder = torch.cat(coordinates, 1), torch.stack(remainders).sum(0)
        self.places = Places.of(joined, remainder)
        averaged_remainder = remainder[self.nearest].mean(1) / _NEAREST
        self.averaged_places = Places.of(F.embedding_bag(self.nearest, joined), averaged_remainder)

        originals = self.order[self.duplicate_of[self.order] == self.order]
        self._sample, self._lens_settings = originals[:sample_size], (width, neighbors, hops)
        self.lenses = {mix: self._lens(mix) for mix in _mixes(len(depths))}
        self._latest: tuple[Mix, Tensor] | None = None

    def __len__(self) -> int:
        return len(self.order)

    def mixes(self, usable: int | None = None) -> list[Mix]:
        """Those to choose from, the usual one first. None of them uses more than the first `usable` depths."""
        count = len(self.spaces)
        if shallow_enough := [mix for mix in _mixes(count) if not any(mix[usable or count :])]:
            return shallow_enough
        last_usable = tuple(float(number == usable) for number in range(1, count + 1))
        if last_usable not in self.lenses:
            self.lenses[last_usable] = self._lens(last_usable)
        return [last_usable]

    def points(self, mix: Mix, rows: Tensor) -> Tensor:
        """The coordinates of some samples along the axes of a mix's lens."""
        return self._joined(mix, rows) @ self.lenses[mix].axes

    def all_points(self, mix: Mix) -> Tensor:
        """The same for all samples. It is kept, as the next round seldom chooses another mix."""
        if (latest := self._latest) is None or latest[0] != mix:
            points = torch.empty(len(self), self.lenses[mix].axes.shape[1])
            for rows in torch.arange(len(self)).split(CHUNK_ROWS):
                points[rows] = self.points(mix, rows)
            latest = self._latest = mix, points
        return latest[1]

    def on_directions(self, mix: Mix, coefficients: Tensor) -> tuple[list[Tensor], Tensor]:
        """A linear map of a mix's points, as one of each depth's directions: a matrix for each, and an offset."""
        joined, matrices = self.lenses[mix].axes @ coefficients, []
        for space, weight in zip(self.spaces, mix, strict=True):
            own = len(space.stretch) if weight else 0
            matrices.append(space.axes[:, :own] * (weight**0.5 * space.stretch[:own]) @ joined[:own])
            joined = joined[own:]
        offsets = [space.mean @ matrix for space, matrix in zip(self.spaces, matrices, strict=True)]
        return matrices, -torch.stack(offsets).sum(0)

    def _lens(self, mix: Mix) -> Lens:
        return Lens.of(self._joined(mix, self._sample), *self._lens_settings)

    def _joined(self, mix: Mix, rows: Tensor) -> Tensor:
        parts = [
            coordinates.index_select(0, rows) * (weight**0.5 * space.stretch)
            for space, coordinates, weight in zip(self.spaces, self._coordinates, mix, strict=True)
            if weight
        ]
        return torch.cat(parts, 1)


def width_for(num_classes: int) -> int:
    """Many classes need more axes to lie apart."""
    if num_classes <= 64:
        return WIDTH
    return 2 * WIDTH if num_classes <= 256 else 4 * WIDTH


def _mixes(depths: int) -> list[Mix]:
    """The mixes to choose from, the deepest alone first. Each depth takes the weight of the quarter that it ends in."""
    quarters = [(4 * number - 1) // depths for number in range(1, depths + 1)]
    deepest_alone = (0,) * (depths - 1) + (1,)
    mixes = [deepest_alone, *(tuple(mix[quarter] for quarter in quarters) for mix in _MIXES)]
    return list(dict.fromkeys(tuple(weight / sum(mix) for weight in mix) for mix in mixes if any(mix)))
