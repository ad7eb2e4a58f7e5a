"""Knowing an image file by its content, without reading it again while it is unchanged."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from ssl_toolbox.core.errors import DataError, RunFolderError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.images.colour import may_have_extra_band, srgb_transform
from ssl_toolbox.data.images.decoding import open_image
from ssl_toolbox.data.images.deep_pixels import is_deep_colour, is_deep_grey

KEY_BYTES = 16
_SETTLED_NS = 2 * 10**9  # within a tick of the file system's clock, a file can change and keep its times


class Header(NamedTuple):
    width: int
    height: int
    deep_grey: bool = False
    deep_colour: bool = False
    transparent: bool = False
    extra_band: bool = False
    own_colours: bool = False  # by a profile other than sRGB


class ImageFile(NamedTuple):
    """`key` is `content_key` in hexadecimal. A file that is no image has a `problem` instead of a `header`."""

    path: str
    key: str
    header: Header | None = None
    problem: str = ""


def content_key(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:KEY_BYTES]


def header_of(path: str, content: bytes | None = None) -> Header:
    with open_image(path, content) as (image, _):
        bands = image.has_transparency_data, may_have_extra_band(image)
        own_colours = srgb_transform(image.info.get("icc_profile")) is not None
        return Header(*image.size, is_deep_grey(image), is_deep_colour(image), *bands, own_colours)


def is_unchanged(file: ImageFile) -> bool:
    try:
        return content_key(file.path).hex() == file.key
    except OSError:
        return False


def identify_files(paths: Sequence[str], memo: Path, keep: bool = True) -> list[ImageFile]:
    """The file `memo` spares reading those whose size, times and inode are as they were. It may be deleted."""
    known: dict[str, list[Any]] = {}
    with suppress(OSError, ValueError):
        known = json.loads(memo.read_bytes())
    files, kept = [], {}
    for path in tqdm(paths, desc="Checking images", unit=" images", delay=1, disable=None):
        stamp = _stamp(path)
        if stamp and (entry := known.get(path)) and entry[0] == stamp and len(entry[2]) == len(Header._fields):
            file = ImageFile(path, entry[1], Header(*entry[2]))
        else:
            file = _read(path)
        files.append(file)
        if stamp and file.header:
            kept[path] = [stamp, file.key, list(file.header)]
    if keep and kept != known:
        with suppress(OSError, RunFolderError):
            memo.parent.mkdir(exist_ok=True)
            with atomic_write(memo, durable=False) as stream:
                stream.write(json.dumps(kept).encode())
    return files


def _stamp(path: str) -> str:
    """Empty if it cannot vouch for the content."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    now = time.time_ns()
    if abs(now - status.st_mtime_ns) < _SETTLED_NS or abs(now - status.st_ctime_ns) < _SETTLED_NS:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _read(path: str) -> ImageFile:
    key = ""
    with suppress(OSError):  # `header_of` says why
        key = content_key(path).hex()
    try:
        return ImageFile(path, key, header_of(path))
    except DataError as error:
        return ImageFile(path, key, None, str(error))
