"""The loggers that write a file into the run's folder."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.registry import LOGGERS
from ssl_toolbox.engine.logging.loggers.base import Logger


@LOGGERS.register_module()
def TensorBoard(folder: Path, first_step: int) -> Logger:
    """Figures, histograms and plots as an event file. `log.tensorboard`, which is on by default, adds it."""
    try:
        from ssl_toolbox.engine.logging.loggers.events import Events
    except ModuleNotFoundError as error:
        raise ConfigError(f"TensorBoard is not installed ({error}). Install it, or remove this logger.") from error
    return Events(folder, first_step)


@LOGGERS.register_module()
class JsonLines(Logger):
    """A line of JSON in `figures.jsonl` for each log line and each evaluation. What is not finite is null."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self.path = folder / "figures.jsonl"
        lines = self.path.read_bytes().splitlines(keepends=True) if first_step and self.path.exists() else []
        with atomic_write(self.path) as file:  # without what an earlier attempt wrote after its checkpoint
            file.writelines(line for line in lines if line.endswith(b"\n") and json.loads(line)["step"] <= first_step)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps({"step": step, **finite}), file=file)
