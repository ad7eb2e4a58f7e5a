"""An endless, resumable sequence of training batches."""

import itertools
import math
from collections.abc import Callable, Generator
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Scores
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.seeds import derive_seed
from ssl_toolbox.core.transfer import to_device, to_host_meanwhile
from ssl_toolbox.data.loading import Loader, Request
from ssl_toolbox.data.samplers import Sampler


class Stream:
    """This rank's share of a sampler's draws.

    A sampler that takes feedback is always exactly `sampler.lag` draws ahead, however far workers prefetch. Those
    planned draws and a counter are all the state there is.

    Args:
        fraction: how much of each draw to load, given its number.
    """

    def __init__(self, loader: Loader, sampler: Sampler, fraction: Callable[[int], float] = lambda _: 1.0) -> None:
        self.loader, self.sampler, self.fraction = loader, sampler, fraction
        self.drawn, self.was_fed_back = 0, False
        self._planned: dict[int, Tensor] = {}
        self._feedback: list[Callable[[], Tensor]] = []
        self._batches: Generator[Batch, None, None] | None = None

    def __next__(self) -> Batch:
        self._deliver_feedback()
        for number in range(self.drawn, self.drawn + (self.sampler.lag or 0) + 1):
            self._plan(number)
        if self._batches is None:
            self._batches = self.loader.batches(map(self._request, itertools.count(self.drawn)), self.sampler.lag)
        batch = next(self._batches)
        for name, values in self.sampler.extras(self._request(self.drawn).positions.numpy()).items():
            batch.extras[name] = to_device(torch.from_numpy(values), batch.labels.device)
        del self._planned[self.drawn]
        self.drawn += 1
        return batch

    def feed_back(self, scores: Scores) -> None:
        """Tells every rank's sampler how all ranks did. It hears before the next draw, while the device is busy."""
        self.was_fed_back = True
        if self.sampler.lag is not None:
            gathered = [collectives.gather(values) for values in (scores.batch.indices, self.sampler.signal(scores))]
            self._feedback = [to_host_meanwhile(values) for values in gathered]

    def close(self) -> None:
        """Stops the workers."""
        if self._batches is not None:
            self._batches.close()
            self._batches = None

    def state_dict(self) -> dict[str, Any]:
        self._deliver_feedback()
        planned = {} if self.sampler.lag is None else dict(self._planned)
        return {"drawn": self.drawn, "planned": planned, "sampler": self.sampler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.drawn = state["drawn"]
        self._planned = {n: draw for n, draw in state["planned"].items() if len(draw) == self.sampler.batch_size}
        self.sampler.load_state_dict(state["sampler"])

    def _deliver_feedback(self) -> None:
        if self._feedback:
            self.sampler.update(*(arrived().numpy() for arrived in self._feedback))
            self._feedback = []

    def _plan(self, number: int) -> Tensor:
        if number not in self._planned:
            draw = self._planned[number] = torch.tensor(self.sampler.draw(number), dtype=torch.long)
            if len(draw) != self.sampler.batch_size:
                problem = f"drew {len(draw)} samples for a batch of {self.sampler.batch_size}."
                raise ConfigError(f"{type(self.sampler).__name__} {problem}", "train.trainer.sampler")
        return self._planned[number]

    def _request(self, number: int) -> Request:
        rank = collectives.rank()
        share = self._plan(number).chunk(collectives.world_size())[rank]
        size = max(2, math.ceil(len(share) * self.fraction(number)))  # batch statistics need two samples
        return Request(share[:size].clone(), derive_seed(self.sampler.seed, "augmentation", number, rank))
