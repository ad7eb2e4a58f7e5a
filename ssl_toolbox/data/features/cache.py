"""Features of a frozen backbone, computed once for each image and kept on disk.

The cache has a folder per fingerprint. It holds pieces: `.npz` files that are written whole and never changed, with
`keys`, the hashes of the images' content, and `features` in float16. So a kill loses one piece at most, processes
need no lock, the archive's checksums reveal damage, and any file may be deleted at any time.
"""

import hashlib
import logging
import os
import random
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, SupportsBytes

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor
from tqdm import tqdm

from ssl_toolbox.core.errors import ConfigError, DataError, RunFolderError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.cache_folder import CACHE_VARIABLE, cache_folder

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEY_BYTES = 16
_PIECE_ROWS = 256
_UNREADABLE = (DataError, OSError, ValueError, SyntaxError, Image.DecompressionBombError)  # as Pillow raises them


@dataclass(frozen=True)
class Features:
    """What `cached_features` returns.

    Attributes:
        values: float16, a row for each readable image, in the order given.
        positions: the position of each row's image among those given.
        unreadable: why each of the other images could not be read, by position.
    """

    values: Tensor
    positions: Tensor
    unreadable: dict[int, str]


def cached_features(
    images: Sequence[Any],
    load: Callable[[Any], Tensor],
    embed: Callable[[Tensor], Tensor],
    fingerprint: str,
    *,
    batch_size: int = 8,
    lanes: int = 1,
    progress: bool = True,
    announce: Callable[[int], None] | None = None,
    treatment: Callable[[Any], str] | None = None,
) -> Features:
    """The features of `images`. Only content that the cache has not seen under `fingerprint` is loaded and embedded.

    Args:
        images: paths and records, known by their bytes, or PIL images, arrays or tensors, known by their pixels.
        load: turns one of `images` into a tensor, always of the same shape. Several threads call it.
        embed: turns a stack of those into a row of features each.
        fingerprint: text that changes whenever `load` or `embed` would answer differently.
        batch_size: the most images that `embed` gets at once.
        lanes: how many batches to embed side by side, on one thread each.
        progress: whether to draw progress bars on a terminal.
        announce: is told how many images must be embedded, before the work starts.
        treatment: text that tells how `load` treats one image beyond what `fingerprint` covers; empty for most.
    """
    bar = partial(tqdm, unit=" images", delay=1, disable=None if progress else True)

    def key_of(image: Any) -> bytes:
        key, special = _content_key(image), treatment(image) if treatment else ""
        return hashlib.sha256(key + special.encode()).digest()[:_KEY_BYTES] if special else key

    keys, unreadable = {}, {}
    for position in bar(range(len(images)), desc="Checking images"):
        try:
            keys[position] = key_of(images[position])
        except _UNREADABLE as error:
            unreadable[position] = _reason(error)
    position_of = {key: position for position, key in keys.items()}
    table = _Table(_folder(fingerprint), list(position_of))
    table.read_new_pieces()

    missing = table.missing(list(position_of))
    pieces = [missing[start : start + _PIECE_ROWS] for start in range(0, len(missing), _PIECE_ROWS)]
    random.SystemRandom().shuffle(pieces)  # processes that need the same images then divide the work
    failures: dict[bytes, str] = {}
    with bar(total=len(missing), desc="Computing features") as computing:
        for piece in pieces:
            table.read_new_pieces()
            wanted = {key: images[position_of[key]] for key in table.missing(piece)}
            inputs, failed = _load_all(wanted, load, key_of)
            failures |= failed
            computing.update(len(piece) - len(inputs))
            if inputs and announce:  # only now, since unreadable images are missing on every run
                announce(len(missing))
                announce = None
            if inputs:
                table.add(list(inputs), _embed_all(list(inputs.values()), embed, batch_size, lanes, computing.update))

    positions = [position for position, key in keys.items() if key not in failures]
    unreadable |= {position: failures[key] for position, key in keys.items() if key in failures}
    values = table.rows([keys[position] for position in positions])
    return Features(values, torch.tensor(positions, dtype=torch.long), dict(sorted(unreadable.items())))


class _Table:
    """The features of the keys that one call needs, filled from a folder of pieces and by adding to that folder."""

    def __init__(self, folder: Path, keys: Sequence[bytes]) -> None:
        self.folder = folder
        self.row_of = {key: row for row, key in enumerate(keys)}
        self.filled = np.zeros(len(keys), dtype=bool)
        self.values = np.zeros((0, 0), dtype=np.float16)  # the first features bring the width
        self.seen: set[str] = set()
        self.writable = True

    def missing(self, keys: Sequence[bytes]) -> list[bytes]:
        return [key for key in keys if not self.filled[self.row_of[key]]]

    def rows(self, keys: Sequence[bytes]) -> Tensor:
        return torch.from_numpy(self.values[[self.row_of[key] for key in keys]])

    def read_new_pieces(self) -> None:
        try:
            names = {name for name in os.listdir(self.folder) if name.endswith(".npz")} - self.seen
        except OSError:  # no cache yet; if none can be made either, `add` says so
            return
        self.seen |= names
        for path in (self.folder / name for name in sorted(names)):
            try:
                self._read(path)
            except (FileNotFoundError, PermissionError):  # deleted meanwhile, or another user's
                continue
            except MemoryError:
                raise
            except Exception as error:  # a damaged archive fails in a dozen ways
                logger.warning("%s is damaged (%s). Its features are computed again.", path, _reason(error))
                with suppress(OSError):
                    path.unlink()

    def add(self, keys: Sequence[bytes], features: np.ndarray) -> None:
        self._fill(np.array([self.row_of[key] for key in keys]), features)
        if not self.writable:
            return
        name = f"{uuid.uuid4().hex}.npz"
        self.seen.add(name)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(self.folder / name) as file:
                np.savez(file, keys=np.frombuffer(b"".join(keys), dtype=f"V{_KEY_BYTES}"), features=features)
        except (OSError, RunFolderError) as error:
            self.writable = False
            logger.warning(
                "cannot write to %s (%s), so the next run will compute these features again. "
                "Set %s to a writable folder with free space.",
                self.folder,
                _reason(error.__cause__ or error),
                CACHE_VARIABLE,
            )

    def _read(self, path: Path) -> None:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as piece:
            keys = piece["keys"]
            if keys.dtype != f"V{_KEY_BYTES}":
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


def _folder(fingerprint: str) -> Path:
    return cache_folder() / f"features-v{FORMAT_VERSION}" / hashlib.sha256(fingerprint.encode()).hexdigest()[:32]


def _content_key(image: Any) -> bytes:
    if isinstance(image, str | os.PathLike):
        with open(image, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()[:_KEY_BYTES]
    if isinstance(image, SupportsBytes):
        return hashlib.sha256(bytes(image)).digest()[:_KEY_BYTES]
    if isinstance(image, Image.Image):
        pixels = image.tobytes()
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        layout: Any = (image.mode, image.size, image.getpalette(None), image.info.get("transparency"), orientation)
    else:
        array = image.numpy(force=True) if isinstance(image, Tensor) else np.asarray(image)
        if array.dtype.kind not in "buif":
            raise DataError(f"a {type(image).__name__} is not an image. Give a path, a PIL image or an array.")
        pixels, layout = array.tobytes(), (isinstance(image, Tensor), array.dtype.str, array.shape)
    return hashlib.sha256(repr(layout).encode() + pixels).digest()[:_KEY_BYTES]


def _load_all(
    images: dict[bytes, Any], load: Callable[[Any], Tensor], key_of: Callable[[Any], bytes]
) -> tuple[dict[bytes, Tensor], dict[bytes, str]]:
    """The images that load, and the reason for each that does not, by key."""

    def attempt(key: bytes) -> Tensor | str:
        try:
            loaded = load(images[key])
            # Otherwise the new content's features would be kept under the old content's key for good.
            if isinstance(images[key], str | os.PathLike) and key_of(images[key]) != key:
                return "the file changed while it was being read"
        except _UNREADABLE as error:
            return _reason(error)
        return loaded

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        results = dict(zip(images, pool.map(attempt, images), strict=True))
    loaded = {key: result for key, result in results.items() if not isinstance(result, str)}
    return loaded, {key: result for key, result in results.items() if isinstance(result, str)}


def _embed_all(
    inputs: list[Tensor],
    embed: Callable[[Tensor], Tensor],
    batch_size: int,
    lanes: int,
    advance: Callable[[int], Any],
) -> np.ndarray:
    def embed_batch(start: int) -> Tensor:
        with torch.inference_mode():
            return embed(torch.stack(inputs[start : start + batch_size])).half().cpu()

    batches = []
    with side_by_side(lanes) as run_all:
        for batch in run_all(embed_batch, range(0, len(inputs), batch_size)):
            if not batch.isfinite().all():
                raise ConfigError("the backbone's features are not finite in float16. Check it, or choose another.")
            batches.append(batch)
            advance(len(batch))
    return torch.cat(batches).numpy()


@contextmanager
def side_by_side(lanes: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that gives each of `lanes` calls a core. Cores that share one small batch mostly wait for each other."""
    if lanes == 1:
        yield map
        return
    threads, pool = torch.get_num_threads(), ThreadPoolExecutor(lanes)
    torch.set_num_threads(1)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _reason(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
