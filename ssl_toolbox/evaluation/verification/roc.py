"""Showing true accept rates against false ones."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.evaluation.verification.matching import true_accept_rates

logger = logging.getLogger(__name__)


def roc_figure(distances: np.ndarray, same: np.ndarray, reported: Mapping[str, float]) -> Any:
    """The curve as a Matplotlib figure, with a mark at each reported false accept rate."""
    from matplotlib.figure import Figure

    impostors = int((~same).sum())
    fars = np.unique(np.geomspace(1, impostors, 1000).round()) / impostors
    figure = Figure(figsize=(5.5, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="False accept rate", ylabel="True accept rate (%)")
    axes.step(fars, 100 * true_accept_rates(distances, same, fars), where="post")
    marked = np.array([far for far in reported.values() if far >= fars[0]])
    for far, rate in zip(marked, 100 * true_accept_rates(distances, same, marked), strict=True):
        axes.plot(far, rate, "o", color="C0")
        axes.annotate(f"{rate:.1f}", (far, rate), xytext=(6, -12), textcoords="offset points")
    axes.set(ylim=(0, 102), title=f"{len(same) - impostors:,} pairs of one identity, {impostors:,} of two")
    axes.grid(alpha=0.3)
    return figure


def resolved_rates(reported: Mapping[str, float], impostors: int, main_metric: str) -> dict[str, float]:
    """Those that so many pairs of different identities can measure. A figure for any other would be too high."""
    resolved = {name: far for name, far in reported.items() if far * impostors + 1e-9 >= 1}
    if unresolved := [name for name in reported if name not in resolved]:
        problem = f"{impostors:,} pairs of different identities are too few to measure {' and '.join(unresolved)}."
        if main_metric in unresolved:
            raise ConfigError(f"{problem} Add pairs, or choose the evaluator's fars and main_metric to suit them.")
        logger.warning("%s It is not reported.", problem)
    return resolved
