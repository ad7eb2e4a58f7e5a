"""TensorBoard's event file."""

import logging
import threading
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from ssl_toolbox.engine.logging.loggers.base import Logger

logger = logging.getLogger(__name__)


class Events(Logger):
    """Each event is in the file when its call returns. After a failed write, the rest are dropped."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._files, self._broken = folder / "events.out.*", False
        # Purging hides what an earlier attempt wrote after the checkpoint.
        self._writer = cache(partial(SummaryWriter, str(folder), purge_step=first_step + 1))
        self._usual_hook = threading.excepthook
        threading.excepthook = partial(_spare_traceback, self._usual_hook)
        self._write(SummaryWriter.flush)  # opening the file may fail too

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self._write(SummaryWriter.add_scalar, tag, value, step)

    def histogram(self, step: int, tag: str, values: Tensor) -> None:
        self._write(SummaryWriter.add_histogram, tag, values.double(), step, bins=100)

    def plot(self, step: int, tag: str, figure: Any) -> None:
        self._write(SummaryWriter.add_figure, tag, figure, step, close=False)

    def close(self, metrics: Mapping[str, Any] | None) -> None:
        self._write(SummaryWriter.close)
        if not self._broken:  # or its thread may have yet to end
            threading.excepthook = self._usual_hook

    def _write(self, method: Callable[..., object], *arguments: Any, **options: Any) -> None:
        try:
            if not self._broken:
                method(self._writer(), *arguments, **options)
                self._writer().flush()
        except OSError as error:
            self._broken = True
            logger.warning("cannot write %s: %s. Training goes on without TensorBoard.", self._files, error.strerror)


def _spare_traceback(usual: Callable[[threading.ExceptHookArgs], object], failure: threading.ExceptHookArgs) -> None:
    """A full disk ends the writer's thread. Its next call raises the same error, so `Events` reports it."""
    if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard.")):
        usual(failure)
