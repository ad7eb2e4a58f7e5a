"""Saving data from Python as files, so that a config and the review files can name it."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_toolbox.core.arrays import as_array
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.images.colour import without_extra_band
from ssl_toolbox.data.images.deep_pixels import is_deep_grey
from ssl_toolbox.data.in_memory.rows import Rows, read_rows
from ssl_toolbox.data.preprocessing import pixels_of
from ssl_toolbox.data.tables.columns import ListOptions
from ssl_toolbox.data.tables.spreadsheets import write_csv


def save_data(name: str, value: Any, store: Path, options: ListOptions) -> Path:
    """A list of images, or an .npz file of feature vectors. Names follow from content, so a rerun overwrites none."""
    store, has_root = store.absolute(), options.root is not None

    def keep(position: int, item: Any) -> Any:
        what = f"{name} image {position}"
        if isinstance(item, str | os.PathLike) or (has_root and isinstance(item, int | np.integer)):
            written = os.path.expanduser(str(item))
            return written if has_root else str(Path(written).absolute())
        if isinstance(item, list | tuple) or getattr(item, "ndim", None) == 1:
            return as_array(item)
        return _save_image(item, store / f"{name}-{position:06d}", what)

    rows = read_rows(name, value, options, keep)
    store.mkdir(parents=True, exist_ok=True)
    if isinstance(rows.inputs, list) and all(isinstance(each, str) for each in rows.inputs):
        return _save_list(rows, store, name, options)
    return _save_features(rows, store, name)


def _save_image(item: Any, stem: Path, what: str) -> str:
    """Losslessly, at the depth that it has."""
    image = without_extra_band(item) if isinstance(item, Image.Image) else pixels_of(item, what, keep_deep=True)
    if isinstance(image, np.ndarray) and (image.ndim == 2 or image.dtype == np.uint8):
        image = Image.fromarray(image)
    if isinstance(image, Image.Image) and image.mode not in ("L", "RGB", "RGBA") and not is_deep_grey(image):
        image = image.convert("RGBA")
    is_tiff = isinstance(image, Image.Image) and is_deep_grey(image) and image.mode != "I;16"
    path = Path(f"{stem}-{_digest(image.tobytes())}.{'tif' if is_tiff else 'png'}")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, durable=False) as file:
            file.write(_encoded(image, is_tiff))
    return str(path)


def _encoded(image: Image.Image | np.ndarray, as_tiff: bool) -> bytes:
    if isinstance(image, np.ndarray):  # Pillow has no 16-bit colour
        import cv2

        return cv2.imencode(".png", image[:, :, ::-1].astype(np.uint16))[1].tobytes()
    if as_tiff:
        image.save(content := io.BytesIO(), "TIFF")
    else:
        image.save(content := io.BytesIO(), "PNG", compress_level=1, exif=image.getexif())
    return content.getvalue()


def _save_list(rows: Rows, store: Path, name: str, options: ListOptions) -> Path:
    paths = _one_path_an_image(rows.inputs, store) if "annotator" in rows.extras else rows.inputs
    lines = list(zip(paths, rows.labels, *rows.extras.values(), strict=True))
    header = ["path", *(getattr(options, f"{role}_column", None) or role for role in ("label", *rows.extras))]
    write_csv(listing := store / f"{name}-{_digest(repr(lines).encode())}.csv", header, lines)
    return listing


def _one_path_an_image(paths: list[str], store: Path) -> list[str]:
    """Votes on the same pixels are votes on one image."""
    first: dict[str, str] = {}
    return [first.setdefault(path.rpartition("-")[2], path) if Path(path).parent == store else path for path in paths]


def _save_features(rows: Rows, store: Path, name: str) -> Path:
    if rows.extras:
        raise DataError(
            f"feature vectors cannot bring the column '{next(iter(rows.extras))}'. Remove it, or use FeatureClassifier."
        )
    try:
        values = as_array(rows.inputs)
        values = np.ascontiguousarray(values if values.dtype.kind == "f" else values.astype(np.float32))
    except (ValueError, TypeError) as error:
        raise DataError(f"the {name} data should be images, or vectors of numbers of one length: {error}") from error
    texts = np.array(rows.labels)
    path = store / f"{name}-{_digest(values.data, texts.data)}.npz"
    if not path.exists():
        with atomic_write(path) as file:
            np.savez(file, features=values, labels=texts)
    return path


def _digest(*contents: Any) -> str:
    digest = hashlib.blake2b(digest_size=6)
    for content in contents:
        digest.update(content)
    return digest.hexdigest()
