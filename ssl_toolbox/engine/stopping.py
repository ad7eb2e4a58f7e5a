"""Stopping before the last step: for want of progress, or on a signal."""

import math
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ssl_toolbox.core.config.bounds import NonNegative, PositiveInt
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.data.workers import STOP_SIGNALS


@dataclass
class EarlyStopping:
    """Ends a run once `patience` evaluations in a row have not beaten the best by more than `min_delta`."""

    patience: PositiveInt
    min_delta: NonNegative = 0.0

    def is_due(self, scores: Sequence[float]) -> bool:
        """`scores` are those of all evaluations so far, and higher is better."""
        best, waited = -math.inf, 0
        for score in scores:
            best, waited = (score, 0) if score > best + self.min_delta else (best, waited + 1)
        return waited >= self.patience


class StopRequest:
    """While entered, `signal_number` is the last stop signal received, or 0.

    The handler only sets that, so that all ranks can save at the same step.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        # Under a launcher one Ctrl-C arrives twice, from the terminal and from the launcher.
        if number == self.signal_number == signal.SIGINT and collectives.world_size() == 1:
            raise KeyboardInterrupt
        self.signal_number = number
