"""Recognising a run that `torchrun --max-restarts` starts again.

The count of restarts does not do: the first attempt may have been refused a folder that holds someone else's run.
So an attempt that gets its folder leaves a note in the launcher's own scratch folder, which all its attempts share.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ssl_toolbox.core.config.files import plain
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import RunFolderError
from ssl_toolbox.core.files import atomic_write


class Attempt:
    """One try at training `cfg` into `out`. Every rank must call the methods, as ranks may change nodes."""

    def __init__(self, cfg: Mapping[str, Any], out: str | Path | None) -> None:
        scratch, is_launched, _ = os.environ.get("TORCHELASTIC_ERROR_FILE", "").rpartition(f"{os.sep}attempt_")
        request = hashlib.sha256(repr((plain(cfg), str(out))).encode()).hexdigest()[:16]
        self._note = Path(scratch, f"ssl_toolbox-{request}.json") if is_launched else None
        self._number = os.environ.get("TORCHELASTIC_RESTART_COUNT")

    def earlier_folder(self) -> Path | None:
        """Where an earlier attempt of the same launch trained, if one did."""
        folder = None
        if self._note is not None:
            with suppress(OSError):
                number, noted = json.loads(self._note.read_bytes())
                folder = Path(noted) if number != self._number else None
        return next(filter(None, collectives.gather_objects(folder)), None)

    def note(self, folder: Path) -> None:
        if self._note is not None:
            with suppress(RunFolderError), atomic_write(self._note, durable=False) as file:
                file.write(json.dumps([self._number, str(folder)]).encode())
