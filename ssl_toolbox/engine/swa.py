"""Stochastic weight averaging."""

import logging
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from ssl_toolbox.core.config.settings import Settings
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.seeds import derive_seed, generator_for
from ssl_toolbox.data.loading import Loader, Request
from ssl_toolbox.engine.batch_norm import StatisticsPass, batch_norms
from ssl_toolbox.engine.ema import Average
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.optim import Cyclic
from ssl_toolbox.optim.state import restart_slow_weights

logger = logging.getLogger(__name__)


class Swa(Average):
    """The plain mean of the weights at chosen steps (Izmailov et al. 2018, arXiv 1803.05407).

    At the last step it gets batch-norm statistics of its own and `is_reported` turns true: it is then what is
    evaluated and stored as the run's average, in place of any EMA. Every rank must call its methods.
    """

    def __init__(self, experiment: Experiment, scheduler: LRScheduler) -> None:
        super().__init__(experiment.networks)
        self.experiment, self.settings, self.optimizer = experiment, experiment.settings.swa, scheduler.optimizer
        self.steps = frozenset(snapshot_steps(experiment.settings, scheduler))
        self.count, self.is_reported = 0, False

    def after_update(self, step: int) -> None:
        """`step` counts the updates so far."""
        if step in self.steps:
            self.count += 1
            self.take_in(1 / self.count)
        replacing = step in self.steps and self.settings.mode == "modify"
        self.is_reported = self._is_final(step)
        if replacing or self.is_reported:
            self._refresh_statistics()
        if replacing:
            self.source.load_state_dict(self.module.state_dict())
            restart_slow_weights(self.optimizer)
        if self.is_reported:
            logger.info("SWA: the mean of %d snapshots is now what is evaluated and stored as the average.", self.count)

    def state_dict(self) -> dict[str, Any]:
        networks = self.module.state_dict() if self.count else None
        return {"count": self.count, "reported": self.is_reported, "networks": networks}

    def save(self) -> dict[str, Any]:
        return {"swa": self.state_dict()}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        state, step = checkpoint.get("swa"), checkpoint["step"]  # a run without SWA has stored None
        if state and state["count"]:
            self.count = state["count"]
            self.module.load_state_dict(state["networks"])
        elif missed := sum(due <= step for due in self.steps):
            logger.warning(
                "SWA misses %d of its %d snapshots, which lie before step %d.", missed, len(self.steps), step
            )
        self.is_reported = self._is_final(step)
        if state and self.is_reported and not state["reported"]:  # the run has been cut short to end here
            self._refresh_statistics()

    def _is_final(self, step: int) -> bool:
        return self.count > 0 and step == self.experiment.settings.train.total_steps

    def _refresh_statistics(self) -> None:
        """Ranks share out whole batches, as in evaluation, so that their number does not change the result."""
        pairs = zip(batch_norms(self.module), batch_norms(self.source), strict=True)
        if not (layers := [layer for layer, live in pairs if live.training]):  # a frozen layer keeps its statistics
            return
        loader, seed, ranks = self._loader(), self.experiment.seed, collectives.world_size()
        order = torch.randperm(len(loader.samples), generator=generator_for(seed, "swa"))
        size = min(len(order), max(2, self.experiment.data.settings.eval_batch_size))
        count = min(self.settings.bn_batches, len(order) // size)
        # SyncBatchNorm needs every rank in every pass, so the last round is filled up with batches that do not count.
        numbers = range(collectives.rank(), count + -count % ranks, ranks)
        requests = [Request(order[n % count * size :][:size].clone(), derive_seed(seed, "swa", n)) for n in numbers]
        with StatisticsPass(layers) as statistics, closing(loader.batches(requests)) as batches, torch.no_grad():
            for number, batch in zip(numbers, batches, strict=True):
                for network in self.module.children():
                    network(batch.views[0])
                statistics.end_batch(counts=number < count)

    def _loader(self) -> Loader:
        """The weak view of the largest split that the run trains on."""
        data = self.experiment.data
        split = max(self.experiment.streams, key=lambda name: len(data.splits[name]))
        return data.loader(data.splits[split], data.pipelines_for(split)[:1], split, self.experiment.device)


def snapshot_steps(settings: Settings, scheduler: LRScheduler) -> Sequence[int]:
    """After which updates the weights are taken in."""
    start, total = settings.swa.start, settings.train.total_steps
    origin, interval = 0, settings.swa.interval or settings.train.eval_interval
    if isinstance(scheduler, Cyclic) and not settings.swa.interval:
        origin, interval = scheduler.warmup, scheduler.period
    first = start if isinstance(start, int) else round(start * total)
    steps = [step for step in range(origin + interval, total + 1, interval) if step >= first]
    if isinstance(start, int) and start <= total and start not in steps:
        steps.insert(0, start)
    if len(steps) < 2:
        raise ConfigError(
            f"from step {first} to {total}, a snapshot every {interval} steps gives {len(steps)} to average. "
            "Lower swa.start or swa.interval.",
            "swa",
        )
    return steps
