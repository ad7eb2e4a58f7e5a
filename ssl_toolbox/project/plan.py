"""What stays the same from round to round. A folder keeps it as JSON, so that opening one runs no code."""

import json
import logging
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.config.relocation import WRITTEN_IN, relocated
from ssl_toolbox.core.errors import DataError, RunFolderError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.folders import holds_sorted_images
from ssl_toolbox.data.tables.rows import label_key
from ssl_toolbox.project.folder import PLAN, is_fit_folder

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Plan:
    """`fit`'s arguments, with the data as a config's section.

    Attributes:
        classes: those that were named on purpose, whether or not they have a label.
        renamed: the new name of each class that has one. Classes that share one are merged.
    """

    origin: str
    section: dict[str, Any]
    backbone: str | None = None
    image_size: int | None = None
    finetune: int | str = 0
    seed: int = 0
    overrides: str = ""
    classes: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, out: Path) -> Self:
        """That of a `fit` folder, with its paths moved along if the folder has moved."""
        if not is_fit_folder(out):
            raise RunFolderError(f"{out} is not a folder that `ssl-toolbox fit` wrote. Run fit first.")
        if not (out / PLAN).exists():
            return cls._of_checkpoint(out)
        try:
            stored = relocated(json.loads((out / PLAN).read_bytes()), out)
            if (version := stored.pop("format_version")) > FORMAT_VERSION:
                raise RunFolderError(f"{out / PLAN} has format version {version}. Upgrade ssl_toolbox to read it.")
            return cls(**stored)
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise RunFolderError(f"cannot read {out / PLAN}: {error}. Restore it, or delete it and run fit.") from error

    @classmethod
    def _of_checkpoint(cls, out: Path) -> Self:
        """For a folder from before there were plans."""
        config = read_checkpoint(out)["config"]
        section = {key: value for key, value in config["data"].items() if "pipeline" not in key}
        for key in ("corrections", "cache_features", "batch_size", "mu", "eval_batch_size", "num_workers"):
            section.pop(key, None)
        model, origin = config["model"], _source_of(section)
        return cls(
            origin, section, model.get("backbone"), model.get("image_size"), model.get("finetune", 0), config["seed"]
        )

    def write(self, folder: Path, out: Path) -> None:
        """Into `folder`, which is or will become `out`."""
        content = {"format_version": FORMAT_VERSION, WRITTEN_IN: os.path.realpath(out), **asdict(self)}
        with atomic_write(folder / PLAN) as file:
            file.write(json.dumps(content, indent=2).encode() + b"\n")

    def continuing(self, out: Path, classes: Sequence[str]) -> Self:
        """With these classes, and with what the rounds in `out` settled about theirs."""
        plan, section = self, self.section
        earlier = self.read(out) if (out / PLAN).exists() and is_fit_folder(out) else self
        if earlier.origin == self.origin or Path(_source_of(earlier.section)).name == Path(_source_of(section)).name:
            plan = plan.with_classes_of(earlier)
            if section.get("pixel_range") and (kept := earlier.section.get("pixel_range")):
                plan = replace(plan, section=(section := section | {"pixel_range": kept}))
        elif earlier.renamed:
            logger.warning("The classes that were renamed or merged in %s were of other data, and are not now.", out)
        if section["type"] == "ImageFolder" and (
            classes or earlier.section.get("unsorted") or not holds_sorted_images(section["root"])
        ):
            plan = replace(plan, section=section | {"unsorted": True})
        for name in [classes] if isinstance(classes, str) else classes:
            plan = plan.with_class(str(name))
        return plan

    def with_classes_of(self, other: Self) -> Self:
        """Another run's answers use its names for the classes."""
        plan = replace(self, classes=list(dict.fromkeys([*self.classes, *other.classes])))
        for old, new in other.renamed.items():
            if old not in plan.renamed:
                plan = plan.with_class_renamed(old, plan.renamed.get(new, new))
        return plan

    def data_section(self) -> dict[str, Any]:
        classes = list(dict.fromkeys([*self.classes, *self.renamed, *self.renamed.values()]))
        return self.section | {"classes": classes} | ({"rename_classes": self.renamed} if self.renamed else {})

    def with_class(self, name: str) -> Self:
        name = self._usable(name)
        known = any(label_key(name) == label_key(each) for each in self.classes)
        return self if known else replace(self, classes=[*self.classes, name])

    def with_class_renamed(self, old: str, new: str) -> Self:
        """If there is a class called `new`, the two are merged."""
        new = new if self.renamed.get(new) == old else self._usable(new, renaming=old)
        renamed = {name: new if now == old else now for name, now in (self.renamed | {old: new}).items()}
        return replace(self, renamed={name: now for name, now in renamed.items() if name != now})

    def _usable(self, name: str, renaming: str | None = None) -> str:
        name = " ".join(unicodedata.normalize("NFC", name).split())
        if not name or label_key(name) == DROP:
            raise DataError(f"a class cannot be called '{name}'. Choose another name.")
        for former, now in self.renamed.items():
            if label_key(former) == label_key(name) and label_key(now) != label_key(name) and now != renaming:
                raise DataError(
                    f"'{former}' is the former name of '{now}', which your files still use. Choose another."
                )
        return name


def _source_of(section: dict[str, Any]) -> str:
    return os.path.normpath(section["root"] if section["type"] == "ImageFolder" else section["train"])
