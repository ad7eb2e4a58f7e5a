"""A project's images as the user's files give them, with their features. Each is read once, and no answer enters."""

import copy
import hashlib
import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.distributed.leading import on_every_rank
from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.features.extraction import extracted
from ssl_toolbox.data.features.reading import Reading
from ssl_toolbox.data.features.thumbnails import thumbnails_of
from ssl_toolbox.data.images.decoding import report_skipped, require_few_unreadable
from ssl_toolbox.data.images.identity import ImageFile, identify_files
from ssl_toolbox.data.images.pixel_range import choose_range, require_suitable
from ssl_toolbox.data.sources.collection import group_numbers, merge_unlabeled_images, scorable, without_leaks
from ssl_toolbox.data.sources.features import read_vectors
from ssl_toolbox.data.sources.origins import READING_KEYS, Split, read_splits
from ssl_toolbox.data.tables.paths import as_list
from ssl_toolbox.data.tables.rows import Record, names_in
from ssl_toolbox.data.tables.votes import annotator_names, numbered_votes
from ssl_toolbox.data.transforms.squash import is_elongated
from ssl_toolbox.engine.hardware.device import select_device
from ssl_toolbox.models.encoders.class_names import NameReader
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.models.encoders.joined import JoinedEncoder, stored_backbone
from ssl_toolbox.probe.duplicates import find_leaks
from ssl_toolbox.probe.votes import Votes
from ssl_toolbox.project.recipe import encoder_for

logger = logging.getLogger(__name__)


class Collection:
    """Has a row for each image: first the `count` training images, and then any validation and test set.

    Attributes:
        paths: absolute ones, or the row numbers of feature vectors.
        source_labels: the names that training folders and lists use, which need not be those of the classes.
        empty_classes: among unsorted images, a folder names a class before it has an image.
        evaluated: for "val" and "test", where there is one, its origin and its rows.
        taken_out: the images that are no training rows, each with a row of such a set that has its picture or group.
        leaks: the rows of such a set that nearly duplicate a training row, each with that one. They are not scored.
        unreadable: the reason, by row. Some only show when the features are computed.
        is_strict: whether many of those are refused.
    """

    is_strict = True

    def __init__(self, config: dict[str, Any], memo: Path, keep: bool, backbone: "Backbone | None" = None) -> None:
        """`backbone` is that of an earlier round, which spares loading it again."""
        self.section, self.model, self._earlier = config["data"], config["model"], backbone
        self.multi_label, self.has_images = self.section["multi_label"], self.section["type"] != "Features"
        self.device, splits = select_device(config["train"]["device"]), self._read_splits()
        self.taken_out, self.leaks = dict[str, int](), dict[int, int]()
        taken: list[Record] = []
        if self.has_images:
            paths = {each.path: os.path.abspath(each.path) for split in splits.values() for each in split.records}
            known = dict(zip(paths, identify_files(list(paths.values()), memo, keep), strict=True))
            splits, given = without_leaks(splits, "drop", lambda path: known[path].key), splits["train"].records
            kept = {each.path for each in splits["train"].records} if splits["train"].records is not given else None
            taken = [each for each in given if each.path not in kept] if kept else []
        self.records: list[Record] = list(splits["train"].records)
        self.count, self.evaluated = len(self.records), dict[str, tuple[str | Path, range]]()
        if not self.count:
            raise DataError(f"{splits['train'].origin} holds no images. Check the path.")
        self.source_labels = sorted(names_in(self.records, self.multi_label))
        self.annotators = annotator_names(self.records)
        if self.section["type"] == "ImageFolder":
            self.section["unsorted"] |= not self.source_labels
        self.empty_classes = splits["train"].empty if self.section.get("unsorted") else ()
        self.groups = group_numbers(self.records) if any(each.group for each in self.records) else None
        self.votes: Votes | None = None  # for the positions in `source_labels`
        if not self.multi_label and any(each.votes for each in self.records):
            self.votes = Votes(self.count, *numbered_votes(self.records, self.source_labels, self.annotators))
        for name in [name for name in ("val", "test") if name in splits]:
            start = len(self.records)
            self.records += scorable(splits[name]).records
            self.evaluated[name] = splits[name].origin, range(start, len(self.records))
        if self.has_images:
            self.files = [known[each.path] for each in self.records]
            held = range(self.count, len(self.records))
            row_of = {self.records[row].group: row for row in held} | {self.files[row].key: row for row in held}
            self.taken_out = {paths[e.path]: row_of.get(known[e.path].key) or row_of[e.group] for e in taken}
        else:
            rows = [(each.line or 0) + self.count * (row >= self.count) for row, each in enumerate(self.records)]
            self.features = self.features[rows]
            keys = (hashlib.blake2b(row.tobytes(), digest_size=16).hexdigest() for row in self.features.numpy())
            self.files = [ImageFile(str(each.path), key) for each, key in zip(self.records, keys, strict=True)]
        self.paths = [file.path for file in self.files]
        self.unreadable = {row: file.problem for row, file in enumerate(self.files) if file.problem}

    @cached_property
    def pixel_range(self) -> tuple[float, float] | None:
        others = {name: self._deep(rows) for name, (_, rows) in self.evaluated.items()}
        wanted = self.section.get("pixel_range")
        return choose_range(self._deep(range(self.count)), others, wanted) if wanted else None

    def require_suitable_range(self, new_rows: Iterable[int]) -> None:
        """The range is kept from the first round, so later images may not fit it."""
        for kind, rows in {"new": new_rows, **{name: rows for name, (_, rows) in self.evaluated.items()}}.items():
            if self.pixel_range:
                require_suitable(self.pixel_range, self._deep(rows), kind)

    def _deep(self, rows: Iterable[int]) -> list[str]:
        files = (self.files[row] for row in rows)
        return [file.path for file in files if file.header and (file.header.deep_grey or file.header.deep_colour)]

    @cached_property
    def is_disputed(self) -> np.ndarray:
        """Marks the images whose annotators disagree."""
        return np.array([len({vote.label for vote in each.votes}) > 1 for each in self.records])

    @property
    def is_oblong(self) -> bool:
        """Whether more than a tenth of the images are far from square."""
        return 10 * sum(is_elongated(file.header[:2], 1.1) for file in self.files if file.header) > len(self.files)

    @cached_property
    def encoder(self) -> Encoder:
        name, size, earlier = self.model["backbone"], self.model["image_size"], self._earlier
        if earlier and (earlier.name, earlier.encoder.image_size) == (name, size):
            return earlier.encoder.to(self.device)
        encoder = encoder_for(name, size, self.count, self.device, self.is_oblong)
        logger.info(
            "Backbone: %s, pretrained, at %d px on %s.",
            " and ".join(self.backbone_names),
            encoder.image_size,
            self.device.type.upper(),
        )
        return encoder

    @property
    def backbone_names(self) -> list[str]:
        return list(map(str, as_list(self.model["backbone"])))

    def with_backbone(self, checkpoint: Path) -> "Collection":
        """The same images, whose features those of a tuned backbone join."""
        other, tuned = copy.copy(self), stored_backbone(str(checkpoint)).to(self.device)
        other.model = self.model | {"backbone": [*self.backbone_names, str(checkpoint)]}
        other.encoder = JoinedEncoder([*self.encoder.backbones(), tuned])
        del other.features
        return other

    @property
    def backbone(self) -> "Backbone":
        return Backbone(self.encoder, self.model["backbone"])

    @cached_property
    def name_reader(self) -> NameReader | None:
        return NameReader.of(self.backbone_names[0], self.encoder.backbones()[0]) if self.has_images else None

    @cached_property
    def features(self) -> Tensor:
        """Those of an unreadable image are zeros."""
        for part in self._unreadable_by_split() * self.is_strict:  # as far as headers show it, before the long work
            require_few_unreadable(*part)
        rows = [row for row in range(len(self.files)) if row not in self.unreadable]
        reading = Reading(self.encoder.image_size, self.section["squash_beyond"], self.pixel_range)
        may_reduce = self.section["feature_precision"] == "auto"
        found = on_every_rank(extracted, [self.files[row] for row in rows], self.backbone, reading, may_reduce)
        self.unreadable |= {rows[position]: reason for position, reason in found.unreadable.items()}
        if not self.unreadable:
            return found.values
        for part in self._unreadable_by_split() * self.is_strict:
            report_skipped(*part)
        labeled = [row for row in range(self.count) if self.records[row].label is not None]
        if self.is_strict:
            require_few_unreadable(self._unreadable_among(labeled), len(labeled), "the labelled data")
        readable = (each for row, each in enumerate(self.records[: self.count]) if row not in self.unreadable)
        if empty := sorted(set(self.source_labels) - names_in(readable, self.multi_label)):
            raise DataError(f"no image of the class {first_few(empty)} is readable. Replace its files, or remove them.")
        features = found.values.new_zeros(len(self.files), found.values.shape[1])
        return features.index_copy_(0, torch.tensor(rows)[found.positions], found.values)

    @property
    def widths(self) -> list[int]:
        """The columns of each layer's features."""
        return self.encoder.widths if self.has_images else [self.features.shape[1]]

    def features_at(self, rows: np.ndarray) -> Tensor:
        """Of rows in rising order. They are copied only if some are left out."""
        return self.features[: len(rows)] if rows[-1] == len(rows) - 1 else self.features[rows]

    def thumbnails_at(self, rows: np.ndarray) -> Callable[[], Tensor] | None:
        """They are read only when asked for, as a kept feature index needs none."""
        read = lambda: on_every_rank(thumbnails_of, [self.files[row] for row in rows], self.pixel_range)  # noqa: E731
        return read if self.has_images else None

    def find_leaks(self, dropped: Iterable[int]) -> None:
        """A `dropped` training image leaks nothing. It needs the features, and so shows which images are unreadable."""
        deepest, pairs = self.features[:, -self.widths[-1] :], {}
        readable = np.setdiff1d(np.arange(len(deepest)), [*self.unreadable, *dropped])
        if 0 < (training := int((readable < self.count).sum())) < len(readable):
            thumbnails = self.thumbnails_at(readable)
            pairs = find_leaks(deepest[readable], training, thumbnails() if thumbnails else None)
        self.leaks = {int(readable[leaked]): int(readable[original]) for leaked, original in pairs.items()}

    def _unreadable_by_split(self) -> list[tuple[dict[int, str], int, str | Path]]:
        splits = [("the data", range(self.count)), *self.evaluated.values()]
        return [(self._unreadable_among(rows), len(rows), origin) for origin, rows in splits]

    def _unreadable_among(self, rows: Iterable[int]) -> dict[int, str]:
        return {row: self.unreadable[row] for row in rows if row in self.unreadable}

    def _read_splits(self) -> dict[str, Split]:
        section = self.section
        if self.has_images:
            options = {key: section[key] for key in READING_KEYS if key in section}
            options |= {"root": section["root"]} if "train" in section else {}
            others = {name: section.get(name) for name in ("unlabeled", "val", "test")}
            return merge_unlabeled_images(read_splits(section.get("train") or section["root"], others, **options))
        self.features, records = read_vectors(section["train"], self.multi_label, exact=section["exact_labels"])
        splits = {"train": Split(section["train"], records)}
        if test := section["test"]:
            known = sorted(names_in(records, self.multi_label))
            vectors, records = read_vectors(test, self.multi_label, known, self.features.shape[1])
            self.features, splits["test"] = torch.cat([self.features, vectors]), Split(test, records)
        return splits


@dataclass
class Backbone:
    """Gives the encoder. It travels as its name, from which another rank loads its own."""

    encoder: Encoder
    name: str | list[str]

    def __call__(self) -> Encoder:
        return self.encoder

    def __reduce__(self) -> tuple[Any, ...]:
        kind = next(self.encoder.parameters()).device.type
        return partial, (_on_own_device, self.name, self.encoder.image_size, kind)


def _on_own_device(name: str | list[str], image_size: int, kind: str) -> Encoder:
    return encoder_for(name, image_size, 0, select_device(kind))
