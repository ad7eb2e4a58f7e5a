"""The file that holds a teacher's outputs. `docs/formats.md` describes it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import Spec
from ssl_toolbox.core.errors import CheckpointError, ConfigError
from ssl_toolbox.core.files import require_fetched
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import HEADS
from ssl_toolbox.core.seeds import seeded

FORMAT_VERSION = 1
REWRITE = "Write it again with `ssl-toolbox cache-teacher`."
_HEADER = "ssl_toolbox_teacher_cache"


class Heads(nn.Module):
    """A teacher's head without its trunk, or the mean of an ensemble's heads over their shares of the features."""

    def __init__(self, spec: Spec, count: int, in_features: int, num_classes: int) -> None:
        super().__init__()
        self.arguments: dict[str, Any] = dict(spec=spec, count=count, in_features=in_features, num_classes=num_classes)
        with seeded(0):  # initial weights are about to be replaced, and must not use up the caller's random numbers
            self.members = nn.ModuleList(
                HEADS.build(spec, "head", in_features=in_features, num_classes=num_classes) for _ in range(count)
            )
        self.eval().requires_grad_(False)

    def forward(self, features: Tensor, labels: Tensor | None = None) -> Tensor:
        with full_precision(features):
            shares = zip(self.members, features.chunk(len(self.members), dim=1), strict=True)
            return torch.stack([head(share, labels) for head, share in shares]).mean(0)


@dataclass(frozen=True)
class Cache:
    """A teacher's outputs for a data set.

    Attributes:
        outputs: in float16, a row per key: embeddings if there are `heads`, and otherwise logits.
        keys: see `content_keys`.
        num_items: how many of the rows are the source's training items.
        teacher: the teacher's fingerprint.
        margin: whether `heads` have one.
    """

    outputs: Tensor
    keys: Tensor
    heads: Heads | None
    num_items: int
    classes: list[str]
    teacher: str
    margin: bool

    def write(self, file: BinaryIO) -> None:
        header = {name: getattr(self, name) for name in ("num_items", "classes", "teacher", "margin")}
        header |= {"format_version": FORMAT_VERSION, "heads": self.heads and self.heads.arguments}
        tensors = {"outputs": self.outputs, "keys": self.keys, **(self.heads.state_dict() if self.heads else {})}
        arrays: dict[str, Any] = {_HEADER: np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)}
        np.savez(file, **arrays, **{name: values.cpu().numpy() for name, values in tensors.items()})


def read_cache(path: Path) -> Cache:
    """Reads without running code. The archive's checksums reveal damage."""
    if not path.is_file():
        raise CheckpointError(f"there is no teacher cache {path}. Write it with `ssl-toolbox cache-teacher`.")
    require_fetched(path, CheckpointError)
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(archive[_HEADER].tobytes())
            if (version := header.pop("format_version")) > FORMAT_VERSION:
                raise CheckpointError(f"{path} has format version {version}. Upgrade ssl_toolbox to read it.")
            tensors = {name: torch.from_numpy(archive[name]) for name in archive.files if name != _HEADER}
        outputs, keys, arguments = tensors.pop("outputs"), tensors.pop("keys"), header.pop("heads")
        heads = Heads(**arguments) if arguments else None
        if heads is not None:
            heads.load_state_dict(tensors)
        width = arguments["count"] * arguments["in_features"] if arguments else len(header["classes"])
        if outputs.shape != (len(keys), width) or len(keys) < header["num_items"]:
            raise ValueError("its arrays do not fit its header")
        return Cache(outputs, keys, heads, **header)
    except CheckpointError:
        raise
    except ConfigError as error:
        raise ConfigError(f"cannot build the teacher's head in {path}: {error}") from error
    except PermissionError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # damage surfaces as almost any error from the zip and array readers
        raise CheckpointError(f"{path} is truncated, damaged or not a teacher cache. {REWRITE}") from error


def looks_like_cache(path: Path) -> bool:
    """Whether the file begins as a cache does, even if the rest is damaged."""
    with path.open("rb") as file:
        return _HEADER.encode() in file.read(128)
