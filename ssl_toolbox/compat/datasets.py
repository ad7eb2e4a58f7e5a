"""SemiCLS's data set types: its readings of CIFAR and STL-10, and its layouts of image lists."""

import json
import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.core.seeds import derive_seed
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.sources.cifar import cifar10, cifar100
from ssl_toolbox.data.sources.collection import Decoding, collection_source
from ssl_toolbox.data.sources.origins import Split, read_splits
from ssl_toolbox.data.sources.stl10 import Fold, stl10
from ssl_toolbox.data.splits import balanced_split
from ssl_toolbox.data.tables.label_lists import read_list
from ssl_toolbox.data.tables.paths import PathFinder
from ssl_toolbox.data.tables.rows import Record, class_indices, is_class_number
from ssl_toolbox.data.unpickling import ArrayUnpickler

logger = logging.getLogger(__name__)

_LABELS_PER_CLASS = {1: 13, 10: 128}
_SECTIONS = {"train": "labeled_samples", "unlabeled": "unlabeled_samples"}

DATASETS.register_module(name="CIFAR100SSL", module=cifar100)


@DATASETS.register_module(name="CIFAR10SSL")
def cifar10_ssl(
    root: str | Path = "data",
    download: bool = True,
    lanno_file: str | Path | None = None,
    uanno_file: str | Path | None = None,
    split_size: PositiveInt | None = None,
    seed: int = 0,
) -> Source:
    """CIFAR-10 as SemiCLS reads it: .npy files may replace the labelled images, the unlabelled ones, or both.

    Args:
        split_size: as `num_labeled`, but the other training images do not join those of `uanno_file`.
    """
    source = cifar10(root, download)
    labeled = _read_annotations(lanno_file, labeled=True) if lanno_file else source.train
    if split_size:
        labeled = labeled.subset(balanced_split(labeled.labels, source.classes, split_size, seed).sort().values)
    if labeled is source.train and not uanno_file:
        return source
    pool = _read_annotations(uanno_file, labeled=False) if uanno_file else source.train.relabeled(None)
    return replace(source, train=labeled, unlabeled=pool)


@DATASETS.register_module(name="STL10SSL")
def stl10_ssl(root: str | Path = "data", folds: Fold | None = None, download: bool = True, seed: int = 0) -> Source:
    """STL-10 as SemiCLS reads it: a seed from 0 to 9 replaces the value of `folds`."""
    fold = seed if folds is not None and 0 <= seed <= 9 else folds
    if fold != folds:
        logger.warning("STL10SSL takes fold %d from the seed, as in SemiCLS. For fold %d use type STL10.", fold, folds)
    return stl10(root, fold, download)


@DATASETS.register_module(name="TxtDatasetSSL")
def txt_dataset(
    l_anno_file: str | Path,
    u_anno_file: str | Path | None = None,
    v_anno_file: str | Path | None = None,
    check_images: bool = True,
    min_classes: PositiveInt = 1,
) -> Source:
    """SemiCLS's layout of a labelled, an unlabelled and a test list. A repeated line counts each time."""
    splits = read_splits(l_anno_file, {"unlabeled": u_anno_file, "test": v_anno_file}, keep_repeats=True)
    return _source(splits, check_images, min_classes)


@DATASETS.register_module(name="MyDataset")
def my_dataset(
    root: str | Path,
    labeled_names_file: str | Path,
    test_names_file: str | Path,
    check_images: bool = True,
    min_classes: PositiveInt = 1,
) -> Source:
    """SemiCLS's layout of a labelled list, a test list and a folder of unlabelled images."""
    return txt_dataset(labeled_names_file, root, test_names_file, check_images, min_classes)


@DATASETS.register_module(name="ImagenetSSL")
def imagenet(
    root: str | Path, percent: Literal[1, 10], anno_file: str | Path, seed: int = 0, min_classes: PositiveInt = 1
) -> Source:
    """ImageNet with 1% or 10% of its labels, from SemiCLS's train.txt, val.txt and split file.

    Args:
        anno_file: says which images are labelled. If it is missing, it is drawn from the seed and written, with 13
            images a class for `percent=1` and 128 for 10.
        min_classes: the data has at least so many classes, even if the lists lack the last ones.
    """
    root, anno_file = Path(root).expanduser(), Path(anno_file).expanduser()
    test = Split(root / "val.txt", read_list(root / "val.txt"))
    if not anno_file.exists():
        _write_split(anno_file, root / "train.txt", _LABELS_PER_CLASS[percent], seed)
    splits = {**_read_split(anno_file, PathFinder(root / "val.txt")), "test": test}
    return _source(splits, check_images=False, min_classes=min_classes)  # checking would decode a million photos


def _read_annotations(file: str | Path, labeled: bool) -> Samples:
    """What `numpy.save` makes of a dict: a header, then a pickle."""
    layout = "numpy.save of dict(data=uint8 images (N, 32, 32, 3), label=N classes from 0 to 9)"
    try:
        with Path(file).expanduser().open("rb") as stream:
            is_first_version = np.lib.format.read_magic(stream) == (1, 0)
            (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(stream)
            content = ArrayUnpickler(stream, encoding="latin1").load().item()
        images, labels = np.asarray(content["data"]), np.asarray(content["label"])
    except Exception as error:  # a broken pickle can raise nearly anything
        raise DataError(f"cannot read {file}: {error}. It should be {layout}.") from error
    known = np.isin(labels, np.arange(10))
    fits = images.dtype == np.uint8 and labels.ndim == 1 and images.shape == (labels.size, 32, 32, 3)
    if not fits or not labels.size or (labeled and not known.all()):
        raise DataError(f"{file} has data {images.dtype} {images.shape} and {labels.size} labels. Write {layout}.")
    pixels = torch.from_numpy(images.transpose(0, 3, 1, 2).copy())
    if labeled:
        return Samples(pixels, labels)
    return Samples(pixels, truth=labels if known.all() and len(set(labels)) > 1 else None)  # else they are dummies


def _source(splits: dict[str, Split], check_images: bool, min_classes: int) -> Source:
    """Numbered classes are filled up to `min_classes`, and only then are the test labels looked up."""
    source = collection_source(
        splits,
        Decoding(224, grayscale=False, preload=False, check_images=check_images),
        flip=True,
        keep_numbers=True,
        unseen_test_classes=True,
        merge_unlabeled=False,
        corrections=(),
        leaks="keep",
    )
    source.unseen_test_classes = False
    if len(source.classes) < min_classes and all(map(is_class_number, source.classes)):
        logger.warning(
            "%s has labels up to %s, but the config has %d classes. The others are kept, without a labelled image.",
            *(splits["train"].origin, source.classes[-1], min_classes),
        )
        source.classes = [str(number) for number in range(min_classes)]
    for name in splits.keys() & {"val", "test"}:
        samples, by_path = getattr(source, name), {str(record.path): record for record in splits[name].records}
        records = [by_path[samples.name(position)] for position in range(len(samples))]
        setattr(source, name, samples.relabeled(class_indices(records, source.classes, splits[name].origin)))
    return source


def _write_split(file: Path, train_list: Path, per_class: int, seed: int) -> None:
    by_class: dict[int, list[str]] = defaultdict(list)
    for record in read_list(train_list):
        if not is_class_number(record.label or ""):
            raise DataError(f"{train_list}, line {record.line}: the label should be a class number. Correct it.")
        by_class[int(record.label or "")].append(str(record.path))
    random = np.random.default_rng(derive_seed(seed, "imagenet split"))
    content: dict[str, list[tuple[str, int]]] = {section: [] for section in _SECTIONS.values()}
    for label, paths in sorted(by_class.items()):
        if len(paths) < per_class:
            raise DataError(f"{train_list} has {len(paths)} images of class {label}. Labelling needs {per_class}.")
        entries = [(paths[position], label) for position in random.permutation(len(paths))]
        content["labeled_samples"] += entries[:per_class]
        content["unlabeled_samples"] += entries[per_class:]
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"cannot create {file}: {error.strerror}. Choose another data.anno_file.") from error
    with atomic_write(file) as stream:  # every rank may get here, and writes the same
        stream.write(json.dumps(content).encode())
    logger.info("Wrote %s, which labels %d images of each class.", file, per_class)


def _read_split(file: Path, finder: PathFinder) -> dict[str, Split]:
    def record(section: str, path: str, label: int) -> Record:
        if len(found := finder.find(path)) != 1:
            problem = f"could be {found[0]} or {found[1]}" if found else "is not a file"
            raise DataError(f"{file}: '{path}' in {section} {problem}. Write the path in full.")
        if not is_class_number(str(label)) and section == "labeled_samples":
            raise DataError(f"{file}: '{path}' has the label {label!r}. Give it a class number.")
        return Record(found[0], str(label))

    try:
        content = json.loads(file.read_bytes())
        return {
            name: Split(file, [record(section, path, label) for path, label in content[section]])
            for name, section in _SECTIONS.items()
        }
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"cannot read {file} ({error!r}). It should be JSON with lists of [path, label] under "
            f"{' and '.join(_SECTIONS.values())}. Correct it, or delete it to draw a new split."
        ) from error
