"""A 64-bit key for each sample, made from its content. It is never 0."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.transfer import bytes_of
from ssl_toolbox.data.samples import Samples

_BLOCK_BYTES = 4096


def content_keys(samples: Samples, positions: Iterable[int] | None = None) -> Tensor:
    keys = [_key(samples, position) for position in (range(len(samples)) if positions is None else positions)]
    return torch.tensor(keys, dtype=torch.long)


def is_file(samples: Samples, position: int) -> bool:
    named = samples.names is not None and not isinstance(samples.items, Tensor)
    return named and os.path.isfile(samples.name(position))


def _key(samples: Samples, position: int) -> int:
    content = excerpt(samples.name(position)) if is_file(samples, position) else _content(samples.input(position))
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True) or 1


def excerpt(path: str) -> bytes:
    """A file's name and size, with its beginning, middle and end."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            parts = [os.fsencode(f"{os.path.basename(path)} {size}")]
            for start in (0, max(0, size - _BLOCK_BYTES) // 2, max(0, size - _BLOCK_BYTES)):
                file.seek(start)
                parts.append(file.read(_BLOCK_BYTES))
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    return b"".join(parts)


def _content(item: Any) -> bytes:
    if isinstance(item, Mapping):
        return b"".join(f"{name}".encode() + _content(part) for name, part in item.items())
    if not isinstance(item, Image.Image | Tensor | np.ndarray):  # such as a text, or a list of words
        return repr(item).encode()
    values = torch.from_numpy(np.array(item)) if isinstance(item, Image.Image) else torch.as_tensor(item)
    return str(tuple(values.shape)).encode() + bytes_of(values)
