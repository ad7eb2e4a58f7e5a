"""Label cleaning and propagation in a network's feature space."""

import sys
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL, Batch, Output
from ssl_toolbox.core.bounds import NonNegative, NonNegativeInt, PositiveInt
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.labeling.cleaning import Verdicts, judge_labels
from ssl_toolbox.labeling.geometry import HOPS, NEIGHBORS, Geometry
from ssl_toolbox.labeling.novelty import UNKNOWN, unknown_scores
from ssl_toolbox.labeling.targets import Targets, labeled_targets, pseudo_targets, unlabeled_share
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step, Sweep

_LABELED, _UNLABELED = 0, 1  # the rows of `log_shares`


@TRAINERS.register_module()
class Propagation(Trainer):
    """Discounts wrong labels and spreads the rest over the neighbour graph of the features (after Iscen et al., 2019).

    It is meant for features that are already good: those of a pretrained backbone, frozen or not.

    Args:
        clean: weigh each label by the probability that it is right, judged out of sample.
        propagate: learn from the unlabelled samples that resemble a class.
        interval: steps between computations of the targets. By default they are computed once, before training.
        neighbors: the edges that each sample adds to the graph.
        hops: how often features are averaged over the graph.
        lambda_u: a factor on the unlabelled loss.
        balance: 1 aims at balanced accuracy by logit adjustment (Menon et al., 2021), and 0 at plain accuracy.
    """

    weights_x: Tensor
    labels_u: Tensor
    weights_u: Tensor
    log_shares: Tensor
    share_u: Tensor

    def __init__(
        self,
        clean: bool = True,
        propagate: bool = True,
        interval: PositiveInt | None = None,
        neighbors: PositiveInt = NEIGHBORS,
        hops: NonNegativeInt = HOPS,
        lambda_u: NonNegative = 1.0,
        balance: NonNegative = 1.0,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.clean, self.neighbors, self.hops, self.lambda_u, self.balance = clean, neighbors, hops, lambda_u, balance
        self.needs = Needs(unlabeled_views=int(propagate), unlabeled_optional=True)
        self.propagate, self.refresh_interval = propagate, interval or sys.maxsize

    def setup(self, model: Network, run: RunInfo) -> None:
        self.run = run
        self.register_buffer("weights_x", torch.zeros(run.num_labeled))
        self.register_buffer("labels_u", torch.zeros(run.num_unlabeled, dtype=torch.long))
        self.register_buffer("weights_u", torch.zeros(run.num_unlabeled))
        self.register_buffer("log_shares", torch.zeros(2, run.num_classes))
        self.register_buffer("share_u", torch.zeros(()))

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        guessing = self.propagate and bool(data_u)
        outputs = model.joint([data_x.views[0], data_u.views[0]] if guessing else [data_x.views[0]], data_x.labels)
        labeled = self._logit_adjusted(outputs[0], _LABELED)
        loss_x = self.supervised_loss(labeled, data_x, step, self.weights_x[data_x.indices])
        if not guessing:
            return {"loss": loss_x}
        guesses, weights = self.labels_u[data_u.indices], self.weights_u[data_u.indices]
        step.observe(data_u, guesses, weights > 0, name="propagated")
        losses = self.criterion(self._logit_adjusted(outputs[1], _UNLABELED).logits, guesses)
        loss_u = (losses * weights).mean()  # the weights average 1 over the pool, whose labelled rows weigh nothing
        return {"loss": loss_x + self.lambda_u * self.share_u * loss_u, "loss_x": loss_x, "loss_u": loss_u}

    def refresh(self, model: Network, sweep: Sweep, step: Step) -> None:
        run, generator = self.run, generator_for(step.generator.initial_seed(), "targets")
        features, groups, rows = self._read_pool(model, sweep)
        geometry = Geometry.of(features, groups, generator, self.neighbors, self.hops)
        del features
        verdicts = Verdicts.trusting(run.labels)
        if self.clean:
            confirmed = sweep(lambda batch: _extra(batch, "confirmed", 0)).bool().cpu()
            verdicts = judge_labels(geometry, rows, run.labels, confirmed, run.num_classes, generator)
        known = labeled_targets(geometry, rows, verdicts)
        self.weights_x.copy_(known.weights)
        self.log_shares[_LABELED] = known.class_shares(run.num_classes).log()
        if self.propagate and run.num_unlabeled:
            self._guess(geometry, known, generator)

    def _read_pool(self, model: Network, sweep: Sweep) -> tuple[Tensor, Tensor, Tensor]:
        """The features and groups of every training sample once, the pool first, and where the labelled ones are."""

        def read(split: str) -> tuple[Tensor, Tensor]:
            features = sweep(lambda batch: _compact(model(batch.views[0]).features), split)
            return features.cpu(), sweep(lambda batch: _extra(batch, "group", -1), split).cpu()

        run = self.run
        if not (self.propagate and run.num_unlabeled):
            return *read("labeled"), torch.arange(run.num_labeled)
        if run.pool_positions is not None:
            return *read("unlabeled"), run.pool_positions
        features, groups = map(torch.cat, zip(read("unlabeled"), read("labeled"), strict=True))
        return features, groups, run.num_unlabeled + torch.arange(run.num_labeled)

    def _guess(self, geometry: Geometry, known: Targets, generator: torch.Generator) -> None:
        classes = self.run.num_classes
        labels = torch.full_like(geometry.units, NO_LABEL).index_copy(0, known.rows, self.run.labels)
        familiar = unknown_scores(geometry, labels, classes, generator) <= UNKNOWN
        rows = ((labels == NO_LABEL) & familiar).nonzero()[:, 0]
        self.weights_u.zero_()
        if len(rows):
            guessed = pseudo_targets(geometry, known, rows, classes)
            weights = guessed.weights * len(self.weights_u) / guessed.weights.sum()
            self.labels_u[rows], self.weights_u[rows] = guessed.labels.to(self.labels_u), weights.to(self.weights_u)
            self.log_shares[_UNLABELED] = guessed.class_shares(classes).log()
            self.share_u.fill_(unlabeled_share(known, guessed))

    def _logit_adjusted(self, output: Output, split: int) -> Output:
        return replace(output, logits=output.logits + self.balance * self.log_shares[split])


def _compact(features: Tensor) -> Tensor:
    """Only directions matter, and those fit half precision."""
    return torch.nn.functional.normalize(features.flatten(1)).half()


def _extra(batch: Batch, name: str, default: int) -> Tensor:
    return batch.extras.get(name, torch.full_like(batch.indices, default))
