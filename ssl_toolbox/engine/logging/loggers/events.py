"""TensorBoard's event file.

torch's `SummaryWriter` writes from a thread, which a full disk ends with a traceback, and the run with it.
"""

import io
import logging
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard.summary import histogram

from ssl_toolbox.engine.logging.loggers.base import Logger

logger = logging.getLogger(__name__)

_BINS = 100


class Events(Logger):
    """Each event is in the file when its call returns. After a failed write, the rest are dropped."""

    def __init__(self, folder: Path, first_step: int) -> None:
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)  # TensorBoard reads files in the order of their names
        self.path = folder / f"events.out.tfevents.{seconds}.{nanoseconds:09d}.{socket.gethostname()}.{os.getpid()}"
        self._broken = False
        self._write(file_version="brain.Event:2")
        # Hides what an earlier attempt wrote after the checkpoint.
        self._write(step=first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._write(step=step, summary=Summary(value=entries))

    def histogram(self, step: int, tag: str, values: Tensor) -> None:
        self._write(step=step, summary=histogram(tag, values.double(), _BINS))

    def plot(self, step: int, tag: str, figure: Any) -> None:
        figure.savefig(png := io.BytesIO(), format="png")
        width, height = Image.open(png).size
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png.getvalue())
        self._write(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def _write(self, **fields: Any) -> None:
        if self._broken:  # TensorBoard reads nothing beyond a partial event
            return
        try:
            with self.path.open("ab") as file:
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
        except OSError as error:
            self._broken = True
            logger.warning("cannot write %s: %s. Training goes on without TensorBoard.", self.path, error.strerror)
