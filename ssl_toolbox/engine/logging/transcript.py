"""The package's messages, on the console and in a run's log file."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tqdm import tqdm

from ssl_toolbox.core.distributed import collectives, launcher

logger = logging.getLogger(__name__)


class Transcript(logging.Handler):
    """Prints the package's messages, and copies them all, earlier ones included, to a file once there is one."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._file: BinaryIO | None = None
        self._backlog = bytearray()
        self._warned: set[str] = set()
        self._printed_from = logging.INFO

    @contextmanager
    def warnings_only(self) -> Iterator[None]:
        """Prints nothing else meanwhile. The file still gets everything."""
        before, self._printed_from = self._printed_from, logging.WARNING
        try:
            yield
        finally:
            self._printed_from = before

    def emit(self, record: logging.LogRecord) -> None:
        if not launcher.is_first() or collectives.rank():
            return
        if record.levelno == logging.WARNING and record.getMessage() in self._warned:
            return  # a workflow may read the same data more than once
        if record.levelno == logging.WARNING:
            self._warned.add(record.getMessage())
        if self._printed_from <= record.levelno < logging.ERROR:  # an error is raised too, and shown by its catcher
            with suppress(OSError):  # Ctrl-C also ends a `tee`, and the run has yet to save
                tqdm.write("warning: " * (record.levelno == logging.WARNING) + record.getMessage(), file=sys.stderr)
        self._backlog += (self.format(record) + "\n").encode(errors="backslashreplace")
        self.copy_to(self._file)

    def copy_to(self, file: BinaryIO | None) -> None:
        """The file must be unbuffered. What a full disk refuses is kept, and written once there is room."""
        self._file = file
        if file is None or file.closed:
            return
        try:
            while self._backlog:
                del self._backlog[: file.write(self._backlog)]
        except OSError as error:
            logger.warning("cannot write %s: %s. Its lines are held back meanwhile.", file.name, error.strerror)


@contextmanager
def transcript() -> Iterator[Transcript]:
    """Shows the package's messages while a workflow runs. Nested calls share one transcript."""
    package = logging.getLogger("ssl_toolbox")
    for handler in package.handlers:
        if isinstance(handler, Transcript):
            yield handler
            return
    handler, level = Transcript(), package.level
    package.addHandler(handler)
    package.setLevel(level or logging.DEBUG)
    try:
        yield handler
    finally:
        package.removeHandler(handler)
        package.setLevel(level)
