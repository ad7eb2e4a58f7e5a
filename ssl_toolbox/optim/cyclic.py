"""The triangular cyclic schedule."""

import logging
from typing import Annotated, Any

from pydantic import Field
from torch.optim import Optimizer

from ssl_toolbox.core.config.bounds import PositiveInt, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import SCHEDULERS
from ssl_toolbox.optim.schedules import Schedule

logger = logging.getLogger(__name__)

Momentum = Annotated[float, Field(gt=0, lt=1)]


@SCHEDULERS.register_module(name="cyclic")
class Cyclic(Schedule):
    """Triangles from `min_factor` of the rate up to the full rate and back (Smith 2017, arXiv 1506.01186).

    Args:
        cycles: how many even triangles fill the schedule, unless their sides are given in steps; by default 3.
        up_steps, down_steps: the sides of a triangle. One alone stands for both.
        decay: each triangle's height is this times that of the one before.
        min_momentum: as the rate rises, the optimizer's momentum or first beta falls towards this (Smith 2018).
    """

    def __init__(
        self,
        optimizer: Optimizer,
        min_factor: Probability = 0.1,
        cycles: PositiveInt | None = None,
        up_steps: PositiveInt | None = None,
        down_steps: PositiveInt | None = None,
        decay: Probability = 1.0,
        min_momentum: Momentum | None = None,
        **common: Any,
    ) -> None:
        if cycles and (up_steps or down_steps):
            raise ConfigError("cannot be combined with up_steps or down_steps. Keep one or the other.", "cycles")
        self.min_factor, self.decay, self.min_momentum = min_factor, decay, min_momentum
        self._cycles, self._up, self._down = cycles or 3, up_steps or down_steps, down_steps or up_steps
        self._momenta = [group.get("momentum", group.get("betas", [0])[0]) for group in optimizer.param_groups]
        if min_momentum and min_momentum > min(self._momenta):
            problem = f"is above the optimizer's momentum, {min(self._momenta)}, which it should fall from."
            raise ConfigError(f"{problem} Lower or remove it.", "min_momentum")
        super().__init__(optimizer, **common)
        if self.warmup + self.period > self.length:
            logger.warning("scheduler: a cycle takes %d steps, so the run ends before the first does.", self.period)

    @property
    def sides(self) -> tuple[int, int]:
        even = max(1, (self.length - self.warmup) // (2 * self._cycles))
        return self._up or even, self._down or even

    @property
    def period(self) -> int:
        return sum(self.sides)

    def factor(self, step: int) -> float:
        return self.min_factor + (1 - self.min_factor) * self._height(step)

    def step(self, epoch: int | None = None) -> None:
        super().step(epoch)
        if self.min_momentum is not None:
            height = self._height(max(self.last_epoch, self.warmup))
            for group, highest in zip(self.optimizer.param_groups, self._momenta, strict=True):
                momentum = highest - (highest - self.min_momentum) * height
                group |= {"momentum": momentum} if "momentum" in group else {"betas": (momentum, *group["betas"][1:])}

    def _height(self, step: int) -> float:
        up, down = self.sides
        cycle, position = divmod(step - self.warmup, up + down)
        return min(position / up, (up + down - position) / down) * self.decay**cycle
