"""Parquet files, with paths or, as Hugging Face writes them, with the images' bytes and numbered classes."""

import hashlib
import io
import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.extras import import_extra
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.cache_folder import CACHE_VARIABLE, cache_folder
from ssl_toolbox.data.tables.grids import Grid, grid_of, is_image

logger = logging.getLogger(__name__)


def read_parquet(file: Path) -> Grid:
    """Images inside the file are unpacked into the cache, where review files and reports can point at them."""
    arrow = import_extra("pyarrow", "tables", f"reading {file}")
    try:
        with import_extra("pyarrow.parquet", "tables", f"reading {file}").ParquetFile(file) as table:
            return grid_of(file, enumerate(_entries(file, table), start=1))
    except (arrow.ArrowException, OSError, json.JSONDecodeError) as error:
        raise DataError(f"cannot read {file} as Parquet: {error} Fetch or write it again.") from error


def _entries(file: Path, table: Any) -> Iterator[dict[str, Any]]:
    described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    features = described.get("info", {}).get("features") or {}
    classes = {column: names for column, feature in features.items() if (names := _class_names(feature))}
    columns = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]  # pandas' own
    for batch in table.iter_batches(batch_size=64, columns=columns):
        for entry in batch.to_pylist():
            images = {column: _image_path(file, value) for column, value in entry.items() if _is_packed(value)}
            labels = {column: _named(file, entry[column], names) for column, names in classes.items()}
            if len(images) == 1:  # any column of file names says only where the image once was
                rest = {key: value for key, value in entry.items() if key != "path" and key not in images}
                yield {"path": images.popitem()[1]} | {k: v for k, v in rest.items() if not is_image(str(v))} | labels
            else:
                yield entry | images | labels


def _class_names(feature: Any) -> list[str] | None:
    """Those of a ClassLabel, or of a list of them."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return None
    return feature.get("names") if feature.get("_type") == "ClassLabel" else _class_names(feature.get("feature"))


def _named(file: Path, value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_named(file, each, names) for each in value]
    if value is None or value == -1:
        return None
    if value not in range(len(names)):
        raise DataError(f"{file} has the label {value!r}, but names only {len(names)} classes. Write it again.")
    return names[int(value)]


def _is_packed(value: Any) -> bool:
    return isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value)


def _image_path(file: Path, value: Any) -> str:
    content, origin = (value, "") if isinstance(value, bytes) else (value["bytes"], value.get("path") or "")
    if content is None:
        return origin
    name = re.sub(r"[^\w.-]+", "_", re.split(r"[/\\]", origin)[-1])[-60:] or "image"
    digest = hashlib.blake2b(origin.encode() + content, digest_size=8).hexdigest()
    path = cache_folder().absolute() / "images" / file.stem / f"{digest}-{name}"
    if not is_image(name):
        with suppress(OSError, Image.DecompressionBombError):  # it is reported later, as unreadable
            path = path.with_name(f"{path.name}.{(Image.open(io.BytesIO(content)).format or '').lower()}")
    if not (path.is_file() and path.stat().st_size == len(content)):
        _unpack(file, content, path)
    return str(path)


def _unpack(file: Path, content: bytes, path: Path) -> None:
    if not path.parent.is_dir():
        logger.info("Unpacking the images of %s into %s.", file, path.parent)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(
                f"cannot unpack {file} into the cache: {error.strerror}. Set {CACHE_VARIABLE} to another folder."
            ) from error
    with atomic_write(path, durable=False) as stream:
        stream.write(content)
