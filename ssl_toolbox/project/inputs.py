"""From what a user hands to `fit` to the `data` section of a config."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import DataError, UserError
from ssl_toolbox.data.in_memory.labels import label_text, plain
from ssl_toolbox.data.in_memory.saving import save_data
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.label_lists import find_paths
from ssl_toolbox.data.tables.reading import read_table
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.data.transforms.squash import USUAL_LIMIT

_IMAGE_KEYS = {"merge_unlabeled": True, "squash_beyond": USUAL_LIMIT, "pixel_range": "auto"}


def data_section(
    data: Any, test: Any, unlabeled: Any, store: Path, multi_label: bool = False, root: str | Path | None = None
) -> dict[str, Any]:
    """Each is a folder, a list file, or data in memory, which is saved in `store` so that a config can name it.

    Args:
        multi_label: an image may have several labels.
        root: the folder that the paths of lists start from.
    """
    if root is not None and not Path(root).expanduser().is_dir():
        raise DataError(f"there is no folder {root}. Check the root.")
    given = {"train": data, "test": test, "unlabeled": unlabeled}
    paths = {
        name: _existing(value) if isinstance(value, str | Path) else save_data(name, value, store, multi_label, root)
        for name, value in given.items()
        if value is not None
    }
    are_features = [path.suffix.lower() == ".npz" for path in paths.values()]
    section: dict[str, Any] = {name: str(path) for name, path in paths.items()}
    if multi_label:
        section["multi_label"] = True
    if root is not None and (any(are_features) or paths["train"].is_dir()):
        raise UserError("a root is for the paths in a list, and this data is no list. Remove it.")
    if any(are_features):
        if not all(are_features) or unlabeled is not None:
            raise UserError("give feature vectors for both data and test, and mark unlabelled rows by their label.")
        return {"type": "Features", **section}
    if paths["train"].is_dir():
        if multi_label:
            raise UserError("class folders give an image one label. For several, give a list of paths and labels.")
        return {"type": "ImageFolder", "root": section.pop("train"), **section, **_IMAGE_KEYS}
    if root is not None:
        section["root"] = str(_existing(root))
    return {"type": "ImageList", **section, "class_numbers": False, **_IMAGE_KEYS}


@contextmanager
def review_files(corrections: Any, section: Mapping[str, Any], out: Path) -> Iterator[Sequence[str | Path]]:
    """The given files, or one with a mapping's answers. A number is a position in data that came from Python."""
    if not hasattr(corrections, "items"):
        yield [corrections] if isinstance(corrections, str | Path) else corrections
        return
    rows, paths = list[tuple[Any, str]](), _paths_from_python(section, out)
    for key, label in corrections.items():
        key, place = plain(key), f"the correction of {key!r}"
        if not (text := label_text(plain(label), bool(section.get("multi_label")), place)):
            raise DataError(f"{place} is {label!r}. Give a class, or '{DROP}'.")
        if section["type"] == "Features":
            rows.append((str(key), text))
        elif isinstance(key, str | Path):
            places = (Path(key).expanduser(), out / key, Path(section.get("root", ""), key))
            rows.append((next(filter(Path.exists, places), Path(key)).absolute(), text))
        elif isinstance(key, Integral) and 0 <= int(key) < len(paths):
            rows.append((paths[int(key)], text))
        else:
            raise DataError(f"{place} names no image. Give its path.")
    with tempfile.TemporaryDirectory() as scratch:
        write_csv(file := Path(scratch, "mapping.csv"), ["path", "label"], rows)
        yield [file]


def _existing(given: str | Path) -> Path:
    if not (path := Path(given).expanduser().absolute()).exists():
        raise DataError(f"there is no folder or file {given}. Check the path.")
    return path


def _paths_from_python(section: Mapping[str, Any], out: Path) -> list[Path]:
    """One for each row that was given, even where rows repeat an image."""
    listing, root = Path(section.get("train", "")), section.get("root")
    if listing.suffix != ".csv" or listing.parent != (out / "inputs").absolute():
        return []
    return find_paths(listing, read_table(listing, root).rows, root)
