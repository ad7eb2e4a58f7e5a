"""Identification among distractors: is a person's other image nearer than a million strangers?"""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.registry import EVALUATORS
from ssl_toolbox.data.faces.gallery_lists import read_images
from ssl_toolbox.data.images.decoding import ImageFiles, require_readable
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.evaluation.base import Evaluator
from ssl_toolbox.evaluation.verification.evaluator import with_mirror_image
from ssl_toolbox.evaluation.verification.matching import ranks_among_distractors
from ssl_toolbox.models.network import Network


@EVALUATORS.register_module()
class Identification(Evaluator):
    """Rank-k among distractors, in percent, as in MegaFace (Kemelmacher-Shlizerman et al., 2016, arXiv 1512.00596).

    Each image of a probe person joins the distractors in turn, and each of their other images searches for it.

    Args:
        probes: a folder, or a list of paths. The folder that holds an image names its person.
        distractors: the same for images of other people.
        probe_root, distractor_root: the folders that the lists' paths start from.
        noisy_probes, noisy_distractors: lists of images to leave out, by the end of their paths.
        ranks: those to report. The first is the main metric.

    The other keys are those of `PairSet`.
    """

    all_logits = False
    samples: Samples

    def __init__(
        self,
        probes: str | Path,
        distractors: str | Path,
        probe_root: str | Path | None = None,
        distractor_root: str | Path | None = None,
        noisy_probes: str | Path | None = None,
        noisy_distractors: str | Path | None = None,
        ranks: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (1, 10),
        flip: bool = True,
        check_images: bool = True,
        grayscale: bool = False,
        allow_seen: bool = False,
    ) -> None:
        self.ranks, self.flip, self.main_metric = ranks, flip, f"rank{ranks[0]}"
        known = read_images(probes, probe_root, noisy_probes)
        others = read_images(distractors, distractor_root, noisy_distractors)
        if shared := {path.absolute() for path in known}.intersection(map(Path.absolute, others)):
            raise DataError(f"{min(shared)} is both a probe and a distractor. Keep the two apart.")
        self._people = torch.from_numpy(np.unique([str(path.parent) for path in known], return_inverse=True)[1])
        if self._people.bincount().max() < 2:
            raise DataError(f"nobody in {probes} has two images. Put each person's in a folder of their own.")
        paths = list(map(str, known + others))
        self.samples, self._found = Samples(ImageFiles(paths, grayscale), names=paths), WeakTensorKeyDictionary()
        self.samples.identities, self.allow_seen = {path.parent.name for path in known}, allow_seen
        if check_images:
            require_readable(self.samples.item, len(self.samples))

    def predict(self, network: Network, batch: Batch) -> Output:
        return with_mirror_image(network, batch.views[0]) if self.flip else network(batch.views[0])

    def collect(self, output: Output, batch: Batch) -> dict[str, Tensor]:
        return {"embeddings": F.normalize(output.features.flatten(1))}

    def compute(self, rows: dict[str, Tensor], samples: Samples) -> dict[str, float]:
        rates, finite = self._rates(rows["embeddings"], np.array(self.ranks)), rows["embeddings"].sum().isfinite()
        return {f"rank{rank}": rate if finite else math.nan for rank, rate in zip(self.ranks, rates, strict=True)}

    def plots(self, rows: dict[str, Tensor], samples: Samples) -> dict[str, Any]:
        from matplotlib.figure import Figure

        distractors, marked = len(samples) - len(self._people), np.array(self.ranks)
        ranks = np.unique(np.geomspace(1, distractors + 1, 1000).round())
        figure = Figure(figsize=(5.5, 4), layout="constrained")
        axes = figure.add_subplot(xscale="log", xlabel="Rank", ylabel="Identified within that rank (%)")
        axes.step(ranks, self._rates(rows["embeddings"], ranks), where="post")
        for rank, rate in zip(marked, self._rates(rows["embeddings"], marked), strict=True):
            axes.plot(rank, rate, "o", color="C0")
            axes.annotate(f"{rate:.1f}", (rank, rate), xytext=(6, -12), textcoords="offset points")
        axes.set(ylim=(0, 102), title=f"{len(self._people):,} probes among {distractors:,} distractors")
        axes.grid(alpha=0.3)
        return {"cmc": figure}

    def _rates(self, unit: Tensor, ranks: np.ndarray) -> np.ndarray:
        if unit not in self._found:  # the figures and the plot share one search
            probes, distractors = unit[: len(self._people)], unit[len(self._people) :]
            self._found[unit] = np.sort(ranks_among_distractors(probes, self._people, distractors))
        return 100 * np.searchsorted(self._found[unit], ranks, side="right") / len(self._found[unit])
