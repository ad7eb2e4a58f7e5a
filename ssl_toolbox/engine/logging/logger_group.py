"""A run's loggers, kept from changing or ending it."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from ssl_toolbox.core.config.files import plain
from ssl_toolbox.core.config.settings import LogSettings
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError, ToolboxError, on_one_line
from ssl_toolbox.core.registry import LOGGERS
from ssl_toolbox.engine.logging.loggers import Logger

logger = logging.getLogger(__name__)


class LoggerGroup:
    """Only the first rank has members, but `exists` is the same on all."""

    def __init__(self) -> None:
        self.exists = False
        self._members: list[Logger] = []

    def gather(self, settings: LogSettings, config: Mapping[str, Any], folder: Path, first_step: int) -> None:
        """Builds the configured loggers. Every rank must call it."""

        def build(spec: Any, key: str) -> None:
            try:
                context = {"folder": folder, "first_step": first_step, "config": plain(config)}
                self._members.append(LOGGERS.build(spec, key, **context))
            except ToolboxError:
                raise
            except Exception as error:  # each tracker's client has errors of its own
                raise ConfigError(f"cannot start: {on_one_line(error)}. Correct or remove it.", key) from error

        def build_all() -> None:
            for number, spec in enumerate(settings.loggers):
                build(spec, f"log.loggers.{number}")
            named = [spec.get("type") if isinstance(spec, Mapping) else spec for spec in settings.loggers]
            if settings.tensorboard and "TensorBoard" not in named:
                try:
                    build("TensorBoard", "")
                except ConfigError as error:
                    remedy = "Install it, or set log.tensorboard to False."
                    logger.warning("Training goes on without TensorBoard (%s). %s", error.__cause__, remedy)

        self.exists = settings.tensorboard or bool(settings.loggers)
        collectives.on_first_rank(build_all)

    def tell(self, method: str, *arguments: Any) -> None:
        """Calls that method of each logger."""
        for member in list(self._members):
            try:
                getattr(member, method)(*(arguments if method == "plot" else deepcopy(arguments)))
            except Exception as error:
                self._members.remove(member)
                logger.warning("The run goes on without the logger %s: %s.", type(member).__name__, on_one_line(error))

    def dismiss(self, metrics: Mapping[str, Any] | None = None) -> None:
        self.tell("close", metrics)
        self._members.clear()
