"""The problems that each method is given. The seed decides the split and the labels."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import image_sets
import numpy as np
import torch
from image_sets import ImageSet
from PIL import Image, ImageEnhance

TRAIN_SIZE = 700
UNTIDY_SIZES = {"dandelion": 380, "tulips": 140, "daisy": 51, "roses": 19, "sunflowers": 76}


@dataclass(frozen=True, eq=False)
class Task:
    """`given` is -1 for no label, and `train.truth` is -1 for an out-of-distribution image."""

    train: ImageSet
    given: np.ndarray
    test: ImageSet
    seed: int
    groups: np.ndarray | None = None

    @property
    def labeled(self) -> np.ndarray:
        return self.given >= 0

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose.encode()])

    def labeled_at(self, rows: np.ndarray) -> "Task":
        return replace(self, given=np.where(np.isin(np.arange(len(self.train)), rows), self.train.truth, -1))


def split(root: Path, name: str, seed: int) -> Task:
    images = image_sets.sample(root, name)
    train, test = np.split(np.random.default_rng(seed).permutation(len(images)), [TRAIN_SIZE])
    return Task(images[train], images.truth[train], images[test], seed)


def long_tailed(root: Path, seed: int) -> Task:
    """All of EuroSAT, thinned so that its classes fall evenly to a tenth, with a fifth of the rest for the test."""
    images, rng = image_sets.whole(root, "eurosat"), np.random.default_rng(seed)
    kept = 10.0 ** -(rng.permutation(10) / 9)
    rows = rng.permutation(np.flatnonzero(rng.random(len(images)) < kept[images.truth]))
    test, train = np.split(rows, [len(rows) // 5])
    return Task(images[train], images.truth[train], images[test], seed)


def with_two_backbones(task: Task) -> Task:
    train, test = (
        replace(image_sets.encoded(each.paths, each.truth, joined=True), truth=each.truth)
        for each in (task.train, task.test)
    )
    return replace(task, train=train, test=test)


def few_labels(task: Task, per_class: int) -> Task:
    rng, truth = task.rng("few"), task.train.truth
    return task.labeled_at(
        np.concatenate([rng.permutation(np.flatnonzero(truth == each))[:per_class] for each in range(truth.max() + 1)])
    )


def random_labels(task: Task, count: int) -> Task:
    return task.labeled_at(task.rng("random").permutation(len(task.train))[:count])


def flipped(task: Task, rate: float) -> Task:
    """That share of the labels goes to other classes, uniformly."""
    rng, given, classes = task.rng("flips"), task.given.copy(), task.given.max() + 1
    rows = rng.choice(np.flatnonzero(task.labeled), round(rate * task.labeled.sum()), replace=False)
    given[rows] = (given[rows] + rng.integers(1, classes, len(rows))) % classes
    return replace(task, given=given)


def with_ood(task: Task, others: ImageSet, count: int) -> Task:
    nothing = np.full(count, -1)
    rng = task.rng("strangers")  # the word is part of the seed, so the recorded figures depend on it
    ood = replace(others[rng.permutation(len(others))[:count]], truth=nothing)
    return replace(task, train=task.train + ood, given=np.r_[task.given, nothing])


def cifar10n(root: Path, key: str, seed: int) -> Task:
    train, test = image_sets.cifar(root, "train", 10_000), image_sets.cifar(root, "test", 2_000)
    labels = torch.load(root / "CIFAR-10_human.pt")
    assert np.array_equal(labels["clean_label"][: len(train)], train.truth), "the labels are of other images"
    return Task(train, labels[key][: len(train)].numpy(), test, seed)


def untidy_flowers(root: Path, scratch: Path, seed: int) -> Task:
    """Four classes at 20:1, with 60% labelled and a tenth of those wrongly; sunflowers only among the unlabelled;
    and four jittered near-duplicates of every 25th image, which share its label. The seed picks the labels alone.
    """
    train, test, near_duplicates, originals = _untidy_images(root, scratch)
    task = Task(train, train.truth, test, seed)
    rng, members = task.rng("untidy"), (np.flatnonzero(train.truth == each) for each in np.unique(test.truth))
    chosen = np.concatenate([rng.choice(rows, round(0.6 * len(rows)), replace=False) for rows in members])
    given = flipped(task.labeled_at(chosen), 0.1).given
    return Task(train + near_duplicates, np.r_[given, given[originals]], test, seed)


@cache
def _untidy_images(root: Path, scratch: Path) -> tuple[ImageSet, ImageSet, ImageSet, np.ndarray]:
    """Trains on images from neither end of the permutation, and tests on the usual sample."""
    paths, classes = (
        each[image_sets.SAMPLE_SIZE : -image_sets.SAMPLE_SIZE] for each in image_sets.shuffled(root, "flowers")
    )
    rows = np.concatenate([np.flatnonzero(classes == name)[:size] for name, size in UNTIDY_SIZES.items()])
    numbers = np.array([0, 1, 2, -1, 3])  # in sorted order, the sunflowers are the fourth
    train, test = (
        replace(each, truth=numbers[each.truth])
        for each in (image_sets.encoded(paths[rows], classes[rows]), image_sets.sample(root, "flowers"))
    )
    originals = np.repeat(np.arange(0, len(train), 25), 4)
    scratch.mkdir(parents=True, exist_ok=True)
    files = np.array([_jittered(train.paths[row], scratch / f"{n}.jpg", n) for n, row in enumerate(originals)])
    truth = train.truth[originals]
    return train, test[test.truth >= 0], replace(image_sets.encoded(files, truth), truth=truth), originals


def _jittered(original: Path, copy: Path, seed: int) -> Path:
    rng, image = np.random.default_rng(seed), Image.open(original).convert("RGB")
    left, top, right, bottom = rng.uniform(0, 0.05, 4) * (image.size * 2)
    image = image.crop((left, top, image.width - right, image.height - bottom))
    ImageEnhance.Brightness(image).enhance(rng.uniform(0.9, 1.1)).save(copy, quality=85)
    return copy
