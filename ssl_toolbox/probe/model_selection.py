"""Choosing the layer weights and the penalties, by the error on cross-validated labels.

A few labels prove little, so each departure from the usual choice must win by a margin, which more labels outgrow.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from torch import Tensor

from ssl_toolbox.probe.feature_index import LayerWeights
from ssl_toolbox.probe.ridge import Examples, Ridge


class Prior(NamedTuple):
    """The variance of an axis's coefficient is `plain`, and `smooth` times its smoothness more."""

    smooth: float
    plain: float

    def variances(self, smoothness: Tensor, unlabeled_weight: float = 1.0) -> Tensor:
        return self.plain + unlabeled_weight * self.smooth * smoothness


# In each, the usual one stands first.
SMOOTH_PRIORS = (Prior(5, 0.8), Prior(1, 0.5), Prior(0.3, 0.03), Prior(0.03, 0.03), Prior(5, 5))
PLAIN_PRIORS = (Prior(0, 1.0), Prior(0, 0.05), Prior(0, 30))
_MARGIN_PER_LAYER, _MARGIN_OF_A_PRIOR = 2.0, 4.0


def choose_layer_weights(candidates: Iterable[LayerWeights], fit: Callable[[LayerWeights], Ridge]) -> LayerWeights:
    """The deepest features are the likeliest to serve, so the margin grows with the distance from them."""

    def cost(layer_weights: LayerWeights) -> float:
        shallowness = (
            sum(weight * steps for steps, weight in enumerate(reversed(layer_weights))) * 4 / len(layer_weights)
        )
        return _surprise(fit(layer_weights)) + _MARGIN_PER_LAYER * shallowness

    candidates = list(candidates)
    return candidates[0] if len(candidates) == 1 else min(candidates, key=cost)


def choose_prior(priors: Iterable[Prior], examples: Examples, variances: Callable[[Prior], Tensor]) -> Prior:
    costs = {prior: _surprise(Ridge(examples, variances(prior))) for prior in priors}
    usual = next(iter(costs))
    return min(costs, key=lambda prior: costs[prior] + _MARGIN_OF_A_PRIOR * (prior != usual))


def _surprise(ridge: Ridge) -> float:
    """Like a negative log-likelihood: the same ratio of errors counts for more with more labels."""
    return float(ridge.examples.weights.sum()) * math.log(ridge.error)
