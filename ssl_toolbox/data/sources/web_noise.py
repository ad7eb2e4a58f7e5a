"""Clothing1M and WebVision, whose training labels came from the text around images on the web."""

from collections.abc import Iterable
from pathlib import Path

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.images.decoding import ImageFiles
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.sources.pipelines import photo_pipelines


@DATASETS.register_module(name="Clothing1M")
def clothing1m(root: str | Path = "data/clothing1m", image_size: PositiveInt = 224) -> Source:
    """Clothing1M (Xiao et al., 2015): a million noisy labels of 14 classes, with clean validation and test sets.

    As in the papers, its clean training set is not used.

    Args:
        root: holds the official lists, and images/ with the folders 0 to 9.
    """
    root = Path(root).expanduser()
    noisy, clean = (dict(_labels(root / f"{kind}_label_kv.txt")) for kind in ("noisy", "clean"))

    def split(name: str, labels: dict[str, int]) -> Samples:
        keys = _lines(listing := root / f"{name}_key_list.txt")
        if missing := next((key for key in keys if key not in labels), None):
            raise DataError(f"{listing} lists {missing}, which has no label. Replace the lists with the official ones.")
        return _samples(root, [(key, labels[key]) for key in keys])

    return Source(
        split("noisy_train", noisy),
        _lines(root / "category_names_eng.txt"),
        val=split("clean_val", clean),
        test=split("clean_test", clean),
        pipelines=photo_pipelines(image_size, grayscale=False, flip=True),
    )


@DATASETS.register_module(name="WebVision")
def webvision(root: str | Path = "data/webvision", classes: PositiveInt = 50, image_size: PositiveInt = 224) -> Source:
    """The Google images of WebVision 1.0 (Li et al., 2017). Its clean validation set is the test set, as in the papers.

    Args:
        root: holds info/, google/ and val_images_256/.
        classes: how many to take, from the first. 50 is mini-WebVision (Jiang et al., 2018), and 1,000 is all.
    """
    root = Path(root).expanduser()
    train, test = (
        [entry for entry in _labels(root / "info" / f"{name}.txt") if entry[1] < classes]
        for name in ("train_filelist_google", "val_filelist")
    )
    return Source(
        _samples(root, train),
        [line.partition(",")[0] for line in _lines(root / "info" / "synsets.txt")[:classes]],
        test=_samples(root / "val_images_256", test),
        pipelines=photo_pipelines(image_size, grayscale=False, flip=True),
    )


def _lines(file: Path) -> list[str]:
    try:
        return [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
    except (OSError, UnicodeError) as error:
        raise DataError(f"cannot read {file}: {error}. Unpack the official download, and check data.root.") from error


def _labels(file: Path) -> Iterable[tuple[str, int]]:
    for line in _lines(file):
        if len(cells := line.split()) != 2 or not cells[1].isdecimal():
            raise DataError(f"{file} has the line '{line}', but each should be a path and a class number.")
        yield cells[0], int(cells[1])


def _samples(folder: Path, entries: list[tuple[str, int]]) -> Samples:
    """Checks one image of each folder, since a forgotten archive is the usual fault and a million take long."""
    paths = [f"{folder}/{path}" for path, _ in entries]
    for path in {path.rpartition("/")[0]: path for path in paths}.values():
        if not Path(path).is_file():
            raise DataError(f"there is no image {path}. Unpack every archive of images into {folder}.")
    return Samples(ImageFiles(paths), [label for _, label in entries], names=paths)
