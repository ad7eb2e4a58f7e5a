"""The running statistics of batch normalisation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ssl_toolbox.core.config.bounds import PositiveInt, Probability
from ssl_toolbox.core.config.settings import TrainSettings, read_section
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError


def batch_norms(root: nn.Module) -> list[_BatchNorm]:
    """The layers of every kind that keep statistics: 1d to 3d, SyncBatchNorm, and timm's fused ones."""
    return [part for part in root.modules() if isinstance(part, _BatchNorm) and part.track_running_stats]


@contextmanager
def statistics_kept_finite(layers: Sequence[Any]) -> Iterator[None]:
    """Skipping a bad batch's update is not enough: its forward pass has already entered the running statistics."""
    statistics = _statistics_of(layers)
    before = torch.cat(statistics) if statistics else None
    yield
    if before is not None:
        after = torch.cat(statistics)
        _overwrite(statistics, after.where(after.isfinite(), before))


@dataclass
class MomentumSchedule:
    """A staircase for the weight of each new batch in the statistics (PointNet, Qi et al. 2017).

    Under `train.compile`, each new momentum compiles the trunk again.
    """

    initial: Probability = 0.9
    decay: Probability = 0.5
    decay_samples: PositiveInt = 200_000
    floor: Probability = 0.01

    def __post_init__(self) -> None:
        if self.floor > self.initial:
            raise ConfigError(f"is {self.floor}, above the initial momentum of {self.initial}. Lower it.", "floor")

    def momentum(self, samples_seen: int) -> float:
        return max(self.initial * self.decay ** (samples_seen // self.decay_samples), self.floor)


class ScheduledMomentum:
    """Applies `train.bn_momentum`, if it is set. The momentum follows from the step, so there is no state to save."""

    def __init__(self, settings: TrainSettings, root: nn.Module, batch_size: int) -> None:
        """`batch_size` is that of all ranks. The schedule counts one process's samples, as its statistics do."""
        self.schedule = read_section(MomentumSchedule, settings.bn_momentum or {}, "train.bn_momentum")
        self.samples_per_step = settings.accumulate * batch_size // collectives.world_size()
        self.layers = [] if settings.bn_momentum is None else batch_norms(root)
        if settings.bn_momentum is not None and not self.layers:
            raise ConfigError("the model has no batch normalisation. Remove this key.", "train.bn_momentum")

    def seek(self, step: int) -> None:
        momentum = self.schedule.momentum(step * self.samples_per_step)
        for layer in self.layers:
            layer.momentum = momentum


class StatisticsPass:
    """Replaces the statistics of eval-mode layers with their mean over the batches that all ranks pass through them.

    Only these layers are put in training mode. Dropout stays off, so the statistics are those of evaluation.
    """

    def __init__(self, layers: Sequence[Any]) -> None:
        self.layers = layers
        self._statistics = _statistics_of(layers)
        self._before = torch.cat(self._statistics)
        self._untouched = [(layer.momentum, layer.num_batches_tracked.clone()) for layer in layers]
        self._sums, self._counts = torch.zeros(2, len(self._before), dtype=torch.float64)

    def __enter__(self) -> Self:
        for layer in self.layers:
            layer.training, layer.momentum = True, 1.0
        return self

    def end_batch(self, counts: bool = True) -> None:
        seen = torch.cat(self._statistics).cpu()
        usable = seen.isfinite() & counts
        self._sums += seen.where(usable, 0)
        self._counts += usable
        _overwrite(self._statistics, self._before)  # even at momentum 1, a NaN would outlive its batch

    def __exit__(self, failure: type | None, *_: object) -> None:
        for layer, (momentum, tracked) in zip(self.layers, self._untouched, strict=True):
            layer.training, layer.momentum = False, momentum
            layer.num_batches_tracked.copy_(tracked)
        if failure is None:
            sums, counts = (collectives.gather(values[None]).sum(0) for values in (self._sums, self._counts))
            _overwrite(self._statistics, (sums / counts).where(counts > 0, self._before.cpu()).to(self._before))


def _statistics_of(layers: Sequence[Any]) -> list[Tensor]:
    return [values for layer in layers for values in (layer.running_mean, layer.running_var)]


def _overwrite(statistics: list[Tensor], joined: Tensor) -> None:
    torch._foreach_copy_(statistics, joined.split([len(one) for one in statistics]))
