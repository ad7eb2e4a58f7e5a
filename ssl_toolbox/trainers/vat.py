"""Virtual adversarial training."""

from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.batch import Output, Scores
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative, NonNegativeInt, Positive
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.inputs import is_continuous
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import TERMS, TRAINERS
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Term
from ssl_toolbox.trainers.classifier import Classifier
from ssl_toolbox.trainers.parts.batch_statistics import frozen_statistics
from ssl_toolbox.trainers.parts.contract import Needs, Step

ProbeLength = Annotated[float, Field(ge=0.1, allow_inf_nan=False)]


@TERMS.register_module("VAT")
class VirtualAdversarial(Term):
    """Keeps predictions on unlabelled samples steady under the worst nudge (Miyato et al., 2018, arXiv 1704.03976).

    It is KL(p(x) ‖ p(x + eps·r)), where p(x) is a constant and r is the unit direction in which that grows fastest.
    Its passes share one dropout mask, and leave BatchNorm's running statistics alone. Inputs that cannot be nudged,
    such as tokens, have their features nudged instead.

    Args:
        eps: the nudge's Euclidean length over a whole sample, after the pipeline's normalisation.
        xi: the length of the probe that finds its direction. A probe below 0.1 drowns in fp32 rounding.
        iterations: of the power method; with 0 the direction is random.
        start: the share of the run that passes before the term counts.
    """

    name = "vat"
    needs = Needs(unlabeled_views=1)

    def __init__(
        self,
        eps: Positive = 8.0,
        xi: ProbeLength = 0.1,
        iterations: NonNegativeInt = 1,
        weight: NonNegative = 1.0,
        start: BelowOne = 0.0,
    ) -> None:
        super().__init__()
        self.eps, self.xi, self.iterations, self.weight, self.start = eps, xi, iterations, weight, start

    def forward(self, scores: Scores, step: Step) -> Tensor:
        if step.progress < self.start:
            return scores.losses.new_zeros(())
        network, inputs = scores.output.network, step.data_u.views[0]
        if not is_continuous(inputs):
            with frozen_statistics(network):
                network, inputs = _Heads(network), network(inputs).features
        inputs = inputs.float()
        direction = torch.rand(inputs.shape, generator=step.generator, device=inputs.device) - 0.5
        return self.loss_from(direction, network, inputs)

    def loss_from(self, direction: Tensor, network: Network, inputs: Tensor) -> Tensor:
        """The loss, with the search for the worst nudge starting at `direction`."""
        with frozen_statistics(network):
            with full_precision(inputs):
                target, direction = _prediction(network, inputs), _unit(direction)
                for _ in range(self.iterations):
                    with _dropout_rewound(inputs.device):
                        probed = network(inputs + self.xi * direction.requires_grad_()).logits
                    (gradient,) = torch.autograd.grad(probed, direction, _divergence_slope(target, probed))
                    worse = _unit(gradient)
                    direction = worse.where(worse.isfinite(), direction.detach())  # a flat prediction points nowhere
            if torch.is_autocast_enabled(inputs.device.type):
                target = _prediction(network, inputs)  # rounding, and a GPU's dropout masks, depend on the type
            return _divergence(target, network(inputs + self.eps * direction).logits)


@TRAINERS.register_module()
class VAT(Classifier):
    """Supervised training plus virtual adversarial smoothness on unlabelled samples (Miyato et al., 2018).

    It is `Classifier` with `dict(type="VAT", ...)` as its last term, and takes that term's keys.
    """

    def __init__(
        self,
        eps: Positive = 8.0,
        xi: ProbeLength = 0.1,
        iterations: NonNegativeInt = 1,
        weight: NonNegative = 1.0,
        start: BelowOne = 0.0,
        **common: Any,
    ) -> None:
        terms = [*common.pop("terms", ()), VirtualAdversarial(eps, xi, iterations, weight, start)]
        super().__init__(terms=terms, **common)
        if sum(isinstance(term, VirtualAdversarial) for term in self.terms) > 1:
            raise ConfigError("VAT adds its own term. Remove this one, or use the Classifier trainer.", "terms")


class _Heads(Network):
    """A network without its trunk."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor, labels: Tensor | None = None) -> Output:
        return self.network.answer(inputs, labels)


def _dropout_rewound(device: torch.device) -> Any:
    """The pass after this block draws the same masks, so that two passes differ by their inputs alone."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def _prediction(network: Network, inputs: Tensor) -> Tensor:
    with torch.no_grad(), _dropout_rewound(inputs.device):
        return network(inputs).logits.log_softmax(1)


def _divergence(log_target: Tensor, logits: Tensor) -> Tensor:
    return F.kl_div(logits.log_softmax(1), log_target, reduction="none", log_target=True).sum(1).mean()


def _divergence_slope(log_target: Tensor, logits: Tensor) -> Tensor:
    """∂KL/∂logits = q − p. Near 1 that difference rounds away, so the top class takes minus the sum of the others."""
    top = log_target.argmax(1, keepdim=True)
    others = (logits.detach().log_softmax(1).exp() - log_target.exp()).scatter(1, top, 0)
    return others.scatter(1, top, -others.sum(1, keepdim=True))


def _unit(vectors: Tensor) -> Tensor:
    """Each sample at length 1; NaN where it is zero."""
    rows = vectors.flatten(1)
    rows = rows / rows.abs().amax(1, keepdim=True)  # a confident sample's gradient would underflow when squared
    return (rows / rows.norm(dim=1, keepdim=True)).view_as(vectors)
