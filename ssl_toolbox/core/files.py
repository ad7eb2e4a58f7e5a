"""Writing, moving and removing files. Readers see the old file or the new one, never a part.

Windows does none of this to a file that is open or mapped, nor to its folder. So close it first.
"""

import errno
import functools
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from ssl_toolbox.core.errors import DataError, RunFolderError, UserError

PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
"""The seconds between tries at a file that is in use. A virus scanner or a sync client soon lets go of a new file."""

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_ACCESS_DENIED, _SHARING_VIOLATION = 5, 32  # Windows gives the first for an open target, or a folder with an open file


def as_json(value: Any) -> Any:
    """Named tuples and data classes become dicts, at any depth. Tensors are left out."""
    if is_dataclass(value) or hasattr(value, "_asdict"):
        value = value._asdict() if hasattr(value, "_asdict") else vars(value)
    if isinstance(value, dict):
        return {name: as_json(part) for name, part in value.items() if not hasattr(part, "numpy")}
    return list(map(as_json, value)) if isinstance(value, list) else value


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` once it is complete and, if `durable`, on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        _patiently(lambda: partial.replace(path))
    except OSError as error:
        raise RunFolderError(
            f"cannot write {path}: {error.strerror or error}. What was there before is untouched. {remedy_for(error)}"
        ) from error
    finally:
        with suppress(OSError):  # it is gone, or the folder has become read-only
            partial.unlink()
    if durable:
        _sync_names(path.parent)


def append_to(path: Path, content: bytes, size: int) -> None:
    """Puts `content` on disk after a file's first `size` bytes. If that fails, the file ends there."""
    with _reported("write", path), path.open("r+b", buffering=0) as file:
        try:
            file.truncate(file.seek(size))
            while content:
                content = content[file.write(content) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise


def remove_partials(folder: Path) -> None:
    """Deletes what `atomic_write` left in a folder when it was killed."""
    for partial in folder.glob(".*.partial"):
        writer = partial.suffixes[-2][1:] if len(partial.suffixes) > 1 else ""
        if not (writer.isdecimal() and psutil.pid_exists(int(writer))):
            remove(partial)


def move(path: Path, target: Path) -> None:
    """Renames a file or a folder. `target` must not exist."""
    with _reported("move", path):
        _patiently(lambda: path.rename(target))


def remove(path: Path) -> None:
    """Deletes a file or a whole folder, if it is there."""
    with _reported("remove", path):
        if path.exists():
            _patiently(lambda: shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True))


def require_closed(paths: Iterable[Path]) -> None:
    """Says now, rather than after the work, that a file which is to be replaced is open in Excel or the like."""
    for path in paths:
        with _reported("replace", path):
            _patiently(functools.partial(os.rename, path, path))


def require_fetched(path: str | Path, error: type[UserError] = DataError) -> None:
    """Refuses the few lines of text that a clone holds in place of a large file, until Git LFS has fetched it."""
    with suppress(OSError):  # which its reader reports
        if os.path.isfile(path) and os.path.getsize(path) < 1024 and Path(path).read_bytes().startswith(_LFS_POINTER):
            raise error(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")


def remedy_for(error: OSError) -> str:
    if _is_in_use(error):
        return "Close the program that has it open, such as Excel or TensorBoard, and try again."
    if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
        return "Make the folder writable, or choose another."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Free some space, or choose another folder."
    return "Correct that, or choose another folder."


def _is_in_use(error: OSError) -> bool:
    return getattr(error, "winerror", None) in (_ACCESS_DENIED, _SHARING_VIOLATION)


def _patiently(change: Callable[[], object]) -> None:
    for pause in PAUSES:
        try:
            change()
            return
        except OSError as error:
            if not _is_in_use(error):
                raise
        time.sleep(pause)
    change()


@contextmanager
def _reported(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunFolderError(f"cannot {verb} {path}: {error.strerror or error}. {remedy_for(error)}") from error


def _sync_names(folder: Path) -> None:
    """Or a power cut could undo the renaming, yet keep the deletion of an older checkpoint that follows it."""
    with suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
