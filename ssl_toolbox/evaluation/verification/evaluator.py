"""Verification: do two images show the same identity?"""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL, Batch, Output
from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import ConfigError, DataError, suggest
from ssl_toolbox.core.registry import EVALUATORS
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.evaluation.base import Evaluator
from ssl_toolbox.evaluation.verification.matching import (
    fold_accuracies,
    pair_distances,
    rank1_accuracy,
    true_accept_rates,
)
from ssl_toolbox.evaluation.verification.pairs import PairList, Pairs, check_pairs, generate_pairs, image_positions
from ssl_toolbox.evaluation.verification.roc import resolved_rates, roc_figure
from ssl_toolbox.models.network import Network

logger = logging.getLogger(__name__)

Rate = Annotated[float, Field(gt=0, lt=1)]


@EVALUATORS.register_module()
class Verification(Evaluator):
    """Same-or-different accuracy in folds as on LFW (Huang et al., 2007), TAR at FAR and rank-1 retrieval, in percent.

    Args:
        pairs: a pair list, ours or LFW's, or one for val and one for test. Without it, pairs are generated.
        root: the folder that the paths in `pairs` start from.
        num_pairs: the most pairs to generate, by default 20,000.
        fars: the false accept rates at which the true accept rate is reported.
        flip: add each image's embedding to its mirror image's. Right for faces, wrong for writing.
        rank1: report retrieval, which compares every image with every other.
        allow_seen: also score identities that are trained on.
    """

    all_logits = False

    def __init__(
        self,
        pairs: str | Path | list[str | Path] | None = None,
        root: str | Path | None = None,
        num_pairs: PositiveInt | None = None,
        folds: Annotated[int, Field(ge=2)] = 10,
        fars: tuple[Rate, ...] = (1e-2, 1e-3),
        flip: bool = False,
        rank1: bool = True,
        main_metric: str = "accuracy",
        allow_seen: bool = False,
    ) -> None:
        if pairs and num_pairs:
            raise ConfigError("applies to generated pairs, but 'pairs' lists them. Remove one of the two.", "num_pairs")
        if root and not pairs:
            raise ConfigError("applies to the paths in 'pairs', which is not set. Remove it or set 'pairs'.", "root")
        if num_pairs and num_pairs < 2 * folds:
            raise ConfigError(f"{folds} folds need at least {2 * folds} pairs. Raise it.", "num_pairs")
        self.fars = {f"tar_at_{far:g}": far for far in fars}
        if main_metric not in (choices := ["accuracy", *self.fars, *["rank1"] * rank1]):
            raise ConfigError(f"'{main_metric}' is not a figure to maximise. {suggest('', choices)}", "main_metric")
        self.num_pairs, self.folds, self.flip, self.rank1 = num_pairs or 20_000, folds, flip, rank1
        self.main_metric, self.allow_seen = main_metric, allow_seen
        self._lists = [PairList(file, root) for file in (pairs if isinstance(pairs, list) else [pairs]) if file]
        self._unused_lists = list(self._lists)
        self._pairs: dict[Samples, Pairs] = {}
        self._rates: dict[Samples, dict[str, float]] = {}

    def check(self, samples: Samples) -> None:
        if len(unlabeled := (samples.labels == NO_LABEL).nonzero()):
            raise DataError(f"{samples.name(int(unlabeled[0]))} is for evaluation but has no identity. Give it one.")
        if self.flip and isinstance(samples.items, Tensor) and samples.items.ndim != 4:
            raise ConfigError("mirrors images, and the inputs are not images. Remove it.", "evaluation.evaluator.flip")
        if self.rank1 and not 1 < len(samples.labels.unique()) < len(samples):
            raise DataError(
                f"the evaluated set that has {samples.name(0)} needs two identities, and one with two images. "
                "Label it by identity or, if a pair list holds all that is known, set the evaluator's rank1=False."
            )
        self._pairs[samples] = self._pairs_of(samples)
        self._rates[samples] = resolved_rates(self.fars, int((~self._pairs[samples].same).sum()), self.main_metric)

    def predict(self, network: Network, batch: Batch) -> Output:
        return with_mirror_image(network, batch.views[0]) if self.flip else network(batch.views[0])

    def collect(self, output: Output, batch: Batch) -> dict[str, Tensor]:
        return {"embeddings": F.normalize(output.features.flatten(1))}

    def compute(self, rows: dict[str, Tensor], samples: Samples) -> dict[str, float]:
        distances, same = self._compare(rows, samples)
        while self._unused_lists:  # known only now that every set has been checked
            logger.warning("%s belongs to no validation or test set, and is not scored.", self._unused_lists.pop().file)
        accuracies, thresholds = fold_accuracies(distances, same, self.folds)
        rates = true_accept_rates(distances, same, np.array(list(self._rates[samples].values())))
        figures = {"accuracy": 100 * accuracies.mean(), "accuracy_std": 100 * accuracies.std()}
        figures |= {"threshold": thresholds.mean()} | dict(zip(self._rates[samples], 100 * rates, strict=True))
        if self.rank1:
            figures["rank1"] = 100 * rank1_accuracy(rows["embeddings"], samples.labels)
        # Comparisons with NaN are false, which would pass a diverged model off as one at chance.
        finite = rows["embeddings"].isfinite().all()
        return {name: float(value) if finite else math.nan for name, value in figures.items()}

    def plots(self, rows: dict[str, Tensor], samples: Samples) -> dict[str, Any]:
        return {"roc": roc_figure(*self._compare(rows, samples), self.fars)}

    def _compare(self, rows: dict[str, Tensor], samples: Samples) -> tuple[np.ndarray, np.ndarray]:
        if samples not in self._pairs:
            self.check(samples)
        first, second, same = self._pairs[samples]
        return pair_distances(rows["embeddings"], first, second), same

    def _pairs_of(self, samples: Samples) -> Pairs:
        if not self._lists:
            return generate_pairs(samples.labels.numpy(), self.num_pairs, self.folds)
        positions = image_positions(samples)
        chosen = max(self._lists, key=lambda listed: listed.overlap(positions))
        self._unused_lists = [listed for listed in self._unused_lists if listed is not chosen]
        check_pairs(pairs := chosen.pairs(positions), self.folds, chosen.file)
        return pairs


def with_mirror_image(network: Network, images: Tensor) -> Output:
    """The output for the images, with the raw features of their mirror images added."""
    output = network(images)
    return replace(output, features=output.features + network(images.flip(-1)).features)
