"""A warm-up in front of a scheduler that has none of its own."""

from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from ssl_toolbox.core.config.bounds import NonNegativeInt, Probability


class Warmup:
    """A straight line from `warmup_from` of a schedule's first rate up to that rate."""

    def __init__(self, num_warmup_steps: NonNegativeInt = 0, warmup_from: Probability = 0.0) -> None:
        self.steps, self.start = num_warmup_steps, warmup_from

    def factor(self, step: int) -> float:
        return self.start + (1 - self.start) * step / self.steps if step < self.steps else 1.0


class AfterWarmup(LRScheduler):
    """Holds any scheduler at its first step until the warm-up is over."""

    def __init__(self, scheduler: LRScheduler, warmup: Warmup) -> None:
        self.scheduler, self.warmup = scheduler, warmup
        super().__init__(scheduler.optimizer)

    def step(self, epoch: None = None) -> None:  # type: ignore[override]
        self.last_epoch += 1
        if self.last_epoch > self.warmup.steps:
            self.scheduler.step()
        self._last_lr = [rate * self.warmup.factor(self.last_epoch) for rate in self.scheduler.get_last_lr()]
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch, "scheduler": self.scheduler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.scheduler.load_state_dict(state_dict["scheduler"])
        self.last_epoch = state_dict["last_epoch"]
        self._last_lr = [rate * self.warmup.factor(self.last_epoch) for rate in self.scheduler.get_last_lr()]
