"""Showing true accept rates against false ones."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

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


def warn_of_unresolved(reported: Mapping[str, float], impostors: int) -> None:
    if unresolved := [name for name, far in reported.items() if far * impostors < 1]:
        problem = "There are only %d pairs of different identities, so %s is the rate with no false accept at all."
        logger.warning(problem, impostors, " and ".join(unresolved))
