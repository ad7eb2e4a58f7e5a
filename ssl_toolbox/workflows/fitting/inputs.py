"""From what a user hands to `fit` to the `data` section of a config."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.errors import DataError, UserError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.lists.corrections import DROP
from ssl_toolbox.data.lists.label_lists import read_list
from ssl_toolbox.data.lists.spreadsheets import write_csv
from ssl_toolbox.data.preprocessing import as_image


def data_section(data: Any, test: Any, unlabeled: Any, store: Path) -> dict[str, Any]:
    """Each is a folder, a list file, or data in memory, which is saved in `store` so that a config can name it."""
    given = {"train": data, "test": test, "unlabeled": unlabeled}
    paths = {name: _on_disk(name, value, store) for name, value in given.items() if value is not None}
    kinds = {name: path.suffix.lower() == ".npz" for name, path in paths.items()}
    section = {name: str(path) for name, path in paths.items()}
    if not any(kinds.values()) and paths["train"].is_dir():
        return {"type": "ImageFolder", "root": section.pop("train"), **section, "merge_unlabeled": True}
    if not any(kinds.values()):
        return {"type": "ImageList", **section, "class_numbers": False, "merge_unlabeled": True}
    if not all(kinds.values()) or unlabeled is not None:
        raise UserError("give feature vectors for both data and test, and mark unlabelled rows by their label.")
    return {"type": "Features", **section}


@contextmanager
def review_files(corrections: Any, section: Mapping[str, Any], out: Path) -> Iterator[Sequence[str | Path]]:
    """The given files, or one with a mapping's answers. A number is a position in data that came from Python."""
    if not hasattr(corrections, "items"):
        yield [corrections] if isinstance(corrections, str | Path) else corrections
        return
    listing, rows = Path(section.get("train", "")), list[tuple[Any, str]]()
    saved = listing.suffix == ".csv" and listing.parent == (out / "inputs").absolute()
    paths = [str(record.path) for record in read_list(listing)] if saved else []
    for key, label in corrections.items():
        if not (text := _label_text(label, None)):
            raise DataError(f"the correction of {key!r} is {label!r}. Give a class, or '{DROP}'.")
        if section["type"] == "Features":
            rows.append((_label_text(key, None), text))
        elif isinstance(key, str | Path):
            rows.append(
                (next((p for p in (Path(key).expanduser(), out / key) if p.exists()), Path(key)).absolute(), text)
            )
        elif isinstance(key, Integral) and 0 <= int(key) < len(paths):
            rows.append((paths[key], text))
        else:
            raise DataError(f"the correction of {key!r} names no image. Give its path.")
    with tempfile.TemporaryDirectory() as scratch:
        write_csv(file := Path(scratch, "mapping.csv"), ["path", "label"], rows)
        yield [file]


def _on_disk(name: str, value: Any, store: Path) -> Path:
    if isinstance(value, str | Path):
        if not (path := Path(value).expanduser().absolute()).exists():
            raise DataError(f"there is no folder or file {value}. Check the path.")
        return path
    inputs, labels = _inputs_and_labels(name, value)
    if not len(inputs):
        raise DataError(f"the {name} data is empty.")
    store.mkdir(parents=True, exist_ok=True)
    if getattr(inputs, "ndim", None) == 2:
        return _save_features(np.asarray(inputs), labels, store, name)
    return _save_images(inputs, labels, store, name)


def _inputs_and_labels(name: str, value: Any) -> tuple[Any, Any]:
    """Takes an (inputs, labels) pair, bare unlabelled inputs, or a Dataset, whose labels come with its items."""
    if isinstance(value, tuple) and len(value) == 2:
        inputs, labels = value[0], list(value[1].tolist() if hasattr(value[1], "tolist") else value[1])
        if len(inputs) != len(labels):
            raise DataError(f"the {name} data has {len(inputs)} inputs but {len(labels)} labels.")
        return inputs, labels
    if not hasattr(value, "__len__") or (name != "unlabeled" and isinstance(value, np.ndarray | Tensor)):
        raise UserError(f"the {name} data must be a path, a pair (inputs, labels), or a Dataset of such pairs.")
    return value, None


def _save_features(values: np.ndarray, labels: list[Any] | None, store: Path, name: str) -> Path:
    texts = np.array([_label_text(label, None) for label in labels or [None] * len(values)])
    values = np.ascontiguousarray(values if values.dtype.kind == "f" else values.astype(np.float32))
    path = (store / f"{name}-{_digest(values.data, texts.data)}.npz").absolute()
    if not path.exists():
        with atomic_write(path) as file:
            np.savez(file, features=values, labels=texts)
    return path


def _save_images(inputs: Any, labels: list[Any] | None, store: Path, name: str) -> Path:
    """Lossless files, named by position and content: review files can point at them, and a rerun overwrites none."""
    rows = []
    for position in range(len(inputs)):
        item = inputs[position]
        item, label = item[:2] if isinstance(item, tuple | list) and len(item) > 1 else (item, None)
        item = item[0] if isinstance(item, tuple | list) else item
        if isinstance(item, str | Path):
            path = Path(item).expanduser().absolute()
        else:
            image = as_image(_eight_bit(item, f"{name} image {position}"))
            image = image if image.mode in ("L", "RGB", "RGBA", "I;16") else image.convert("RGBA")
            path = (store / f"{name}-{position:06d}-{_digest(image.tobytes())}.png").absolute()
            if not path.exists():
                with atomic_write(path, durable=False) as file:
                    image.save(file, "PNG", compress_level=1, exif=image.getexif())
        rows.append((str(path), _label_text(labels[position] if labels else label, getattr(inputs, "classes", None))))
    listing = (store / f"{name}-{_digest(repr(rows).encode())}.csv").absolute()
    write_csv(listing, ["path", "label"], rows)
    return listing


def _eight_bit(item: Any, what: str) -> Any:
    if not isinstance(item, np.ndarray | Tensor):
        return item
    values = item.detach().cpu().numpy() if isinstance(item, Tensor) else item
    scale = 255 if values.dtype.kind in "fb" and values.max() <= 1 else 1
    if not 0 <= values.min() <= values.max() <= 255 or (scale == 1 and (values % 1).any()):
        raise DataError(
            f"{what} has values from {values.min():.3g} to {values.max():.3g}. "
            "Give pixels from 0 to 255, or floats from 0 to 1, without normalising them."
        )
    if values.ndim == 3 and values.shape[0] in (1, 3) and (isinstance(item, Tensor) or values.shape[2] not in (1, 3)):
        values = values.transpose(1, 2, 0)
    return np.rint(values.astype(np.float32) * scale).astype(np.uint8)


def _label_text(label: Any, classes: Any) -> str:
    """Empty for None, NaN and -1, which all mean no label. A Dataset's `classes` names its numbers."""
    if isinstance(label, Tensor | np.ndarray | np.generic) and torch.Size(label.shape).numel() == 1:
        label = label.item()
    if label is None or (isinstance(label, int | float) and (label != label or label == -1)):
        return ""
    if not isinstance(label, str | int | float):
        raise DataError(f"got the label {label!r}, but a label is one name or number.")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return str(classes[label] if classes is not None and isinstance(label, int) else label)


def _digest(*contents: Any) -> str:
    digest = hashlib.blake2b(digest_size=6)
    for content in contents:
        digest.update(content)
    return digest.hexdigest()
