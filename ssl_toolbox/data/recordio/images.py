"""Which records of a file are images, and of which class."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.images.decoding import load_image
from ssl_toolbox.data.recordio.layout import HEADER, LabelType, little_endian
from ssl_toolbox.data.recordio.reader import RecordFile

_LABEL_TYPES: tuple[LabelType, ...] = ("float32", "float64")
_EXACT_IN_FLOAT32 = 2**24
_SPOT_CHECKS = 2000


class RecordImages:
    """`Items` that decode a record each time they are asked.

    Args:
        label_type: that of label arrays. By default the size of record 0 tells, and without one it is float32.
        scan: read every image's label even where identity records give it.

    Attributes:
        keys: the keys of the images, in ascending order.
        labels: their classes, as the file numbers them.
    """

    def __init__(
        self, path: str | Path, grayscale: bool = False, label_type: LabelType | None = None, scan: bool = False
    ) -> None:
        self.file, self.grayscale = RecordFile(path), grayscale
        found = self._type_of_record_zero()
        if found and label_type not in (None, found):
            raise DataError(
                f"{self.file.path}, record 0: its labels are {found}, not {label_type}. Remove label_dtype."
            )
        self.label_type: LabelType = found or label_type or "float32"
        self.keys = np.arange(1, self._end_of_images()) if found else self.file.keys
        self.file.rows(self.keys)
        from_identities = self._labels_from_identities() if found and not scan else None
        self.labels = self._own_labels(self.keys) if from_identities is None else from_identities
        self.names = RecordNames(self.file.path, self.keys)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, position: int) -> Image.Image:
        return load_image(self.names[position], self.grayscale, content=self.content(position))

    def content(self, position: int) -> bytes:
        """The encoded image."""
        payload = self.file.payload(self.keys[position], self.label_type)
        if payload.labels[0] != self.labels[position]:
            raise DataError(
                f"{self.file.path}, record {self.keys[position]}: its label is {payload.labels[0]:.10g}, but it is "
                f"listed under identity {self.labels[position]}. To go by the images' labels, set scan_labels=True."
            )
        return payload.body

    def _type_of_record_zero(self) -> LabelType | None:
        """None unless record 0 is the bodiless one that says where the images end."""
        content = self.file.read(0) if 0 in self.file else b""
        count = HEADER.unpack_from(content)[0] if len(content) > HEADER.size else 0
        sizes = {HEADER.size + count * little_endian(each).itemsize: each for each in _LABEL_TYPES}
        return sizes.get(len(content)) if count else None

    def _end_of_images(self) -> int:
        stated = self.file.payload(0, self.label_type).labels[0]
        slack = int(np.spacing(np.array(stated, self.label_type)) / 2) if 1 < stated < 2**40 else 0
        if not 1 < stated <= len(self.file.keys) + slack or stated % 1:
            problem = f"it says that the images end before key {stated:.12g}, in {len(self.file.keys):,} records"
            raise self.file.damaged(0, problem)
        # Above 2²⁴ a float32 is rounded, so the first key around it that is no image settles the matter.
        for key in range(int(stated) - slack, int(stated) + slack + 1):
            if key not in self.file or not self.file.payload(key, self.label_type).body:
                return key
        raise self.file.damaged(0, f"it says that the images end before key {stated:.12g}, but that is an image too")

    def _labels_from_identities(self) -> np.ndarray | None:
        """Spares a pass over the whole file. None if identity records are absent or disagree with the images."""
        identities = self.file.keys[self.file.keys > self.keys[-1]]
        spans, has_body = self.file.labels(identities, 2, self.label_type)
        if has_body.any():
            raise self.file.damaged(identities[has_body][0], "it has a body, but record 0 says the images end earlier")
        firsts, ends = spans.T
        if not len(spans) or not np.array_equal(firsts, np.append(1, ends[:-1])):
            return None
        labels = ends.searchsorted(self.keys, side="right")
        if self.label_type == "float32":
            labels[_EXACT_IN_FLOAT32 - 1 :] = self._own_labels(self.keys[_EXACT_IN_FLOAT32 - 1 :])
        spots = np.unique(np.linspace(0, len(self) - 1, _SPOT_CHECKS).round().astype(int))
        return labels if np.array_equal(labels[spots], self._own_labels(self.keys[spots])) else None

    def _own_labels(self, keys: np.ndarray) -> np.ndarray:
        found, has_body = self.file.labels(keys, 1, self.label_type)
        if not has_body.all():
            raise self.file.damaged(keys[~has_body][0], "it holds no image")
        labels = found[:, 0]
        if len(odd := np.flatnonzero(~((labels >= NO_LABEL) & (labels < 2**53) & (labels == labels.round())))):
            raise DataError(
                f"{self.file.path}, record {keys[odd[0]]}: its label, {labels[odd[0]]:g}, is not a class number. "
                "Use a file that was packed for classification, and check label_dtype."
            )
        return labels.astype(np.int64)


@dataclass(frozen=True, slots=True)
class RecordImage:
    """Stands for one image, without holding it."""

    images: RecordImages
    row: int

    def __bytes__(self) -> bytes:
        return self.images.content(self.row)


class RecordNames(Sequence[str]):
    """`PATH.rec#KEY` for each image, made when asked."""

    def __init__(self, path: Path, keys: np.ndarray) -> None:
        self.path, self.keys = path, keys

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, row: Any) -> Any:
        return RecordNames(self.path, self.keys[row]) if isinstance(row, slice) else f"{self.path}#{self.keys[row]}"

    def rows_of(self, name: str) -> list[int]:
        """The row, if any, that a name, with the file's real path, or a bare key stands for."""
        match = re.fullmatch(r"(?:(.*)#)?([0-9]{1,18})", name)
        if match is None or match[1] not in (None, self._real_path):
            return []
        row = int(self.keys.searchsorted(key := int(match[2])))
        return [row] if key in self.keys[row : row + 1] else []

    @cached_property
    def _real_path(self) -> str:
        return str(self.path.parent.resolve() / self.path.name)
