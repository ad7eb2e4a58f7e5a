"""The folder that a run writes into: who may use it, and which checkpoints it keeps. Rank 0 does the writing."""

import itertools
import json
import logging
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from filelock import FileLock, Timeout

from ssl_toolbox.core.checkpoint import BEST, LATEST, METRICS, read_checkpoint, write_checkpoint
from ssl_toolbox.core.errors import CheckpointError, DamagedCheckpointError, RunFolderError
from ssl_toolbox.core.files import atomic_write, remedy_for, remove

logger = logging.getLogger(__name__)

CONFIG, LOG = "resolved_config.py", "train.log"
_LOCK = ".run.lock"  # not the log itself, as Windows lets nobody read or write a locked byte


def new_run_path(name: str) -> Path:
    """A folder under result/ that nobody else has."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count():
        path = Path("result", f"{stem}-{attempt}" if attempt else stem)
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise RunFolderError(f"cannot create {path}: {error.strerror}. Choose a folder with --out.") from error
        break
    return path


class RunFolder:
    def __init__(self, path: Path, keep: int = 2) -> None:
        self.path, self.keep = path, keep
        self.log: BinaryIO | None = None
        # A soft lock would outlive a killed run.
        self._lock = FileLock(path / _LOCK, timeout=0, thread_local=False, fallback_to_soft=False)
        self._latest_step: int | None = None
        self._inherited: dict[str, dict[str, Any]] = {}

    def __enter__(self) -> Self:
        self.claim()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def claim(self) -> None:
        """Opens the log and locks the folder. The lock dies with this process, and loader workers do not inherit it."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            log = (self.path / LOG).open("ab", buffering=0)
        except OSError as error:
            raise RunFolderError(f"cannot write into {self.path}: {error.strerror}. {remedy_for(error)}") from error
        try:
            self._lock.acquire()
        except Timeout:
            log.close()
            message = f"another run is writing into {self.path}. Wait for it, or choose another --out."
            raise RunFolderError(message) from None
        except OSError as error:
            logger.warning("%s cannot be locked (%s), so nothing keeps a second run out.", self.path, error.strerror)
        self.log = log
        for partial in self.path.glob(".*.partial"):
            remove(partial)

    def release(self) -> None:
        """Unlocks. A run that failed before it wrote anything leaves nothing behind."""
        if self.log is None or self.log.closed:
            return
        with suppress(OSError):
            self.log.close()
            if not (self.path / LOG).stat().st_size:
                (self.path / LOG).unlink()
        try:
            (self.path / _LOCK).unlink()  # under the lock, or it might be the next run's
        except OSError:  # Windows deletes only a closed file, which also protects the next run's
            self._lock.release()
            with suppress(OSError):
                (self.path / _LOCK).unlink()
        with suppress(OSError):
            self._lock.release()
            self.path.rmdir()  # unless it holds other files

    def starting_point(self, resume: bool | str | Path) -> dict[str, Any] | None:
        """The checkpoint to continue from, if any. Refuses whatever would overwrite another run."""
        source = None if isinstance(resume, bool) else Path(resume).expanduser()
        if (
            source is not None
            and source.exists()
            and source.resolve() in (self.path.resolve(), (self.path / LATEST).resolve())
        ):
            source = None
        home = self.path if source is None else source if source.is_dir() else source.parent
        elsewhere = home.resolve() != self.path.resolve()
        if (self._stored() or (self.path / METRICS).exists()) and (not resume or elsewhere):
            raise RunFolderError(
                f"{self.path} already holds a run. Continue it with a bare --resume, or choose another --out."
            )
        checkpoint = newest = self._newest_readable()
        if source is not None:
            checkpoint = RunFolder(source)._newest_readable() if source.is_dir() else None
            checkpoint = checkpoint or read_checkpoint(source)
        if newest and checkpoint and checkpoint["step"] < newest["step"]:
            raise RunFolderError(
                f"{self.path} has reached step {newest['step']}, which resuming from step {checkpoint['step']} would "
                "overwrite. Use a bare --resume, or choose another --out."
            )
        if checkpoint and "streams" not in checkpoint:
            raise CheckpointError("this model has no training to resume. Start from its weights with --pretrained.")
        if checkpoint:
            best = _adopt_best(checkpoint, home, in_place=not elsewhere)
            self._inherited = {LATEST: checkpoint, BEST: best} if elsewhere else {}
        return checkpoint

    def begin(self, config: str, finished: bool) -> None:
        """Writes what a run starts with. Until now the folder is as it was, so a refused command can be corrected."""
        if latest := self._inherited.pop(LATEST, None):
            self.save_latest(latest)
        if best := self._inherited.pop(BEST, None):
            self.save_best(best)
        self.write_text(CONFIG, config)
        if not finished:  # the metrics of a run that is being extended are outdated
            remove(self.path / METRICS)

    def save_latest(self, content: Mapping[str, Any]) -> None:
        """Replaces the latest checkpoint, which stays under its step's name. At no moment is there none."""
        latest = self.path / LATEST
        if self.keep > 1 and self._latest_step not in (None, content["step"]) and latest.exists():
            earlier = self.path / f"checkpoint_{self._latest_step:08d}.pth.tar"
            remove(earlier)
            try:
                os.link(latest, earlier)
            except OSError:  # a file system without hard links
                _copy(latest, earlier)
        write_checkpoint(latest, content)
        self._latest_step = content["step"]
        for stale in [path for path in self._earlier() if _step_of(path) < content["step"]][self.keep - 1 :]:
            try:
                remove(stale)
            except RunFolderError as error:  # someone is reading it, which is no reason to end the run
                logger.warning("%s cannot be removed (%s), and stays for now.", stale, error.__cause__)

    def save_best(self, content: Mapping[str, Any]) -> None:
        write_checkpoint(self.path / BEST, content)

    def append_to_log(self, line: str) -> None:
        """For ranks other than the first, which may not see the folder at all."""
        with suppress(OSError), (self.path / LOG).open("a", encoding="utf-8") as log:
            log.write(f"{line}\n")

    def write_text(self, name: str, text: str) -> None:
        with atomic_write(self.path / name) as file:
            file.write(text.encode())

    def write_metrics(self, metrics: Mapping[str, Any], name: str = METRICS) -> None:
        self.write_text(name, json.dumps(metrics, indent=2) + "\n")

    def _earlier(self) -> list[Path]:
        return sorted(self.path.glob(f"checkpoint_{'[0-9]' * 8}.pth.tar"), reverse=True)

    def _stored(self) -> list[Path]:
        return [path for path in (self.path / LATEST, *self._earlier(), self.path / BEST) if path.exists()]

    def _newest_readable(self) -> dict[str, Any] | None:
        failures: list[CheckpointError] = []
        for path in self._stored():
            try:
                checkpoint = read_checkpoint(path)
            except CheckpointError as error:
                if not failures and not isinstance(error, DamagedCheckpointError):
                    raise  # it may be a newer version's or another user's, and going on would overwrite it
                failures.append(error)
                continue
            if failures:
                logger.warning("%s Falling back to %s, at step %d.", failures[0], path.name, checkpoint["step"])
            self._latest_step = checkpoint["step"] if path.name == LATEST else None
            return checkpoint
        if failures:
            raise failures[0]
        return None


def _adopt_best(checkpoint: dict[str, Any], home: Path, in_place: bool) -> dict[str, Any]:
    """Makes a checkpoint's idea of its best evaluation agree with the file beside it, and returns that if it does."""
    if not checkpoint["best"]:
        return {}
    with suppress(CheckpointError):
        best = read_checkpoint(home / BEST)
        if in_place or best["best"] == checkpoint["best"]:
            checkpoint["best"] = best["best"]
            return best
    logger.warning("The best checkpoint so far is not in %s, so the best is chosen anew from here on.", home)
    checkpoint["best"] = None
    return {}


def _step_of(earlier: Path) -> int:
    return int(earlier.name.removeprefix("checkpoint_").removesuffix(".pth.tar"))


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, atomic_write(target) as copy:
        shutil.copyfileobj(original, copy)
