"""Records by key, from a memory-mapped `.rec` file and its `.idx`."""

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.files import require_fetched
from ssl_toolbox.data.recordio.layout import (
    FIRST,
    HEADER,
    LAST,
    LENGTH_BITS,
    MAGIC,
    MIDDLE,
    MOST_RECORD_BYTES,
    PART,
    WHOLE,
    LabelType,
    Payload,
    little_endian,
)
from ssl_toolbox.data.tables.integers import line_of, read_integers

_RECORDS_AT_ONCE = 1024


class RecordFile:
    """Reads have no file position, so threads and forked processes may share one. A pickled one maps the file anew.

    Attributes:
        keys: the keys in ascending order.
        offsets: where each of them starts.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.abspath(Path(path).expanduser()))
        self.index_path = self.path.with_suffix(".idx")
        self._version: tuple[int, int] | None = None
        self._map: mmap.mmap | None = None
        require_fetched(self.path)
        if self._bytes[: len(MAGIC)] != MAGIC:
            raise DataError(
                f"{self.path} is not a RecordIO file: its first record lacks the magic word. Check the path."
            )
        self.keys, self.offsets = self._read_index()
        self._check_ends()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_map": None}

    def __contains__(self, key: int) -> bool:
        return key in self.keys[self.keys.searchsorted(key) :][:1]

    def read(self, key: int) -> bytes:
        """The record's content, with its parts joined."""
        return self._read(key)[0]

    def payload(self, key: int, label_type: LabelType = "float32") -> Payload:
        try:
            return Payload.decode(self.read(key), label_type)
        except ValueError as error:
            raise self.damaged(key, str(error)) from None

    def labels(self, keys: np.ndarray, count: int, label_type: LabelType) -> tuple[np.ndarray, np.ndarray]:
        """The first `count` labels of many records, with NaN for those they lack, and whether each has a body."""
        rows = self.rows(keys)
        labels, has_body = np.empty((len(keys), count)), np.empty(len(keys), dtype=bool)
        in_file_order = np.argsort(self.offsets[rows], kind="stable")
        for start in range(0, len(keys), _RECORDS_AT_ONCE):
            chunk = in_file_order[start : start + _RECORDS_AT_ONCE]
            labels[chunk], has_body[chunk] = self._labels(rows[chunk], count, label_type)
        return labels, has_body

    def rows(self, keys: np.ndarray) -> np.ndarray:
        rows = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        if len(missing := keys[self.keys[rows] != keys]):
            raise DataError(f"{self.index_path} lacks record {missing[0]} of {self.path.name}. Fetch both files again.")
        return rows

    def damaged(self, key: int, problem: str) -> DataError:
        return DataError(
            f"{self.path}, record {key}: {problem}. "
            f"The file is damaged, or {self.index_path.name} belongs to another. Fetch or pack both again."
        )

    @property
    def _bytes(self) -> mmap.mmap:
        if self._map is None:
            self._map = self._new_map()
        return self._map

    def _new_map(self) -> mmap.mmap:
        try:
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
                if not status.st_size:
                    raise DataError(f"{self.path} is empty. Fetch or pack it again.")
                if self._version not in (None, version := (status.st_size, status.st_mtime_ns)):
                    raise DataError(f"{self.path} has changed since it was opened. Start again.")
                self._version = version
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise DataError(f"cannot read {self.path}: {error.strerror}. Check the path.") from error

    def _read_index(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.index_path.exists():
            raise DataError(f"{self.path} has no {self.index_path.name} beside it. Put its index there.")
        keys, offsets = read_integers(self.index_path, 2, "a record's key and its byte offset").T

        def refuse(rows: np.ndarray, problem: str) -> None:
            if len(rows):
                place = f"{self.index_path}, line {line_of(self.index_path, rows[0])}"
                raise DataError(f"{place}: record {keys[rows[0]]} {problem}. Use the index made with {self.path.name}.")

        refuse(np.flatnonzero((offsets < 0) | (offsets % 4 != 0)), "has an offset at which none can start")
        for values, problem in ((offsets, "has the offset of another"), (keys, "is listed twice")):
            order = np.argsort(values, kind="stable")
            refuse(order[1:][np.diff(values[order]) == 0], problem)
        return keys[order], offsets[order]

    def _check_ends(self) -> None:
        """Finds files that are cut short or do not belong together, without reading all of them."""
        size = len(self._bytes)
        if len(beyond := np.flatnonzero(self.offsets >= size)):
            row = beyond[self.offsets[beyond].argmin()]
            problem = f"it should start at byte {self.offsets[row]:,}, but the file is cut short at {size:,}"
            raise self.damaged(self.keys[row], problem)
        last = self.keys[self.offsets.argmax()]
        if (end := self._read(last)[1]) < size:
            raise DataError(
                f"{self.index_path} ends with record {last}, but {self.path.name} goes on for {size - end:,} bytes. "
                "The index is cut short or belongs to another file. Fetch or pack both again."
            )

    def _read(self, key: int) -> tuple[bytes, int]:
        """The content, and the offset of whatever follows."""
        data, offset = self._bytes, int(self.offsets[self.rows(np.array([key]))[0]])
        content, expected = bytearray(), (WHOLE, FIRST)
        while True:
            if (start := offset + PART.size) > len(data):
                raise self.damaged(key, f"the file is cut short inside it, at byte {len(data):,}")
            magic, word = PART.unpack_from(data, offset)
            kind, length = divmod(word, 1 << LENGTH_BITS)
            if magic != MAGIC or kind not in expected:
                raise self.damaged(key, f"it should {'go on' if content else 'start'} at byte {offset:,}, but does not")
            if len(content) + length > MOST_RECORD_BYTES:
                raise self.damaged(key, f"it is larger than the limit of {MOST_RECORD_BYTES:,} bytes")
            if (offset := start + length + -length % 4) > len(data):
                raise self.damaged(key, f"the file is cut short inside it, at byte {len(data):,}")
            content += data[start : start + length]
            if kind in (WHOLE, LAST):
                return bytes(content), offset
            content += MAGIC
            expected = (MIDDLE, LAST)

    def _labels(self, rows: np.ndarray, count: int, label_type: LabelType) -> tuple[np.ndarray, np.ndarray]:
        dtype = little_endian(label_type)
        fields = [("magic", "S4"), ("word", "<u4"), ("count", "<u4"), ("label", "<f4"), ("ids", "V16")]
        start = np.dtype([*fields, ("labels", dtype, (count,))])
        # A map of its own, since pages count as the process's memory for as long as they are mapped.
        data, offsets = np.frombuffer(self._new_map(), np.uint8), self.offsets[rows]
        found = data.take(offsets[:, None] + np.arange(start.itemsize), mode="clip").view(start)[:, 0]

        is_listed = np.arange(count) < found["count"][:, None]
        with np.errstate(invalid="ignore"):  # the bytes of a body may read as a signalling NaN
            labels = np.where(is_listed, found["labels"], np.nan).astype(float)
            labels[:, 0] = np.where(is_listed[:, 0], labels[:, 0], found["label"])
        length = found["word"].astype(np.int64)  # above the limit for all but a whole record
        body = length - HEADER.size - found["count"].astype(np.int64) * dtype.itemsize
        is_plain = (found["magic"] == MAGIC) & (length <= MOST_RECORD_BYTES) & (body >= 0)
        for n in np.flatnonzero(~is_plain | (offsets + PART.size + length > len(data))):
            payload = self.payload(self.keys[rows[n]], label_type)  # joins the parts, or says what is wrong
            labels[n], body[n] = [*payload.labels, *[np.nan] * count][:count], len(payload.body)
        return labels, body > 0
