"""A folder per class."""

from collections.abc import Sequence
from pathlib import Path

from ssl_toolbox.core.config.bounds import Positive, PositiveInt
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.samples import Source
from ssl_toolbox.data.sources.collection import Decoding, collection_source
from ssl_toolbox.data.sources.origins import READING_KEYS, read_splits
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
    exact_labels: bool = False,
    group_column: str | None = None,
    split_column: str | None = None,
    sheet: str | None = None,
    drop_leaks: bool = False,
    test_size: Positive | None = None,
) -> Source:
    """Your own images in a folder per class, with optional unlabeled, val and test folders.

    Args:
        root: the class folders. Folders in it with names such as unlabeled, train, val or test are those splits.
        nested: make a class of every folder that holds images, named by its path, as in "Greek/character01".
        unseen_test_classes: `val` and `test` hold other identities than `root`, for verification.
        image_size: the side of the square that the default pipelines make and `preload` stores.
        flip: let the default pipelines mirror images. Turn it off for writing.
        preload: decode and resize every image once, and keep it in memory.
        check_images: decode every image at start-up, and skip the unreadable ones.
        merge_unlabeled: make the unlabelled images training rows, so that the pool holds the labelled ones too.
        corrections: review files whose `label` column overrides the labels.
        classes: further classes, which need no image yet, and those whose names could mean something else.
        unsorted: no image needs a label yet, and an empty folder names a class.
        more: further folders or lists like `root`.
        exclude: folders, images or tables to leave out.
        label_map: the class that a label in the files stands for. Corrections and `classes` use the new names.
        drop_leaks: take the images and groups of the validation and test sets out of training, rather than refuse them.
        test_size: the size or share of a test set to take from the labelled images. It is the same for every seed.

    The other keys are those of `ImageList`, for a table that lies among the images.
    """
    keys = {name: value for name, value in locals().items() if name in READING_KEYS}
    keys["exclude"] = [*exclude, *as_list(corrections)]
    splits = read_splits(root, dict(unlabeled=unlabeled, val=val, test=test), **keys)
    if unsorted:
        classes = [*(classes or ()), *((label_map or {}).get(name, name) for name in splits["train"].empty)]
    elif classes is None and not any(record.label for record in splits["train"].records):
        raise DataError(f"{root} has no class folders with images. Arrange them as {Path(root, 'CLASS', 'IMAGE.jpg')}.")
    return collection_source(
        splits,
        Decoding(image_size, grayscale, preload, check_images),
        flip=flip,
        keep_numbers=False,
        unseen_test_classes=unseen_test_classes,
        merge_unlabeled=merge_unlabeled,
        corrections=corrections,
        more_classes=classes,
        multi_label=multi_label,
        encoding=encoding,
        leaks="drop" if drop_leaks else "refuse",
        test_size=test_size,
    )
