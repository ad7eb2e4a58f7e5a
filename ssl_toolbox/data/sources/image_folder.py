"""A folder per class."""

from collections.abc import Sequence
from pathlib import Path

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.samples import Source
from ssl_toolbox.data.sources.collection import Decoding, collection_source
from ssl_toolbox.data.sources.origins import read_splits
from ssl_toolbox.data.tables.folders import folder_classes
from ssl_toolbox.data.tables.paths import Files, as_list


@DATASETS.register_module(name="ImageFolder")
def image_folder(
    root: str | Path,
    unlabeled: Files | None = None,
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
    more: Sequence[str | Path] = (),
    exclude: Sequence[str | Path] = (),
    label_map: dict[str, str] | None = None,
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
        more: further folders or lists like `root`. Images outside their class folders are unlabelled.
        exclude: folders or images to leave out.
        label_map: the class that a label in the files stands for. Corrections and `classes` use the new names.

    `label_column`, `multi_label` and `encoding` are those of `ImageList`, for a list that lies among the images.
    """
    splits = read_splits(
        root,
        dict(unlabeled=unlabeled, val=val, test=test),
        nested,
        unsorted,
        more,
        exclude,
        label_map,
        label_column=label_column,
        multi_label=multi_label,
        encoding=encoding,
    )
    if unsorted and not nested:
        named = folder_classes(root, [*more, *exclude, *as_list(unlabeled), *as_list(val), *as_list(test)])
        classes = [*(classes or ()), *((label_map or {}).get(name, name) for name in named)]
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
