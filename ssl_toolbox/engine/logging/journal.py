"""A run's figures, as log lines, a progress bar, and for its loggers."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from ssl_toolbox.core.config.settings import LogSettings
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.engine.logging.logger_group import LoggerGroup

logger = logging.getLogger(__name__)


class Journal:
    def __init__(self, logger_group: LoggerGroup, settings: LogSettings, first_step: int, total_steps: int) -> None:
        shown = settings.progress and collectives.rank() == 0
        self.logger_group, self.total_steps = logger_group, total_steps
        # disable=None hides the bar when the output is not a terminal; lines then take its place.
        self.bar = tqdm(
            total=total_steps, initial=first_step, unit="step", leave=False, disable=None if shown else True
        )
        self._line_level = logging.INFO if shown and self.bar.disable else logging.DEBUG

    def training(self, step: int, figures: Mapping[str, float], histograms: Mapping[str, Any], eta: float) -> None:
        left = tqdm.format_interval(eta)
        shown = {name: value for name, value in figures.items() if "/" not in name}  # groups would flood the line
        logger.log(self._line_level, "step %d/%d  %s  ETA %s", step, self.total_steps, format_figures(shown), left)
        self.bar.set_postfix_str(format_figures({name: shown[name] for name in list(shown)[:4]}), refresh=False)
        self.scalars("train", step, figures)
        for name, values in histograms.items():
            if self.logger_group.exists and values.numel() and values.isfinite().all():
                self.logger_group.tell("histogram", step, f"train/{name}", values.cpu())

    def scalars(self, group: str, step: int, figures: Mapping[str, float]) -> None:
        self.logger_group.tell("scalars", step, {f"{group}/{name}": value for name, value in figures.items()})

    def plots(self, group: str, step: int, plots: Mapping[str, Any]) -> None:
        for name, figure in plots.items():
            self.logger_group.tell("plot", step, f"{group}/{name}", figure)

    def close(self) -> None:
        with suppress(OSError):
            self.bar.close()


def format_figures(figures: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in figures.items())
