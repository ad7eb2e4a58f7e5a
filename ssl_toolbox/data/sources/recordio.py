"""RecordIO files: InsightFace's training sets, and what `ssl-toolbox pack` and MXNet's im2rec write."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.faces.alignment import FACE_SIZE
from ssl_toolbox.data.recordio.folder import CLASSES_SUFFIX, PROPERTY, find_records, read_class_names, read_property
from ssl_toolbox.data.recordio.images import RecordImages
from ssl_toolbox.data.recordio.layout import LabelType
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.sources.pipelines import face_pipelines
from ssl_toolbox.data.splits import without_small_classes
from ssl_toolbox.data.tables.corrections import correct_samples
from ssl_toolbox.data.tables.paths import Files
from ssl_toolbox.data.tables.rows import MOST_EMPTY_CLASSES

logger = logging.getLogger(__name__)


@DATASETS.register_module(name="RecordIO")
def record_io(
    root: str | Path,
    val: str | Path | None = None,
    test: str | Path | None = None,
    min_images: PositiveInt | None = None,
    unseen_test_classes: bool = False,
    image_size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None,
    grayscale: bool = False,
    flip: bool = True,
    label_dtype: LabelType | None = None,
    scan_labels: bool = False,
    corrections: Files = (),
) -> Source:
    """A .rec file with its .idx, as InsightFace's MS1M, CASIA and Glint sets come and `ssl-toolbox pack` writes.

    Args:
        root: the .rec file, or its folder. So are `val` and `test`.
        min_images: keep the classes with at least this many images, renumbered in order.
        image_size: a side or (height, width) for the default pipelines; by default as `property` says, or else 112.
        label_dtype: that of label arrays, for a float64 file without a record 0 that shows it.
        scan_labels: read every image's label at start-up, even where identity records give it.

    The other keys are those of `ImageFolder`.
    """

    def read(origin: str | Path) -> tuple[Samples, list[str]]:
        images = RecordImages(find_records(origin), grayscale, label_dtype, scan_labels)
        classes, labels = _classes(images, renumber=min_images is not None)
        return Samples(images, labels, names=images.names), classes

    train, classes = correct_samples(*read(root), corrections)
    all_classes, stated = classes, read_property(find_records(root))
    if min_images is not None:
        train, classes = without_small_classes(train, classes, min_images)
    size = image_size or (stated[1:] if stated else FACE_SIZE)
    pipelines = face_pipelines(size, grayscale=grayscale, flip=flip)
    source = Source(train, classes, pipelines=pipelines, unseen_test_classes=unseen_test_classes)
    for split, origin in {"val": val, "test": test}.items():
        if origin is None:
            continue
        if Path(origin).suffix.lower() == ".bin":
            raise ConfigError(f"takes a .rec file. Write evaluation = dict({split}=['{origin}']) instead.", split)
        samples, own = read(origin)
        samples.identities = own
        setattr(source, split, samples if unseen_test_classes else _among(classes, all_classes, samples, own))
    return source


def _classes(images: RecordImages, renumber: bool) -> tuple[list[str], np.ndarray]:
    """The class names and each image's place among them. With `renumber`, numbers that no image has may go."""
    path, labels = images.file.path, images.labels
    count, names, stated = int(labels.max()) + 1, read_class_names(path), read_property(path)
    highest = f"{path}, record {images.keys[labels.argmax()]}: its label is {count - 1}"
    if names is not None:
        if count > len(names):
            listing = path.with_suffix(CLASSES_SUFFIX).name
            raise DataError(f"{highest}, but {listing} names {len(names)} classes. Remove that file, or pack again.")
        return names, labels
    used = np.unique(labels[labels != NO_LABEL])
    if renumber:
        return [str(number) for number in used.tolist()], np.where(
            labels == NO_LABEL, labels, used.searchsorted(labels)
        )
    if count - len(used) > MOST_EMPTY_CLASSES:
        raise DataError(f"{highest}, but only {len(used):,} classes have images. Set min_images=1 to renumber them.")
    if stated is not None and stated.classes != count:
        logger.warning("%s says %d classes, but the labels make %d.", path.with_name(PROPERTY), stated.classes, count)
    return [str(number) for number in range(count)], labels


def _among(classes: Sequence[str], before_cutoff: Sequence[str], samples: Samples, own: Sequence[str]) -> Samples:
    """Validation or test samples under the training class numbers, without the classes that `min_images` left out."""
    left_out, unknown = -2, -3
    numbers = dict.fromkeys(before_cutoff, left_out) | {name: number for number, name in enumerate(classes)}
    labels = torch.tensor([*(numbers.get(name, unknown) for name in own), NO_LABEL])[samples.labels]
    if len(strangers := (labels == unknown).nonzero()):
        position = int(strangers[0])
        raise DataError(
            f"{samples.name(position)}: '{own[int(samples.labels[position])]}' is not a training class. "
            "For verification on other identities, set unseen_test_classes=True."
        )
    if skipped := int((labels == left_out).sum()):
        logger.warning("Left out %d validation or test images of classes that have fewer than min_images.", skipped)
    return samples.relabeled(labels).subset(labels != left_out)
