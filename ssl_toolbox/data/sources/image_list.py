"""Lists and CSV files of paths and labels."""

from collections.abc import Sequence
from pathlib import Path

from ssl_toolbox.core.config.bounds import Positive, PositiveInt
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.samples import Source
from ssl_toolbox.data.sources.collection import Decoding, collection_source
from ssl_toolbox.data.sources.origins import READING_KEYS, read_splits
from ssl_toolbox.data.tables.paths import Files


@DATASETS.register_module(name="ImageList")
def image_list(
    train: str | Path,
    unlabeled: Files | None = None,
    val: str | Path | None = None,
    test: str | Path | None = None,
    root: str | Path | None = None,
    label_column: str | None = None,
    exact_labels: bool = False,
    class_numbers: bool = True,
    unseen_test_classes: bool = False,
    image_size: PositiveInt = 224,
    grayscale: bool = False,
    flip: bool = True,
    preload: bool = False,
    check_images: bool = True,
    merge_unlabeled: bool = False,
    corrections: Files = (),
    classes: Sequence[str] | None = None,
    multi_label: bool = False,
    encoding: str | None = None,
    more: Sequence[str | Path] = (),
    exclude: Sequence[str | Path] = (),
    label_map: dict[str, str] | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    sheet: str | None = None,
    drop_leaks: bool = False,
    test_size: Positive | None = None,
) -> Source:
    """Your own images in `path label` lists, CSV files or a tool's export. An empty label means unlabelled.

    Args:
        unlabeled: a list or a folder. Labels in the list are never trained on; they score pseudo-labels.
        root: the folder that paths start from; by default the list's own or the working directory.
        label_column: the heading of the labels, where the usual names do not settle it.
        exact_labels: every label is a name, exactly as written. Otherwise case and spaces do not count, and
            training labels that are all numbers are class indices.
        class_numbers: False makes such numbers names, while case and spaces still do not count.
        multi_label: an image has a set of labels, as joined names, one-hot columns or a row for each.
        encoding: that of the lists, unless they are Unicode.
        group_column: the heading of the groups, such as patients, that no split may part; or "none".
        split_column: the heading of the column that says train, val or test; or "none".
        sheet: the one to read of an Excel workbook.

    The other keys are those of `ImageFolder`.
    """
    keys = {name: value for name, value in locals().items() if name in READING_KEYS}
    splits = read_splits(train, dict(unlabeled=unlabeled, val=val, test=test), root=root, **keys)
    decoding = Decoding(image_size, grayscale, preload, check_images)
    return collection_source(
        splits,
        decoding,
        flip=flip,
        keep_numbers=class_numbers and not exact_labels,
        unseen_test_classes=unseen_test_classes,
        merge_unlabeled=merge_unlabeled,
        corrections=corrections,
        more_classes=classes,
        multi_label=multi_label,
        encoding=encoding,
        leaks="drop" if drop_leaks else "refuse",
        test_size=test_size,
    )
