"""Which images look alike: an image's neighbours, and the layout of the map. No label enters either."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from ssl_toolbox.core.errors import RunFolderError, on_one_line
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.probe.arrays import checksum
from ssl_toolbox.probe.pca import unit_rows
from ssl_toolbox.project.solving import Result

logger = logging.getLogger(__name__)

_LAYERS, _AXES = 2, 40  # the deepest, and of each
_LANDMARKS, _ANCHORS, _SIDE = 5000, 10, 10_000


class Likeness:
    """Of the images of every split.

    Attributes:
        places: each image's two coordinates from 0 to 10,000, once `lay_out` has finished.
        problem: why it failed, if it did.
    """

    def __init__(self, result: Result, file: Path) -> None:
        features, widths = result.collection.features, result.collection.widths
        layers = list(zip(result.feature_index.bases, features.split(widths, 1), strict=True))[-_LAYERS:]
        parts = [(basis.project(layer) * basis.stretch)[:, :_AXES] for basis, layer in layers]
        self.points, self._file, self._source = unit_rows(torch.cat(parts, 1)).numpy(), file, str(checksum(features))
        self.places: np.ndarray | None = None
        self.problem: str | None = None
        self._once = threading.Lock()

    def nearest(self, image: int, among: np.ndarray, count: int) -> np.ndarray:
        """The images most like this one, of the others that `among` marks."""
        others = np.flatnonzero(among & (np.arange(len(among)) != image))
        return others[np.argsort(-(self.points @ self.points[image])[others])[:count]]

    def in_a_chain(self, images: list[int]) -> list[int]:
        """Positions in `images`. Each is followed by the nearest of the rest, so a run can be selected at once."""
        similarities, order = self.points[images] @ self.points[images].T, [0]
        while len(order) < len(images):
            similarities[:, order[-1]] = -np.inf
            order.append(int(similarities[order[-1]].argmax()))
        return order

    def lay_out(self) -> None:
        """Starts it in the background, the first time. Ending the review does not wait for it."""
        if self._once.acquire(blocking=False):
            threading.Thread(target=self._lay_out, name="map", daemon=True).start()

    def _lay_out(self) -> None:
        with suppress(Exception), np.load(self._file) as stored:  # a missing or damaged file only costs time
            self.places = stored[self._source]
            return
        try:
            self.places = layout_of(self.points)
        except Exception as error:
            logger.warning("The map failed.", exc_info=True)
            self.problem = on_one_line(error)
            return
        with suppress(RunFolderError), atomic_write(self._file, durable=False) as file:
            np.savez(file, **{self._source: self.places})  # type: ignore[arg-type]


def layout_of(points: np.ndarray) -> np.ndarray:
    """t-SNE of a sample, with the others placed among their neighbours in it (Kobak and Berens, 2019)."""
    from sklearn.manifold import TSNE
    from sklearn.neighbors import NearestNeighbors

    generator = np.random.default_rng(0)
    sample, rest = np.split(generator.permutation(len(points)), [_LANDMARKS])
    places = generator.random((len(points), 2), np.float32)
    if len(np.unique(points[sample], axis=0)) > 3:
        tsne = TSNE(perplexity=min(30, len(sample) / 4), max_iter=500, angle=0.7, random_state=0)
        places[sample] = tsne.fit_transform(points[sample])
    if len(rest):
        anchors = places[sample][NearestNeighbors(n_neighbors=_ANCHORS).fit(points[sample]).kneighbors(points[rest])[1]]
        # A mean could fall between two clusters. Medians repeat, so each is moved by a part of its anchors' spread.
        middles = np.median(anchors, 1)
        spreads = np.median(np.abs(anchors - middles[:, None]), 1).clip(max=np.ptp(places[sample]) / 100)
        places[rest] = middles + spreads * generator.standard_normal((len(rest), 2))
    centred = places - (places.min(0) + places.max(0)) / 2
    return (_SIDE * (0.5 + centred / max(np.ptp(places, axis=0).max(), 1e-6))).round().astype(np.int32)
