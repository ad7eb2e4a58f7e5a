"""A folder per class."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.samples import Source
from ssl_toolbox.data.sources.collection import Decoding, collection_source
from ssl_toolbox.data.sources.origins import read_splits
from ssl_toolbox.data.tables.corrections import Files
from ssl_toolbox.data.tables.folders import class_folders


@DATASETS.register_module(name="ImageFolder")
def image_folder(
    root: str | Path,
    unlabeled: str | Path | None = None,
    val: str | Path | None = None,
    test: str | Path | None = None,
    nested: bool = False,
    unseen_test_classes: bool = False,
    image_size: PositiveInt = 224,
    grayscale: bool = False,
    flip: bool = True,
    preload: bool = False,
    check_images: bool = True,
    merge_unlabeled: bool = False,
    corrections: Files = (),
    classes: Sequence[str] | None = None,
    unsorted: bool = False,
    label_column: str | None = None,
    multi_label: bool = False,
    encoding: str | None = None,
) -> Source:
    """Your own images in a folder per class, with optional unlabeled, val and test folders.

    Args:
        root: the class folders. Folders in it called unlabeled, train, val or test are those splits.
        nested: make a class of every folder that holds images, named by its path, as in "Greek/character01".
        unseen_test_classes: `val` and `test` hold other identities than `root`, for verification.
        image_size: the side of the square that the default pipelines make and `preload` stores.
        flip: let the default pipelines mirror images. Turn it off for writing.
        preload: decode and resize every image once, and keep it in memory.
        check_images: decode every image at start-up, and skip the unreadable ones.
        merge_unlabeled: make the unlabelled images training rows, so that the pool holds the labelled ones too.
        corrections: review files whose `label` column overrides the labels.
        classes: further classes, which need no image yet.
        unsorted: the images in `root` itself are unlabelled ones, and an empty folder names a class.

    `label_column`, `multi_label` and `encoding` are those of `ImageList`, for a list that lies among the images.
    """
    splits = read_splits(
        root,
        dict(unlabeled=unlabeled, val=val, test=test),
        nested,
        unsorted,
        label_column=label_column,
        multi_label=multi_label,
        encoding=encoding,
    )
    if unsorted and not nested:
        classes = [*(classes or ()), *(unicodedata.normalize("NFC", folder.name) for folder in class_folders(root))]
    decoding = Decoding(image_size, grayscale, preload, check_images)
    return collection_source(
        splits,
        decoding,
        flip=flip,
        keep_numbers=False,
        unseen_test_classes=unseen_test_classes,
        merge_unlabeled=merge_unlabeled,
        corrections=corrections,
        more_classes=classes,
        multi_label=multi_label,
    )
