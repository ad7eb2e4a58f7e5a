"""Paths that move with the file that holds them, as when a project's photos and runs are copied together."""

import ntpath
import os
import posixpath
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

WRITTEN_IN = "written_in"
"""The key under which a config records its own folder."""


def relocated(cfg: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The config as read in `folder`. If that is not where it was written, each absolute path that leads somewhere when
    moved along is moved along.
    """
    before, now = cfg.pop(WRITTEN_IN, None), os.path.realpath(folder)
    if not isinstance(before, str) or before == now:
        return cfg
    # It may have been written on the other kind of system.
    kind, system = (PureWindowsPath, ntpath) if PureWindowsPath(before).drive else (PurePosixPath, posixpath)

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [moved(item) for item in value]
        if not (isinstance(value, str) and kind(value).is_absolute() and kind(value).anchor == kind(before).anchor):
            return value
        candidate = os.path.normpath(os.path.join(now, *kind(system.relpath(value, before)).parts))
        return candidate if os.path.exists(candidate) else value

    return moved(cfg)
