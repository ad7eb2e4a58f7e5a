"""Packing labelled images into one RecordIO file."""

import io
import json
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError, RunFolderError, UserError, counted
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.data.faces import alignment
from ssl_toolbox.data.faces.landmarks import has_landmarks, read_landmarks
from ssl_toolbox.data.images.decoding import each_or_error, load_image, report_skipped
from ssl_toolbox.data.recordio.folder import CLASSES_SUFFIX, PROPERTY, TRAIN
from ssl_toolbox.data.recordio.writer import identity_records, write_records
from ssl_toolbox.data.sources.origins import read_splits
from ssl_toolbox.data.tables.rows import Record, class_indices, identity_names
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.engine.logging.transcript import transcript

logger = logging.getLogger(__name__)

_LARGEST_SIZE = 4096


def pack(
    source: str | Path,
    out: str | Path,
    *,
    root: str | Path | None = None,
    nested: bool = False,
    align: bool | None = None,
    size: int | None = None,
    lossless: bool = False,
) -> Path:
    """Writes train.rec in InsightFace's layout, with its index and class names, and returns its path.

    Args:
        source: a folder of class folders, a list of paths and labels, or a landmark list.
        out: the folder to write into.
        root: the folder that a list's paths start from.
        nested: every folder that holds images is a class, as for `ImageFolder`.
        align: whether to align each face by its landmarks, which must be said for a landmark list.
        size: the side of the aligned faces (112) or, without `align`, of each image's central square.
        lossless: store aligned or resized images as PNG rather than as JPEG of quality 95.
    """
    if size is not None and not 0 < size <= _LARGEST_SIZE:
        raise UserError(f"--size is {size}. Give a number of pixels from 1 to {_LARGEST_SIZE}.")
    file = Path(out).expanduser() / TRAIN
    names, origins = file.with_suffix(CLASSES_SUFFIX), file.with_suffix(".csv")
    for path in (file, file.with_suffix(".idx"), names, origins, file.with_name(PROPERTY)):
        if path.exists():
            raise RunFolderError(f"{path} exists. Remove it, or choose another --out.")
    with transcript():
        records, landmarks = _read(Path(source).expanduser(), root, nested, align)
        packing = _Packing(source, records, landmarks, size, lossless)
        made_folder(file.parent)
        write_records(file, identity_records(packing.images()))
        (width, height), _ = packing.sizes.most_common(1)[0]
        with atomic_write(names) as stream:
            stream.write(json.dumps(list(packing.classes), indent=0).encode())
        with atomic_write(file.with_name(PROPERTY)) as stream:
            stream.write(f"{len(packing.classes)},{height},{width}".encode())
        rows = ((key, record.path, record.label) for key, record in enumerate(packing.packed, start=1))
        write_csv(origins, ["key", "source", "class"], rows)
        if len(packing.sizes) > 1:
            logger.warning("The images differ in size, so training stretches them to %dx%d. See --size.", width, height)
        logger.info(
            "Packed %s images of %s classes into %s.", *(f"{len(packing.packed):,}", f"{len(packing.classes):,}"), file
        )
    return file


def _read(
    source: Path, root: str | Path | None, nested: bool, align: bool | None
) -> tuple[list[Record], np.ndarray | None]:
    if source.is_dir() and (align or root is not None):
        raise UserError(f"{source} is a folder, but --align needs a landmark list, and --root a list of any kind.")
    if source.is_file() and nested:
        raise UserError(f"{source} is a list, but --nested is for class folders. Remove it.")
    if source.is_file() and (align or has_landmarks(source, root)):
        records, landmarks = read_landmarks(source, root)
        if align is None:
            raise UserError(f"{source} has landmarks. Give --align to use them, or --no-align to ignore them.")
        return records, landmarks if align else None
    splits = read_splits(source, {}, nested, root=root)
    for name in sorted(splits.keys() - {"train"}):
        logger.warning(
            "%s is not training data, and is left out. Pack it into a folder of its own.", splits[name].origin
        )
    return list(splits["train"].records), None


class _Packing:
    """Encodes the images class by class, and notes what went in."""

    def __init__(
        self, origin: str | Path, records: list[Record], landmarks: np.ndarray | None, size: int | None, lossless: bool
    ) -> None:
        self.origin, self.records, self.landmarks, self.size, self.lossless = origin, records, landmarks, size, lossless
        labels = np.array(class_indices(records, identity_names(records, origin), origin))
        self.order = [row for row in labels.argsort(kind="stable").tolist() if labels[row] != NO_LABEL]
        if len(self.order) < len(records):
            logger.warning("%s: left out %s without a label.", origin, counted(len(records) - len(self.order), "image"))
        self.packed: list[Record] = []
        self.classes: dict[str | None, int] = {}
        self.sizes: Counter[tuple[int, int]] = Counter()

    def images(self) -> Iterator[tuple[int, bytes]]:
        results = each_or_error(lambda n: self._encode(self.order[n]), len(self.order), "Packing images")
        unreadable = {}
        for row, result in zip(self.order, results, strict=True):
            if isinstance(result, DataError):
                unreadable[row] = str(result)
                continue
            self.packed.append(record := self.records[row])
            self.sizes[result[1]] += 1
            yield self.classes.setdefault(record.label, len(self.classes)), result[0]
        report_skipped(unreadable, len(self.order), self.origin)

    def _encode(self, row: int) -> tuple[bytes, tuple[int, int]]:
        path = self.records[row].path
        image = load_image(path)
        if self.landmarks is not None:
            image = alignment.align(image, self.landmarks[row], self.size or alignment.FACE_SIZE)
        elif self.size and image.size != (self.size, self.size):
            image = ImageOps.fit(image, (self.size, self.size))
        else:
            return path.read_bytes() if _is_plain(path) else _saved(image, lossless=True), image.size
        return _saved(image, self.lossless), image.size


def _is_plain(path: Path) -> bool:
    """Whether every decoder, MXNet's too, makes the same picture of the file's bytes."""
    with Image.open(path) as image:
        is_usual = image.format in ("JPEG", "PNG") and image.mode in ("L", "RGB") and not image.has_transparency_data
        try:
            return is_usual and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        except Exception:  # broken metadata can raise nearly anything
            return False


def _saved(image: Image.Image, lossless: bool) -> bytes:
    image.info.clear()  # or a rotation that has been applied might be stored again
    stream = io.BytesIO()
    image.save(stream, "PNG" if lossless else "JPEG", quality=95)
    return stream.getvalue()
