"""Accumulating selected samples until they make a whole batch."""

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.trainers.parts.contract import Step


class Backlog:
    """What two networks have yet to learn from. It is empty after each update, so there is nothing to checkpoint."""

    def __init__(self) -> None:
        self._first: list[Batch] = []
        self._second: list[Batch] = []

    def add(self, for_first: Batch, for_second: Batch) -> None:
        """The two have the same length."""
        self._first.append(for_first)
        self._second.append(for_second)

    def has_on_every_rank(self, size: int, step: Step) -> bool:
        """Ranks must update together, so all wait for the one with the fewest samples."""
        waiting = self._first[0].labels.new_tensor(sum(len(batch) for batch in self._first))
        return bool(step.gather(waiting).min() >= size)

    def take(self, size: int) -> tuple[Batch, Batch]:
        """A batch for each network. Samples beyond `size` are dropped."""
        batches = Batch.concatenate(self._first)[:size], Batch.concatenate(self._second)[:size]
        self._first, self._second = [], []
        return batches
