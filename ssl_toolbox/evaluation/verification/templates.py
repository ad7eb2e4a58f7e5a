"""Verification between templates, which are sets of images of one person."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import ConfigError, DataError, suggest
from ssl_toolbox.core.registry import EVALUATORS
from ssl_toolbox.data.faces.alignment import FACE_SIZE
from ssl_toolbox.data.faces.template_lists import read_media, read_template_pairs
from ssl_toolbox.data.images.decoding import require_readable
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.evaluation.base import Evaluator
from ssl_toolbox.evaluation.verification.evaluator import Rate, with_mirror_image
from ssl_toolbox.evaluation.verification.matching import pair_cosines, true_accept_rates
from ssl_toolbox.evaluation.verification.roc import resolved_rates, roc_figure
from ssl_toolbox.models.network import Network


@EVALUATORS.register_module()
class Templates(Evaluator):
    """TAR at FAR, in percent, under the 1:1 protocol of IJB-B and IJB-C (Whitelam et al., 2017; Maze et al., 2018).

    Args:
        media: a file of `name template medium` lines.
        pairs: a file of `template1 template2 same` lines.
        root: the folder of the images.
        landmarks: a file of `name x1 y1 … x5 y5 score` lines. Without it, the images are taken as aligned.
        image_size: the side of the faces that `landmarks` aligns.
        main_metric: by default the rate at FAR 1e-4, or at the first of `fars` if that is not among them.

    The other keys are those of `PairSet`.
    """

    all_logits = False
    samples: Samples

    def __init__(
        self,
        media: str | Path,
        pairs: str | Path,
        root: str | Path | None = None,
        landmarks: str | Path | None = None,
        image_size: PositiveInt = FACE_SIZE,
        fars: Annotated[tuple[Rate, ...], Field(min_length=1)] = (1e-6, 1e-4, 1e-3),
        flip: bool = True,
        main_metric: str | None = None,
        check_images: bool = True,
        grayscale: bool = False,
    ) -> None:
        self.fars, self.flip = {f"tar_at_{far:g}": far for far in fars}, flip
        self.main_metric = main_metric or f"tar_at_{1e-4 if 1e-4 in fars else fars[0]:g}"
        if self.main_metric not in self.fars:
            raise ConfigError(f"'{main_metric}' is not among the figures. {suggest('', self.fars)}", "main_metric")
        self.samples, self._templates, self._media = read_media(media, root, landmarks, image_size, grayscale)
        self._first, self._second, self._same = read_template_pairs(pairs, np.unique(self._templates), media)
        if self._same.all() or not self._same.any():
            raise DataError(f"{pairs} has only one kind of pair. List both same (1) and different (0) ones.")
        self.fars = resolved_rates(self.fars, int((~self._same).sum()), self.main_metric)
        if check_images:
            require_readable(self.samples.item, len(self.samples))

    def predict(self, network: Network, batch: Batch) -> Output:
        return with_mirror_image(network, batch.views[0]) if self.flip else network(batch.views[0])

    def collect(self, output: Output, batch: Batch) -> dict[str, Tensor]:
        return {"features": output.features.flatten(1)}

    def compute(self, rows: dict[str, Tensor], samples: Samples) -> dict[str, float]:
        distances = self._distances(rows)
        rates = 100 * true_accept_rates(distances, self._same, np.array(list(self.fars.values())))
        finite = np.isfinite(distances).all()
        return {name: float(rate) if finite else math.nan for name, rate in zip(self.fars, rates, strict=True)}

    def plots(self, rows: dict[str, Tensor], samples: Samples) -> dict[str, Any]:
        return {"roc": roc_figure(self._distances(rows), self._same, self.fars)}

    def _distances(self, rows: dict[str, Tensor]) -> np.ndarray:
        return -pair_cosines(pool_templates(rows["features"], self._templates, self._media), self._first, self._second)


def pool_templates(features: Tensor, templates: np.ndarray, media: np.ndarray) -> Tensor:
    """A unit vector for each template, in ascending order: the sum of its media's means, so a video counts once."""
    _, medium, sizes = np.unique(np.stack([templates, media], 1), axis=0, return_inverse=True, return_counts=True)
    numbers, template = np.unique(templates, return_inverse=True)
    weights = torch.from_numpy(1 / sizes[medium.ravel()]).to(features.dtype)
    pooled = features.new_zeros(len(numbers), features.shape[1])
    for rows in torch.arange(len(features)).split(2**14):  # no second copy of all the features
        pooled.index_add_(0, torch.from_numpy(template)[rows], features[rows] * weights[rows, None])
    return F.normalize(pooled)
