"""Paths that move with the file that holds them, as when a project's photos and runs are copied together."""

import os
from pathlib import Path
from typing import Any

WRITTEN_IN = "written_in"
"""The key under which a config records its own folder."""


def relocated(cfg: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The config as read in `folder`. If that is not where it was written, each absolute path that leads somewhere when
    moved along is moved along.
    """
    before, now = cfg.pop(WRITTEN_IN, None), os.path.realpath(folder)

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [moved(item) for item in value]
        if not (isinstance(value, str) and os.path.isabs(value) and Path(value).anchor == Path(before).anchor):
            return value
        candidate = os.path.normpath(os.path.join(now, os.path.relpath(value, before)))
        return candidate if os.path.exists(candidate) else value

    return moved(cfg) if isinstance(before, str) and before != now else cfg
