"""Photos with five landmarks a face, aligned as they are loaded."""

from collections import Counter
from pathlib import Path

import torch

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.faces.alignment import FACE_SIZE, AlignedImages
from ssl_toolbox.data.faces.landmarks import read_landmarks
from ssl_toolbox.data.images.decoding import find_unreadable, report_skipped
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.sources.pipelines import face_pipelines
from ssl_toolbox.data.splits import without_small_classes
from ssl_toolbox.data.tables.corrections import correct_samples
from ssl_toolbox.data.tables.paths import Files
from ssl_toolbox.data.tables.rows import class_indices, identity_names


@DATASETS.register_module(name="LandmarkList")
def landmark_list(
    train: str | Path,
    root: str | Path | None = None,
    min_images: PositiveInt | None = None,
    image_size: PositiveInt = FACE_SIZE,
    grayscale: bool = False,
    flip: bool = True,
    check_images: bool = True,
    corrections: Files = (),
) -> Source:
    """Faces from a list of `path identity x1 y1 … x5 y5` lines, aligned by those landmarks.

    The keys are those of `ImageList`, and `RecordIO`'s `min_images`.
    """
    records, landmarks = read_landmarks(train, root)
    paths, classes = [str(record.path) for record in records], identity_names(records, train)
    unreadable = find_unreadable(paths) if check_images else {}
    report_skipped(unreadable, len(paths), train)
    images = AlignedImages(paths, landmarks, image_size, grayscale)
    samples = Samples(images, class_indices(records, classes, train), names=_face_names(paths))
    samples = samples.subset(torch.tensor([row not in unreadable for row in range(len(paths))]))
    samples, classes = correct_samples(samples, classes, corrections)
    if min_images is not None:
        samples, classes = without_small_classes(samples, classes, min_images)
    pipelines = face_pipelines(image_size, grayscale=grayscale, flip=flip)
    return Source(samples, classes, pipelines=pipelines, unreadable={paths[n]: why for n, why in unreadable.items()})


def _face_names(paths: list[str]) -> list[str]:
    """The faces of a photo that has several are `PATH#1`, `PATH#2`, …, so that a correction reaches only one."""
    faces, seen, names = Counter(paths), Counter[str](), []
    for path in paths:
        seen[path] += 1
        names.append(f"{path}#{seen[path]}" if faces[path] > 1 else path)
    return names
