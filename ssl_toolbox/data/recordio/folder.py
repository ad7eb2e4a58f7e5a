"""The files that lie beside a `.rec` file."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.rows import is_clutter
from ssl_toolbox.data.tables.text import read_lines

TRAIN, PROPERTY, CLASSES_SUFFIX = "train.rec", "property", ".classes.json"


class Property(NamedTuple):
    classes: int
    height: int
    width: int


def find_records(root: str | Path) -> Path:
    """`root` itself or, of a folder, its train.rec or its only `.rec` file."""
    root = Path(root).expanduser()
    if not root.is_dir():
        return root.with_suffix(".rec") if root.suffix == ".idx" else root
    files = [root / TRAIN] if (root / TRAIN).exists() else _record_files(root)
    if not files:
        raise DataError(f"{root} has no .rec file. Check the path, or make one with `ssl-toolbox pack`.")
    if len(files) > 1:
        raise DataError(f"{root} has {first_few(file.name for file in files)}. Give the path of one of them.")
    return files[0]


def holds_records(path: Path) -> bool:
    return bool(_record_files(path)) if path.is_dir() else path.suffix == ".rec"


def read_property(records: Path) -> Property | None:
    """The folder's `property`, if it has one and that describes this file."""
    file = records.with_name(PROPERTY)
    if not file.is_file() or (records.name != TRAIN and len(_record_files(records.parent)) > 1):
        return None
    line = "\n".join(read_lines(file)).strip().partition("\n")[0]
    match = re.fullmatch(r"\s*,\s*".join(["([1-9][0-9]{0,8})"] * 3), line.strip())
    if match is None:
        raise DataError(f"{file}, line 1: '{line[:60]}' is not 'classes,height,width'. Correct or remove the file.")
    return Property(*map(int, match.groups()))


def read_class_names(records: Path) -> list[str] | None:
    """The names that `pack` keeps."""
    file = records.with_suffix(CLASSES_SUFFIX)
    if not file.is_file():
        return None
    try:
        names = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"cannot read {file}: {error}. Correct or remove it.") from error
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names) or len({*names}) < len(names):
        raise DataError(f"{file} is not a list of different class names. Correct or remove it.")
    return names


def _record_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.rec") if file.is_file() and not is_clutter(file.name))
