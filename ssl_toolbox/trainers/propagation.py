"""Label cleaning and propagation in a network's feature space."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL, Batch, Output
from ssl_toolbox.core.config.bounds import NonNegative, NonNegativeInt, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.models.backbones.probe import Probe
from ssl_toolbox.models.network import Network
from ssl_toolbox.probe.cv_groups import cluster_weights
from ssl_toolbox.probe.graph_prior import HOPS, NEIGHBORS
from ssl_toolbox.probe.linear_model import LinearModel
from ssl_toolbox.probe.numerics import plain_torch
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step, Sweep

if TYPE_CHECKING:
    from ssl_toolbox.probe.classifier import FeatureClassifier

_LABELED, _UNLABELED = 0, 1  # the rows of `log_shares`


@TRAINERS.register_module()
class Propagation(Trainer):
    """Discounts wrong labels and spreads the rest over the neighbour graph of the features (after Iscen et al., 2019).

    A `FeatureClassifier` gives the weights of the labels and the pseudo-labels for the rest. It is meant for features
    that are already good: those of a pretrained backbone, frozen or not.

    Args:
        clean: weigh each label by the probability that it is right, judged out of sample.
        propagate: learn from the unlabelled samples that resemble a class.
        interval: steps between computations of the targets. By default they are computed once, before training.
        neighbors: the edges that each sample adds to the graph.
        hops: how often features are averaged over the graph.
        lambda_u: a factor on the unlabelled loss.
        balance: 1 aims at balanced accuracy by logit adjustment (Menon et al., 2021), and 0 at plain accuracy.
        solve: start the model as that classifier itself. It needs `probe` with `widths`, or `pretrained` with `depths`.
        layer_weights: with `solve`, one for each layer, instead of those that the labels choose.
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
        solve: bool = False,
        layer_weights: list[NonNegative] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.clean, self.neighbors, self.hops, self.lambda_u, self.balance = clean, neighbors, hops, lambda_u, balance
        self.needs = Needs(unlabeled_views=int(propagate or solve), unlabeled_optional=True, multi_label=True)
        if layer_weights and not solve:
            raise ConfigError("needs solve=True. Add that, or remove this key.", "layer_weights")
        self.solve, self.layer_weights = solve, layer_weights
        self.propagate, self.refresh_interval = propagate, interval or sys.maxsize

    def setup(self, model: Network, run: RunInfo) -> None:
        if self.solve and not (isinstance(model, Probe) and model.widths):
            raise ConfigError("needs the model 'probe' with widths, or 'pretrained' with depths.", "solve")
        self.run = run
        self.register_buffer("weights_x", torch.zeros(run.num_labeled))
        self.register_buffer("labels_u", run.labels.new_zeros(run.num_unlabeled, *run.labels.shape[1:]))
        self.register_buffer("weights_u", torch.zeros(run.num_unlabeled))
        self.register_buffer("log_shares", torch.zeros(2, run.num_classes))
        self.register_buffer("share_u", torch.zeros(()))

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        propagating = self.propagate and bool(data_u)
        outputs = model.joint([data_x.views[0], data_u.views[0]] if propagating else [data_x.views[0]], data_x.labels)
        labeled = self._logit_adjusted(outputs[0], _LABELED)
        loss_x = self.supervised_loss(labeled, data_x, step, self.weights_x[data_x.indices])
        if not propagating:
            return {"loss": loss_x}
        pseudo_labels, weights = self.labels_u[data_u.indices], self.weights_u[data_u.indices]
        step.observe(data_u, pseudo_labels, weights > 0, name="propagated")
        losses = self.criterion(self._logit_adjusted(outputs[1], _UNLABELED).logits, pseudo_labels)
        loss_u = (losses * weights).mean()  # the weights average 1 over the pool, whose labelled rows weigh nothing
        return {"loss": loss_x + self.lambda_u * self.share_u * loss_u, "loss_x": loss_x, "loss_u": loss_u}

    def classifier(self, seed: int, widths: list[int] | None = None) -> "FeatureClassifier":
        from ssl_toolbox.probe.classifier import FeatureClassifier  # scikit-learn is slow to import

        return FeatureClassifier(
            widths,
            clean=self.clean,
            unlabeled_weight=self.lambda_u if self.propagate else 0.0,
            balance=self.balance,
            neighbors=self.neighbors,
            hops=self.hops,
            random_state=seed,
        )

    def refresh(self, model: Network, sweep: Sweep, step: Step) -> None:
        rows = self._labeled_rows()
        solution = self._solution(model, sweep, rows)
        with plain_torch():
            if self.solve and step.index == 0:
                _adopt(solution.model, model, step.ema)
            weights = torch.zeros(len(solution.labels)).index_copy(0, solution.rows, solution.label_weights)[rows]
            self.weights_x.copy_(weights)
            self.log_shares[_LABELED] = self._log_shares(self.run.labels, weights)
            if self.propagate:
                self._propagate(solution, float(weights.sum()))

    def _propagate(self, solution: Solution, weight_of_labels: float) -> None:
        self.weights_u.zero_()
        rows = solution.in_distribution.nonzero()[:, 0]
        if not len(rows):
            return
        labels, weights = solution.predictions[rows], cluster_weights(solution.feature_index.duplicate_of[rows])
        self.labels_u[rows] = labels.to(self.labels_u)
        self.weights_u[rows] = (weights * len(self.weights_u) / weights.sum()).to(self.weights_u)
        self.log_shares[_UNLABELED] = self._log_shares(labels, weights)
        self.share_u.fill_(min(1.0, float(weights.sum() / weight_of_labels)))  # a pseudo-label never outweighs a label

    def _labeled_rows(self) -> Tensor:
        """Where the labelled samples are among all: in the pool, or else after it."""
        run = self.run
        return run.num_unlabeled + torch.arange(run.num_labeled) if run.pool_positions is None else run.pool_positions

    def _solution(self, model: Network, sweep: Sweep, rows: Tensor) -> Solution:
        run = self.run
        splits = ["unlabeled"] if run.num_unlabeled else []
        if run.pool_positions is None:
            splits.append("labeled")

        def read(function: Callable[[Batch], Tensor]) -> Tensor:
            parts = [sweep(function, split).cpu() for split in splits]
            return parts[0] if len(parts) == 1 else torch.cat(parts)  # which would copy even one

        if self.solve and isinstance(model, Probe):
            features = read(lambda batch: model.vectors(batch.views[0]))
            classifier = self.classifier(run.seed, model.widths_of(features))
            classifier.set_params(usable_layers=len(model.widths), layer_weights=self.layer_weights)
        else:
            features = read(lambda batch: model(batch.views[0]).features.flatten(1))
            classifier = self.classifier(run.seed)
        labels = torch.full((len(features), *run.labels.shape[1:]), NO_LABEL).index_copy(0, rows, run.labels)
        groups = read(lambda batch: _extra(batch, "group", -1))
        confirmed = read(lambda batch: _extra(batch, "confirmed", 0))
        votes = voters = None
        if (cast := sweep(lambda batch: _extra(batch, "votes", NO_LABEL)).cpu()).ndim == 2:
            votes, voters = (
                torch.full((len(features), cast.shape[1]), NO_LABEL).index_copy(0, rows, each)
                for each in (cast, sweep(lambda batch: batch.extras["voters"]).cpu())
            )
        pixels = read(lambda batch: _extra(batch, "thumbnail", 0))
        known = (groups, confirmed, range(run.num_classes), votes, voters)
        return classifier.fit(features, labels, *known, (lambda: pixels) if pixels.ndim == 3 else None).solution_

    def _log_shares(self, labels: Tensor, weights: Tensor) -> Tensor:
        if self.multi_label:  # each logit is the log-odds of its own label, and needs no adjustment
            return torch.zeros(self.run.num_classes)
        masses = labels.bincount(weights, self.run.num_classes).float() + 0.1
        return (masses / masses.sum()).log()

    def _logit_adjusted(self, output: Output, split: int) -> Output:
        return replace(output, logits=output.logits + self.balance * self.log_shares[split])


def _adopt(linear: LinearModel, *networks: Network | None) -> None:
    for network in networks:
        if isinstance(network, Probe):
            network.adopt(linear.centers, linear.heights, linear.matrices, linear.bias)


def _extra(batch: Batch, name: str, default: int) -> Tensor:
    return batch.extras.get(name, torch.full_like(batch.indices, default))
