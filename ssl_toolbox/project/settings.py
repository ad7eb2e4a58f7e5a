"""A project's settings. They are kept as JSON, so that opening a folder runs no code."""

import json
import logging
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ssl_toolbox.core.config.overrides import clauses_of
from ssl_toolbox.core.config.relocation import WRITTEN_IN, relocated
from ssl_toolbox.core.errors import ConfigError, DataError, RunFolderError, UserError
from ssl_toolbox.data.in_memory.saving import save_data
from ssl_toolbox.data.tables.columns import ListOptions
from ssl_toolbox.data.tables.paths import as_list
from ssl_toolbox.migrations.fit_folders import old_settings
from ssl_toolbox.project.folder import SETTINGS, is_fit_folder
from ssl_toolbox.project.recipe import at_size

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_TABLE_KEYS = ("label_column", "group_column", "split_column", "sheet", "encoding")


@dataclass(frozen=True)
class ProjectSettings:
    """`fit`'s arguments, with absolute paths. `origin` is what the user called the data."""

    origin: str = ""
    data: str = ""
    added: list[str] = field(default_factory=list)
    unlabeled: str | None = None
    added_unlabeled: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    test: str | None = None
    root: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    exact_labels: bool = False
    nested: bool = False
    multi_label: bool = False
    classes: list[str] = field(default_factory=list)  # those named on purpose, whose folders are nothing else
    unsorted: bool = False
    pixel_range: list[float] | None = None
    backbone: str | list[str] | None = None
    image_size: int | None = None
    finetune: int | str = 0
    minutes: float | None = None
    negative: str = ""
    recall: float = 0.95
    seed: int = 0
    overrides: str = ""

    @classmethod
    def read(cls, out: Path) -> Self:
        """With its paths moved along if the folder has moved. A new project has the defaults."""
        try:
            stored = relocated(json.loads((out / SETTINGS).read_bytes()), out) if (out / SETTINGS).exists() else {}
            if (version := stored.pop("format_version", 0)) > FORMAT_VERSION:
                raise RunFolderError(f"{out / SETTINGS} has format version {version}. Upgrade ssl_toolbox to read it.")
            is_old = version < FORMAT_VERSION and is_fit_folder(out)
            return cls(**(old_settings(out, stored) if is_old else stored))._without_code()
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            remedy = "Restore it, or delete it and run fit."
            raise RunFolderError(f"cannot read {out / SETTINGS}: {error}. {remedy}") from error

    def as_json(self, out: Path) -> bytes:
        content = {"format_version": FORMAT_VERSION, WRITTEN_IN: os.path.realpath(out), **asdict(self._without_code())}
        return json.dumps(content, indent=2).encode() + b"\n"

    def changed(self, out: Path, add: Any = None, add_unlabeled: Any = None, remove: Any = None, **given: Any) -> Self:
        """With those of `fit`'s arguments that are not None. Data in memory is saved under `out`."""
        given = {name: value for name, value in given.items() if value is not None}
        given["classes"] = list(dict.fromkeys([*self.classes, *given.get("classes", ())]))
        if "negative" in given:
            given["negative"] = str(given["negative"])
        if "root" in given:
            given["root"] = _existing(given["root"])
        if "backbone" in given:
            names = list(dict.fromkeys(map(backbone_name, as_list(given["backbone"]))))
            given["backbone"] = names if len(names) > 1 else next(iter(names), None)
            if self.image_size and "image_size" not in given and given["backbone"] not in (self.backbone, None):
                given["image_size"] = self.image_size if at_size(given["backbone"], self.image_size, False) else None
        if given.get("overrides"):  # each clause is a setting of its own
            clauses = clauses_of(f"{self.overrides}|{given['overrides']}")
            given["overrides"] = "|".join(reversed(dict.fromkeys(reversed(clauses))))
        new = replace(self, **given)
        if not 0 < new.recall < 1:
            raise ConfigError(f"got {new.recall:g}, but it should be between 0 and 1, such as 0.98.", "--recall")
        if "recall" in given and not new.negative:
            raise ConfigError("needs --negative, the class that raises no alarm.", "--recall")
        if new.negative and new.multi_label:
            raise ConfigError("needs one label an image, but this data has several.", "--negative")

        def saved(name: str, value: Any) -> str:
            if isinstance(value, str | Path):
                return _existing(value)
            options = ListOptions(new.root, new.label_column, new.group_column, new.split_column)
            options = replace(options, multi_label=new.multi_label, is_training=name == "train")
            return str(save_data(name, value, out / "inputs", options))

        splits = {"data": "train", "test": "test", "unlabeled": "unlabeled"}
        paths: dict[str, Any] = {name: saved(split, given[name]) for name, split in splits.items() if name in given}
        if paths.get("data", self.data) != self.data:
            origin = str(given["data"]) if isinstance(given["data"], str | Path) else "data given from Python"
            is_same = origin == self.origin or os.path.basename(paths["data"]) == os.path.basename(self.data)
            paths |= {"origin": origin, "pixel_range": self.pixel_range if is_same else None}
            paths["removed"] = [
                paths["data"] + each.removeprefix(self.data) if each.startswith(self.data + os.sep) else each
                for each in self.removed
            ]
            paths |= {"root": given.get("root")} if os.path.isdir(paths["data"]) else {}
        new = replace(new, **paths)
        for path in several(remove):
            new = new._without(os.path.abspath(os.path.expanduser(path)))
        for name, split, batches in (("added", "train", add), ("added_unlabeled", "unlabeled", add_unlabeled)):
            for path in (saved(split, batch) for batch in several(batches)):
                new = new._with(name, path)
        for name, value in asdict(new).items() if self.data else ():
            if name not in ("origin", "pixel_range", "unsorted", "classes") and value != (
                before := getattr(self, name)
            ):
                logger.info("The setting '%s' changes from %r to %r.", name, before, value)
        return new

    def data_section(self) -> dict[str, Any]:
        """That of a config which reads the same files."""
        if not self.data:
            raise UserError("there is no project in this folder yet. Give the images to fit as well.")
        section: dict[str, Any] = {
            "test": self.test,
            "multi_label": self.multi_label,
            "exact_labels": self.exact_labels,
        }
        unlabeled = [*filter(None, [self.unlabeled]), *self.added_unlabeled]
        for path in self.sources:
            if not os.path.exists(path):
                remedy = "Give fit its new place" + ("." if path == self.data else f", with --remove {path}.")
                raise DataError(f"the project reads {path}, which is no longer there. {remedy}")
            if path.lower().endswith(".npz") != self.has_vectors or (self.has_vectors and (unlabeled or self.added)):
                raise UserError("give feature vectors for both data and test, and mark unlabelled rows by their label.")
        if self.has_vectors:
            return {"type": "Features", "train": self.data, **section}
        section |= {"unlabeled": unlabeled, "more": self.added, "exclude": self.removed, "classes": self.classes}
        section |= {name: getattr(self, name) for name in _TABLE_KEYS} | {"drop_leaks": True}
        section |= {"merge_unlabeled": True, "cache_features": True, "feature_precision": "auto"}
        section |= {"squash_beyond": 1, "pixel_range": self.pixel_range or "auto"}
        if not os.path.isdir(self.data):
            return {"type": "ImageList", "train": self.data, "root": self.root, "class_numbers": False, **section}
        if self.root:
            raise UserError("a root is for the paths in a list, and this data is no list. Remove it.")
        return {"type": "ImageFolder", "root": self.data, "unsorted": self.unsorted, "nested": self.nested, **section}

    @property
    def sources(self) -> list[str]:
        return list(filter(None, [self.data, self.test, self.unlabeled, *self.added, *self.added_unlabeled]))

    @property
    def has_vectors(self) -> bool:
        return self.data.lower().endswith(".npz")

    def _with(self, name: str, path: str) -> Self:
        if path in self.removed:
            return replace(self, removed=[each for each in self.removed if each != path])
        batches: dict[str, Any] = {name: list(dict.fromkeys([*getattr(self, name), path]))}
        return replace(self, **batches)

    def _without(self, path: str) -> Self:
        if path == self.data:
            raise UserError(f"{path} is the project's main data. To replace it, give fit other data instead.")
        rest: dict[str, Any] = {name: None for name in ("test", "unlabeled") if getattr(self, name) == path}
        rest |= {name: [each for each in getattr(self, name) if each != path] for name in ("added", "added_unlabeled")}
        if (new := replace(self, **rest)) != self or path in self.removed:
            return new
        if all(os.path.isdir(each) and not Path(path).is_relative_to(each) for each in self.sources):
            raise UserError(f"{path} is no part of this project, so there is nothing to remove.")
        return replace(self, removed=[*self.removed, _existing(path)])  # a part of the data

    def _without_code(self) -> Self:
        clauses = (each for each in clauses_of(self.overrides) if not each.startswith("custom_imports"))
        return replace(self, overrides="|".join(clauses))


def backbone_name(given: str | Path) -> str:
    """A folder or a checkpoint goes by its absolute path."""
    return _existing(given) if Path(given).expanduser().is_dir() or str(given).endswith(".pth.tar") else str(given)


def several(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _existing(given: str | Path) -> str:
    if not os.path.exists(path := os.path.abspath(os.path.expanduser(given))):
        raise DataError(f"there is no folder or file {given}. Check the path.")
    return path
