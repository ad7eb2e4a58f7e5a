"""The features that one call needs, and the cache's files that they come from and go to.

The cache has a folder per fingerprint. It holds pieces: `.npz` files that are written whole and never changed, with
`keys`, the hashes of the images' content, and `features` in float16. So a kill loses one piece at most, processes
need no lock, the archive's checksums reveal damage, and any file may be deleted at any time.
"""

import hashlib
import logging
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ssl_toolbox.core.errors import RunFolderError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.cache_folder import CACHE_VARIABLE, cache_folder
from ssl_toolbox.data.images.identity import KEY_BYTES

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Table:
    """A row for each key, filled from the folders of `fingerprints`, the first before the others."""

    def __init__(self, keys: Sequence[bytes], fingerprints: Sequence[str], writable: bool = True) -> None:
        self.folders, self.writable = [_folder(each) for each in dict.fromkeys(fingerprints)], writable
        self.row_of = {key: row for row, key in enumerate(keys)}
        self.filled = np.zeros(len(keys), dtype=bool)
        self.values = np.zeros((0, 0), dtype=np.float16)  # the first features bring the width
        self.seen: set[str] = set()

    def has(self, key: bytes) -> bool:
        return bool(self.filled[self.row_of[key]])

    def missing(self, keys: Sequence[bytes]) -> list[bytes]:
        return [key for key in keys if not self.has(key)]

    def rows(self, keys: Sequence[bytes]) -> np.ndarray:
        return self.values[[self.row_of[key] for key in keys]]

    def fill(self, keys: Sequence[bytes], features: np.ndarray) -> None:
        self._fill(np.array([self.row_of[key] for key in keys]), features)

    def read_new_pieces(self) -> None:
        for folder in self.folders:
            with suppress(OSError):  # no cache yet; if none can be made either, `store` says so
                names = {name for name in os.listdir(folder) if name.endswith(".npz")} - self.seen
                self.seen |= names
                for name in sorted(names):
                    self._read_or_discard(folder / name)

    def store(self, keys: Sequence[bytes], fingerprint: str) -> None:
        """Writes these rows as a new piece."""
        if not self.writable:
            return
        folder, name = _folder(fingerprint), f"{uuid.uuid4().hex}.npz"
        self.seen.add(name)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(folder / name) as file:
                np.savez(file, keys=np.frombuffer(b"".join(keys), dtype=f"V{KEY_BYTES}"), features=self.rows(keys))
        except (OSError, RunFolderError) as error:
            self.writable = False
            logger.warning(
                "cannot write to %s (%s), so the next run will compute these features again. "
                "Set %s to a writable folder with free space.",
                folder,
                reason_of(error.__cause__ or error),
                CACHE_VARIABLE,
            )

    def _read_or_discard(self, path: Path) -> None:
        try:
            self._read(path)
        except (FileNotFoundError, PermissionError):  # deleted meanwhile, or another user's
            pass
        except MemoryError:
            raise
        except Exception as error:  # a damaged archive fails in a dozen ways
            logger.warning("%s is damaged (%s). Its features are computed again.", path, reason_of(error))
            with suppress(OSError):
                path.unlink()

    def _read(self, path: Path) -> None:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as piece:
            keys = piece["keys"]
            if keys.dtype != f"V{KEY_BYTES}":
                raise ValueError("its keys are not hashes")
            rows = np.array([self.row_of.get(key, -1) for key in keys.tolist()], dtype=int)
            needed = rows >= 0
            needed[needed] = ~self.filled[rows[needed]]
            if needed.any():
                features = piece["features"]
                if features.dtype != np.float16 or features.ndim != 2 or len(features) != len(keys):
                    raise ValueError("it has no float16 row for each key")
                self._fill(rows[needed], features[needed])

    def _fill(self, rows: np.ndarray, features: np.ndarray) -> None:
        if not len(self.values):
            self.values = np.zeros((len(self.filled), features.shape[1]), dtype=np.float16)
        self.values[rows] = features
        self.filled[rows] = True


def reason_of(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _folder(fingerprint: str) -> Path:
    return cache_folder() / f"features-v{FORMAT_VERSION}" / hashlib.sha256(fingerprint.encode()).hexdigest()[:32]
