"""Reading and writing checkpoint files. `docs/formats.md` lists their keys."""

import hashlib
import json
import pickle
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from ssl_toolbox.core.errors import CheckpointError, DamagedCheckpointError
from ssl_toolbox.core.files import atomic_write, require_fetched
from ssl_toolbox.core.pickled_arrays import NUMPY_STAND_INS
from ssl_toolbox.core.transfer import bytes_of

FORMAT_VERSION = 1
LATEST = "checkpoint.pth.tar"
BEST = "model_best.pth.tar"
METRICS = "metrics.json"
CALIBRATION = "calibration"
"""The entry that `fit` and `distill` add to a finished checkpoint."""
_BORROWED = "borrowed"
_LIBRARIES = ("ssl_toolbox", "torch", "torchvision", "timm", "transformers")

# Other people's files often hold NumPy numbers.
_NUMPY_VALUES: list[Any] = [(stand_in, name) for name, stand_in in NUMPY_STAND_INS.items()]


def write_checkpoint(path: Path, content: Mapping[str, Any]) -> None:
    with atomic_write(path) as file:
        try:
            torch.save({"format_version": FORMAT_VERSION, **content}, file)
        except RuntimeError as error:  # torch wraps the OSError of a full disk
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        file.flush()
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
            raise CheckpointError(
                f"cannot write {path}: a plugin's state holds {', '.join(unsafe)}, which would not load again. "
                "Keep state in tensors, numbers, text, lists and dicts."
            )


def read_weights_file(path: str | Path) -> dict[str, Any]:
    """Any file of `torch.save` that holds a dict, read without running code.

    A run folder means the checkpoint that its metrics describe, or the latest while the run is unfinished.
    """
    path = Path(path).expanduser()
    path = path / _reported_in(path) if path.is_dir() else path
    if not path.is_file():
        raise CheckpointError(f"there is no checkpoint {path}. Check the path.")
    content = _load(path)
    return _with_borrowed(content, path) if content.get(_BORROWED) else content


def _load(path: Path) -> dict[str, Any]:
    require_fetched(path, CheckpointError)
    try:
        _check_integrity(path)
        with torch.serialization.safe_globals(_NUMPY_VALUES):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except PermissionError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # damage surfaces as almost any error from the zip and pickle readers
        if isinstance(error, pickle.UnpicklingError) and (name := re.search(r"GLOBAL (\S+)", str(error))):
            raise CheckpointError(
                f"{path} holds a Python object ({name[1]}), and loading that could run code. "
                "If you trust the file, load it yourself and save only its tensors."
            ) from error
        raise DamagedCheckpointError(
            f"{path} is truncated, damaged or not a checkpoint. Copy it again, or use an earlier one of its run."
        ) from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} holds a {type(content).__name__}, not a checkpoint or a state dict.")
    if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
        raise CheckpointError(f"{path} has format version {version}. Upgrade ssl_toolbox to read it.")
    if "format_version" in content and not (isinstance(version, int) and isinstance(content.get("config"), dict)):
        # A config given as text would be taken for the name of a file to run.
        raise CheckpointError(f"{path} has a format_version, but is not one of our checkpoints. Remove that key.")
    return content


def leave_out_shared(path: Path, lender: Path, prefix: str) -> None:
    """Rewrites a checkpoint without its weights under `prefix` that `lender`, one folder up or beside, holds too."""
    content = read_checkpoint(path)
    theirs = torch.load(lender, "cpu", weights_only=True, mmap=True)["state_dict"]  # damaged weights merely differ
    own = {name: values for name, values in content["state_dict"].items() if name.startswith(prefix)}
    shared = {name: _digest(own[name]) for name in own if name in theirs and own[name].equal(theirs[name])}
    if shared and list(content["networks"]) == ["model"]:
        for state in (content["state_dict"], content["networks"]["model"]):
            for name in shared:
                state.pop(name, None)
        write_checkpoint(path, content | {_BORROWED: shared})


def _with_borrowed(content: dict[str, Any], path: Path) -> dict[str, Any]:
    wanted, home = dict(content.pop(_BORROWED)), path.resolve().parents[1]
    for lender in (home / LATEST, *sorted(home.glob(f"*/{LATEST}"))):
        if wanted and lender.is_file():
            with suppress(CheckpointError):
                for name, values in _load(lender).get("state_dict", {}).items():
                    if name in wanted and _digest(values) == wanted[name]:
                        content["state_dict"][name] = content["networks"]["model"][name] = values
                        del wanted[name]
    if wanted:
        raise CheckpointError(
            f"{path} shares its backbone with the later rounds of its run, which are not in {home}. Put it back "
            "among them, or train its recipe.py for a checkpoint that stands alone."
        )
    return content


def _digest(values: torch.Tensor) -> str:
    return hashlib.sha256(bytes_of(values)).hexdigest()[:32]


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """One of our own checkpoints."""
    content = read_weights_file(path)
    if "format_version" not in content:
        raise CheckpointError(f"{path} was not written by ssl_toolbox. To start from its weights, use --pretrained.")
    return content


@cache
def library_versions() -> Mapping[str, str]:
    """Of those that are installed, among the libraries that decide what a model's weights are called."""
    return {name: found.version for name in _LIBRARIES for found in list(metadata.distributions(name=name))[:1]}


def version_advice(checkpoint: Mapping[str, Any]) -> str:
    """Sentences to follow a failure to load its weights, each after a space; empty if no version has changed."""
    then, now = checkpoint.get("versions"), library_versions()
    if not isinstance(then, Mapping):
        if "architecture" not in checkpoint.get("model_context", {}):
            return ""
        here = ", ".join(f"{name} {now[name]}" for name in ("timm", "transformers") if name in now)
        return f" It does not record its libraries' versions. Here are {here}; if it was made with later ones, upgrade."
    changed = [name for name in _LIBRARIES if name in then and then[name] != now.get(name)]
    if not changed:
        return ""
    written, here = (", ".join(f"{name} {each.get(name, 'none')}" for name in changed) for each in (then, now))
    return f" It was written with {written}, and is read with {here}. If the config is unchanged, install the former."


def _reported_in(folder: Path) -> str:
    try:
        return BEST if json.loads((folder / METRICS).read_bytes())["checkpoint"] == BEST else LATEST
    except (OSError, ValueError, KeyError, TypeError):
        return LATEST


def _check_integrity(path: Path) -> None:
    """torch ignores the checksums that it writes, and would load flipped bits as weights."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(entry.CRC for entry in archive.infolist()) and (damaged := archive.testzip()):
                raise zipfile.BadZipFile(damaged)
