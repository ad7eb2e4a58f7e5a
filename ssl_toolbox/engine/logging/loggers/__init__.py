"""Where a run's figures go, besides its log."""

from ssl_toolbox.engine.logging.loggers import (
    local,  # noqa: F401
    trackers,  # noqa: F401
)
from ssl_toolbox.engine.logging.loggers.base import Logger

__all__ = ["Logger"]
