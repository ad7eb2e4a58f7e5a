"""A face bank: enrolled embeddings, their names, and the threshold for strangers. `docs/formats.md` has its file."""

import json
import logging
import math
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, TypeAdapter
from torch import Tensor

from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.files import atomic_write, require_fetched
from ssl_toolbox.faces.false_accepts import FalseAccepts, StandIns

logger = logging.getLogger(__name__)

FORMAT, FORMAT_VERSION = "ssl_toolbox face bank", 1
DEFAULT_FAR = 0.01

_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Header:
    """Everything in a bank but its embeddings.

    Attributes:
        model: the fingerprint of the model that made them.
        checkpoints: where to look for that model, in order. A relative path starts at the bank's folder.
        flip: whether each image was averaged with its mirror image.
        names, digests: each image's person, and the SHA-256 of its file.
        threshold: an image this far from everyone is a stranger's. None while it cannot be calibrated.
        far: the false accept rate that `threshold` is calibrated for. None if it was given.
        stranger_names, stranger_digests: the same for each outside face to calibrate on.
    """

    model: str
    checkpoints: list[str]
    flip: bool
    names: list[str]
    digests: list[str]
    threshold: Annotated[float, Field(ge=0, le=4)] | None = None
    far: Annotated[float, Field(gt=0, lt=1)] | None = DEFAULT_FAR
    stranger_names: list[str] = field(default_factory=list)
    stranger_digests: list[str] = field(default_factory=list)


class Match(NamedTuple):
    """The `nearest` person and their `distance`. `name` is that person too, or None for a stranger."""

    name: str | None
    distance: float
    nearest: str


@dataclass(frozen=True, eq=False)
class FaceBank:
    """A unit-length embedding for each enrolled image. Distances are squared, so they run from 0 to 4."""

    header: Header
    embeddings: Tensor
    strangers: Tensor = field(default_factory=lambda: torch.zeros(0))

    @cached_property
    def people(self) -> list[str]:
        return sorted(set(self.header.names))

    @cached_property
    def templates(self) -> Tensor:
        """The unit-length mean of each person's embeddings."""
        sums = torch.zeros(len(self.people), self.embeddings.shape[1]).index_add_(0, self._owners, self.embeddings)
        return F.normalize(sums)

    @cached_property
    def _owners(self) -> Tensor:
        number = {name: position for position, name in enumerate(self.people)}
        return torch.tensor([number[name] for name in self.header.names], dtype=torch.long)

    def match(self, embeddings: Tensor, threshold: float) -> list[Match]:
        distances, nearest = self._distances(embeddings).min(1)
        return [
            Match(self.people[person] if distance < threshold else None, distance, self.people[person])
            for distance, person in zip(distances.tolist(), nearest.tolist(), strict=True)
        ]

    def without(self, people: Collection[str]) -> "FaceBank":
        """The bank with no embedding of these people, enrolled or outside."""
        old, outside = self.header, self._outside_names(people)
        kept = [row for row, name in enumerate(old.names) if name not in people]
        others = [row for row, name in enumerate(old.stranger_names) if name not in outside]
        rows = {"names": kept, "digests": kept, "stranger_names": others, "stranger_digests": others}
        columns: dict = {key: [getattr(old, key)[row] for row in at] for key, at in rows.items()}
        return FaceBank(replace(old, **columns), self.embeddings[kept], self.strangers[others])

    def calibrated(self, promised: bool = False) -> Self:
        """The bank with the highest threshold that keeps to `far` or else, unless `promised`, with the strictest."""
        if (far := self.header.far) is None:
            return self
        if (stand_ins := self._stand_ins) is None:
            if promised:
                raise ConfigError("takes two people to calibrate. Enrol more, or give --strangers.", "--far")
            logger.warning("There is no threshold yet. Calibrating one takes two people: enrol more, or give one.")
            return replace(self, header=replace(self.header, threshold=None))
        if stand_ins.people < stand_ins.people_needed(far):
            enrolled, outside = (replace(stand_ins, are_enrolled=each).people_needed(far) for each in (True, False))
            problem = (
                f"cannot promise a false accept rate of {far:g}. The {stand_ins.people} "
                f"{'enrolled' if stand_ins.are_enrolled else 'outside'} people who set its threshold can keep "
                f"{math.ceil(1e4 / (stand_ins.trials + 1)) / 1e4:g}. The lower rate takes {enrolled} enrolled "
                f"people, or as --strangers the faces of {outside} others, photographed as the enrolled were."
            )
            if promised:
                raise ConfigError(f"the bank {problem} Nothing was enrolled.", "--far")
            logger.warning("The bank %s", problem)
        return replace(self, header=replace(self.header, threshold=stand_ins.threshold_for(far)))

    def false_accepts(self) -> FalseAccepts | None:
        """What its threshold lets in, calibrated or given. None if there is nobody to judge by."""
        if self.header.threshold is None or self._stand_ins is None:
            return None
        return self._stand_ins.accepts(self.header.threshold)

    @cached_property
    def _stand_ins(self) -> StandIns | None:
        """Of the enrolled people and the outside faces, the harder: the others may be easier than strangers will be."""
        sets = list(self._sets_of_stand_ins())
        if (far := self.header.far) is not None:
            return min(sets, key=lambda each: each.threshold_for(far), default=None)
        return max(sets, key=lambda each: (each.accepted(self.header.threshold or 0), each.trials), default=None)

    def _sets_of_stand_ins(self) -> Iterator[StandIns]:
        if len(self.people) > 1:
            yield StandIns(self._nearest(self.embeddings, self._owners), self._owners, are_enrolled=True)
        enrolled, names = self._outside_names(self.people), self.header.stranger_names
        if self.people and (rows := [row for row, name in enumerate(names) if name not in enrolled]):
            owners = torch.from_numpy(np.unique(names, return_inverse=True)[1][rows])
            yield StandIns(self._nearest(self.strangers[rows]), owners, are_enrolled=False)

    def _outside_names(self, people: Collection[str]) -> set[str]:
        """What these people may be called among the outside faces: by their name, or by that of a shared image."""
        header, own = self.header, set(people)
        digests = {digest for name, digest in zip(header.names, header.digests, strict=True) if name in own}
        outside = zip(header.stranger_names, header.stranger_digests, strict=True)
        return own | {name for name, digest in outside if digest in digests}

    def _nearest(self, embeddings: Tensor, owners: Tensor | None = None) -> Tensor:
        """Each row's distance to the nearest person other than its owner."""
        nearest = []
        for rows in torch.arange(len(embeddings)).split(max(64, _VALUES_AT_ONCE // len(self.people))):
            distances = self._distances(embeddings[rows])
            nearest.append(
                (distances if owners is None else distances.scatter_(1, owners[rows, None], math.inf)).amin(1)
            )
        return torch.cat(nearest)

    def _distances(self, embeddings: Tensor) -> Tensor:
        return (2 - 2 * embeddings @ self.templates.T).clamp_(0, 4)


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold <= 4:
        raise ConfigError(f"got {threshold}, but it should be a squared distance, above 0 and up to 4.", "--threshold")


def write_bank(path: Path, bank: FaceBank) -> None:
    header = json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, **vars(bank.header)})
    with atomic_write(path) as file:
        if path.exists():
            shutil.copymode(path, file.name)  # a bank that was made private stays so
        arrays: dict = {"embeddings": bank.embeddings.numpy(), "strangers": bank.strangers.numpy()}
        np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)


def read_bank(path: str | Path) -> FaceBank:
    """Opens a bank without its model, and without running code."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise DataError(f"there is no face bank file {path}. Check the path, or make one with `ssl-toolbox enroll`.")
    require_fetched(path)
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            described = json.loads(arrays["header"].tobytes())
            if described["format"] != FORMAT:
                raise ValueError("another format")
            if (version := described["format_version"]) > FORMAT_VERSION:
                raise DataError(f"{path} has format version {version}. Upgrade ssl_toolbox to read it.")
            header, embeddings = TypeAdapter(Header).validate_python(described), torch.from_numpy(arrays["embeddings"])
            strangers = torch.from_numpy(arrays["strangers"]) if "strangers" in arrays else torch.zeros(0)
        if not len(strangers) == len(header.stranger_names) == len(header.stranger_digests):
            raise ValueError("not one row for each outside face")
        counts = {len(header.names), len(header.digests), len(set(header.digests)), len(embeddings)}
        if len(counts) > 1 or embeddings.ndim != 2 or not embeddings.norm(dim=1).allclose(torch.ones(()), atol=1e-3):
            raise ValueError("not one unit-length float32 row for each image")
    except DataError:
        raise
    except PermissionError as error:
        raise DataError(f"cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # damage surfaces as almost any error from the zip, array and JSON readers
        raise DataError(f"{path} is truncated, damaged or not a face bank. Check the path, or use a copy.") from error
    return FaceBank(header, embeddings, strangers)
