"""The learning-rate range test (Smith 2017, arXiv 1506.01186)."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ssl_toolbox.compat.configs import read_as_semicls_does
from ssl_toolbox.core.config.loading import ConfigSource, load_config
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError, TrainingError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.outputs import check_replaceable, made_folder
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.engine.checkpointing.run_folder import new_run_path
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.hardware.kernels import configured_device
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.engine.logging.transcript import transcript

logger = logging.getLogger(__name__)

PLOT, TABLE = "lr_finder.png", "lr_finder.csv"
_COLUMNS = ("lr", "loss", "smoothed_loss")
_SMOOTHING = 0.98
_SHOWN = slice(10, -5)  # the first losses are hardly smoothed yet, and the last have exploded
_FEWEST_STEPS, _USUAL_STEPS = 20, (200, 1000)


@dataclass(frozen=True)
class RateSweep:
    """The loss at each rate, and the rate to train with: None if the loss never fell."""

    suggestion: float | None
    rates: list[float]
    losses: list[float]
    smoothed: list[float]
    out: Path


def find_lr(
    cfg: ConfigSource,
    out: str | Path | None = None,
    *,
    start: float = 1e-5,
    end: float = 100.0,
    steps: int | None = None,
    seed: int | None = None,
    pretrained: str | Path | None = None,
    overrides: str = "",
) -> RateSweep:
    """Takes a run's first updates while the rate rises geometrically, and writes a plot and a table of the loss.

    Args:
        out: the folder for the two files; by default a new one under result/.
        start, end: the first and the last rate.
        steps: by default one pass over the labelled samples, but at least 200 and at most 1000.
    """
    if not 0 < start < end < math.inf:
        raise ConfigError(f"the rates must be positive and rise, but they go from {start} to {end}.", "--start")
    if steps is not None and steps < _FEWEST_STEPS:
        raise ConfigError(f"got {steps}, but a curve needs at least {_FEWEST_STEPS}.", "--steps")
    with transcript(), ExitStack() as stack:
        config = read_as_semicls_does(load_config(cfg, overrides))
        config["seed"] = (config["seed"] or 0) if seed is None else seed
        config["pretrained"] = config["pretrained"] if pretrained is None else str(pretrained)
        config["scheduler"], config["swa"] = {"type": "constant"}, {"use": False}
        # Ramps in a trainer keep the run's pace, unless that would take them past their end.
        config["train"]["total_steps"] = max(config["train"]["total_steps"], steps or _USUAL_STEPS[1])
        device = stack.enter_context(configured_device(config["train"]))
        stack.enter_context(collectives.process_group(device))
        experiment = stack.enter_context(closing(Experiment(config, device)))
        learner = Learner(experiment)
        if not learner.optimizer.param_groups[0]["initial_lr"]:
            raise ConfigError("is 0, so there is no rate to scale. Set any positive one.", "optimizer.lr")
        folder = collectives.on_first_rank(lambda: _free_folder(out))

        one_pass = len(experiment.data.splits["labeled"]) // (experiment.data.batch_size * learner.settings.accumulate)
        rates = np.geomspace(start, end, steps or int(np.clip(one_pass, *_USUAL_STEPS))).tolist()
        losses = list(_losses_at(rates, learner))
        rates, smoothed = rates[: len(losses)], smooth(losses)
        sweep = RateSweep(suggest_rate(rates, smoothed), rates, losses, smoothed, folder)
        collectives.on_first_rank(lambda: _write(sweep))
        advice = "No rate is suggested" if sweep.suggestion is None else f"Try optimizer.lr = {sweep.suggestion:g}"
        logger.info("%s. The curve is in %s.", advice, folder / PLOT)
    return sweep


def smooth(losses: Sequence[float]) -> list[float]:
    """A moving average, corrected for starting at zero. It passes over losses that are not finite."""
    total, weight, smoothed = 0.0, 0.0, []
    for loss in losses:
        if math.isfinite(loss):
            total, weight = _SMOOTHING * total + loss, _SMOOTHING * weight + 1
        smoothed.append(total / weight if math.isfinite(loss) else math.nan)
    return smoothed


def suggest_rate(rates: Sequence[float], smoothed: Sequence[float]) -> float | None:
    """A tenth of the rate with the lowest smoothed loss, which is where training begins to break down."""
    curve = np.array(smoothed[_SHOWN])
    finite = curve[np.isfinite(curve)]
    if not len(finite) or finite.min() >= finite[0] - 0.05 * abs(finite[0]):
        logger.warning("The loss never fell by 5%. Widen the range with --start and --end, or raise --steps.")
        return None
    lowest = int(np.nanargmin(curve))
    if lowest == len(curve) - 1:
        logger.warning("The loss was still falling at the end, so a higher rate may do better. Raise --end.")
    return float(f"{rates[_SHOWN][lowest] / 10:.2g}")


def _losses_at(rates: Sequence[float], learner: Learner) -> Iterator[float]:
    """The mean loss over all ranks in each update, until it stays non-finite."""
    groups = learner.optimizer.param_groups
    multipliers = [group["initial_lr"] / groups[0]["initial_lr"] for group in groups]
    shown = learner.experiment.settings.log.progress and collectives.rank() == 0
    for rate in tqdm(rates, unit="step", leave=False, disable=None if shown else True):
        for group, multiplier in zip(groups, multipliers, strict=True):
            group["lr"] = rate * multiplier
        learner.update()
        try:
            loss = learner.monitor.summarize(learner.step).means["loss"]
        except TrainingError:
            logger.info("Training broke down at a rate of %.2g, so the sweep ends there.", rate)
            return
        yield loss


def _free_folder(out: str | Path | None) -> Path:
    folder = new_run_path("find-lr") if out is None else made_folder(Path(out).expanduser())
    check_replaceable(folder / TABLE, _COLUMNS)
    return folder


def _write(sweep: RateSweep) -> None:
    # Rates go as text, since the table rounds numbers to four places.
    rows = zip((f"{rate:.6g}" for rate in sweep.rates), sweep.losses, sweep.smoothed, strict=True)
    write_csv(sweep.out / TABLE, _COLUMNS, rows)
    with atomic_write(sweep.out / PLOT) as file:
        _plot(sweep).savefig(file, format="png", dpi=120)


def _plot(sweep: RateSweep) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", xlabel="learning rate", ylabel="training loss")
    axes.plot(sweep.rates[_SHOWN], sweep.losses[_SHOWN], color="0.75", linewidth=0.8, label="each step")
    axes.plot(sweep.rates[_SHOWN], sweep.smoothed[_SHOWN], linewidth=2, label="smoothed")
    if sweep.suggestion is not None:
        axes.axvline(sweep.suggestion, color="C3", linestyle="--", label=f"suggested: {sweep.suggestion:g}")
        losses = [loss for loss in sweep.losses[_SHOWN] if math.isfinite(loss)]
        first = next(loss for loss in sweep.smoothed[_SHOWN] if math.isfinite(loss))
        fall = first - min(*losses, np.nanmin(sweep.smoothed[_SHOWN]))
        axes.set_ylim(first - 1.05 * fall, first + 0.5 * fall)  # or the explosion would flatten all else
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
