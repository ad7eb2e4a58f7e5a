"""Learning-rate schedules. Each is a pure function of the update number, stepped once per update."""

import logging
import math
import warnings
from collections.abc import Mapping
from typing import Any, Literal

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ssl_toolbox.core.config.arguments import signature_of
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative, NonNegativeInt, Positive, PositiveInt, Probability
from ssl_toolbox.core.config.settings import read_section
from ssl_toolbox.core.errors import ConfigError, keys_under
from ssl_toolbox.core.registry import SCHEDULERS
from ssl_toolbox.optim.warmup import AfterWarmup, Warmup

logger = logging.getLogger(__name__)


def build_scheduler(cfg: str | Mapping[str, Any], optimizer: Optimizer, total_steps: int) -> LRScheduler:
    """The schedule that a config's `scheduler` section describes, for a run of `total_steps` updates."""
    warmup = Warmup()
    if isinstance(cfg, Mapping):
        with keys_under("scheduler"):
            takes = signature_of(SCHEDULERS.lookup(cfg.get("type"))).parameters
        if "num_warmup_steps" not in takes:
            ours = signature_of(Warmup).parameters
            warmup = read_section(Warmup, {key: cfg[key] for key in cfg if key in ours}, "scheduler")
            cfg = {key: cfg[key] for key in cfg if key not in ours}
    scheduler = SCHEDULERS.build(cfg, "scheduler", optimizer=optimizer, total_steps=max(1, total_steps - warmup.steps))
    if not isinstance(scheduler, LRScheduler):
        raise ConfigError(
            f"must give an LRScheduler, not {type(scheduler).__name__}. Use dict(type=NAME).", "scheduler"
        )
    return AfterWarmup(scheduler, warmup) if warmup.steps else scheduler


def seek(scheduler: LRScheduler, step: int) -> None:
    """Sets a scheduler and its optimizer's rates for the 0-based update `step`.

    A plugin that is not a `Schedule` may depend on its own history, so it is stepped there and cannot go back.
    """
    if isinstance(scheduler, Schedule):
        scheduler.step(step)
        return
    if step < scheduler.last_epoch:
        raise ValueError(f"{type(scheduler).__name__} is at step {scheduler.last_epoch} and cannot go back to {step}")
    for group, rate in zip(scheduler.optimizer.param_groups, scheduler.get_last_lr(), strict=True):
        group["lr"] = rate  # loading the optimizer's state has overwritten it
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about steps without an update
        for _ in range(step - scheduler.last_epoch):
            scheduler.step()


@SCHEDULERS.register_module(name="constant")
class Schedule(LRScheduler):
    """A constant rate after an optional linear warm-up.

    It is the base of the other schedules, which override `factor`.

    Args:
        num_training_steps: the schedule's length, if the run is to end before it does.
        warmup_from: the warm-up starts at this share of the rate that follows it.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: PositiveInt,
        num_warmup_steps: NonNegativeInt = 0,
        num_training_steps: PositiveInt | None = None,
        warmup_from: Probability = 0.0,
    ) -> None:
        self._ramp = Warmup(num_warmup_steps, warmup_from)
        self.warmup, self.length = num_warmup_steps, num_training_steps or total_steps
        if self.length < total_steps:
            problem = f"is {self.length}, but train.total_steps is {total_steps}, so the run outlasts its schedule."
            raise ConfigError(f"{problem} Remove this key, and they end together.", "num_training_steps")
        if self.length > total_steps:
            logger.warning(
                "scheduler.num_training_steps is %d but train.total_steps is %d, so the schedule and the run do not "
                "end together. Remove num_training_steps to make them agree.",
                self.length,
                total_steps,
            )
        if self.warmup >= total_steps:
            logger.warning("scheduler.num_warmup_steps is %d, so all %d steps are warm-up.", self.warmup, total_steps)
        super().__init__(optimizer)

    def factor(self, step: int) -> float:
        """The multiplier of the base rates for the 0-based update `step`, which is past the warm-up."""
        return 1.0

    def progress(self, step: int) -> float:
        """How far `step` is from the end of the warm-up (0) to the end of the schedule (1)."""
        return (step - self.warmup) / max(1, self.length - self.warmup)

    def get_lr(self) -> list[float | Tensor]:
        factor = self._ramp.factor(self.last_epoch) * self.factor(max(self.last_epoch, self.warmup))
        return [rate * factor for rate in self.base_lrs]

    def step(self, epoch: int | None = None) -> None:
        """Moves to the next update, or to update `epoch`. Unlike torch's, it expects that updates get skipped."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch, "base_lrs": list(self.base_lrs), "_last_lr": list(self._last_lr)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the position alone, also from SemiCLS's LambdaLR state. Rates and shape are the config's."""
        self.step(state_dict["last_epoch"])


@SCHEDULERS.register_module(name="cosine_schedule_with_warmup")
class PartialCosine(Schedule):
    """FixMatch's cos(π·num_cycles·progress), which by default ends at a fifth of the rate (Sohn et al. 2020)."""

    def __init__(self, num_cycles: Positive = 7 / 16, last_epoch: Literal[-1] = -1, **common: Any) -> None:
        self.num_cycles = num_cycles
        super().__init__(**common)
        if num_cycles * self.progress(common["total_steps"] - 1) > 0.5:
            raise ConfigError("brings the rate to 0 before the run ends. Use 0.5 or less.", "num_cycles")

    def factor(self, step: int) -> float:
        return max(0.0, math.cos(math.pi * self.num_cycles * self.progress(step)))


@SCHEDULERS.register_module(name="cosine")
class Cosine(Schedule):
    """Half a cosine wave from the full rate down to `min_factor` of it (Loshchilov and Hutter 2017)."""

    def __init__(self, min_factor: Probability = 0.0, **common: Any) -> None:
        self.min_factor = min_factor
        super().__init__(**common)

    def factor(self, step: int) -> float:
        remaining = (1 + math.cos(math.pi * min(1.0, self.progress(step)))) / 2
        return self.min_factor + (1 - self.min_factor) * remaining


@SCHEDULERS.register_module(name="multistep")
class MultiStep(Schedule):
    """Multiplies the rate by `gamma` at each milestone: a step number or, up to 1.0, a fraction of the run."""

    def __init__(self, milestones: tuple[PositiveInt | Positive, ...], gamma: NonNegative = 0.1, **common: Any) -> None:
        if odd := [milestone for milestone in milestones if milestone > 1 and milestone % 1]:
            raise ConfigError(f"got {odd[0]}, but each should be a whole step or a fraction up to 1.0.", "milestones")
        self.milestones, self.gamma = milestones, gamma
        super().__init__(**common)
        if late := [step for step in self._steps() if step >= self.length]:
            logger.warning("scheduler.milestones: %s will not be reached in %d steps.", late, self.length)

    def factor(self, step: int) -> float:
        return self.gamma ** sum(step >= milestone for milestone in self._steps())

    def _steps(self) -> list[int]:
        return [round(at * self.length if isinstance(at, float) and at <= 1 else at) for at in self.milestones]


@SCHEDULERS.register_module(name="linear")
class LinearDecay(Schedule):
    """Constant until the fraction `decay_from` of the run, then a straight line down to `min_factor` of the rate."""

    def __init__(self, decay_from: BelowOne = 0.0, min_factor: Probability = 0.0, **common: Any) -> None:
        self.decay_from, self.min_factor = decay_from, min_factor
        super().__init__(**common)

    def factor(self, step: int) -> float:
        start = max(self.warmup, self.decay_from * self.length)
        decayed = min(1.0, max(0.0, step - start) / max(1.0, self.length - start))
        return 1 - (1 - self.min_factor) * decayed
