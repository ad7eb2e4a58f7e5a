"""Tasks like the collections that people bring: small, correlated, unfinished and skewed ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from image_sets import ImageSet
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold

from fit_study import edits, tasks
from fit_study.tasks import Task
from ssl_toolbox.data.features.thumbnails import thumbnails_of
from ssl_toolbox.probe.duplicates import find_leaks

PHOTOS, FIRST_TEST = 80, 700  # of a set's sample: those that are edited, and the first that is only tested on


def small(task: Task, per_class: int, noise: float = 0.15) -> Task:
    """Labelled images alone, some of them flipped."""
    rows = tasks.few_labels(task, per_class).labeled
    return tasks.flipped(replace(task, train=task.train[rows], given=task.train.truth[rows]), noise)


def flipped_to_next(task: Task, rate: float) -> Task:
    wrong = task.rng("pairs").permutation(len(task.train)) < rate * len(task.train)
    return replace(task, given=(task.given + wrong) % (task.given.max() + 1))


def clips(images: ImageSet, scratch: Path, seed: int, per_class: int, grouped: bool) -> Task:
    """Each clip pans across one photo. The test images are single frames of other photos."""
    frames = edits.edited(images[:PHOTOS], edits.frame, edits.FRAMES, scratch)
    task = _some_photos(
        frames, edits.FRAMES, edits.edited(images[FIRST_TEST:], edits.frame, 1, scratch), seed, per_class
    )
    return replace(task, groups=np.arange(len(task.train)) // edits.FRAMES if grouped else None)


def copies(images: ImageSet, scratch: Path, seed: int, edit: edits.Edit = edits.copy) -> Task:
    """Six photos a class, each as five copies. The test images are a copy each of other photos."""
    made = edits.edited(images[:PHOTOS], edit, len(edits.COPIES), scratch)
    return _some_photos(made, len(edits.COPIES), edits.edited(images[FIRST_TEST:], edit, 1, scratch), seed, 6)


def _some_photos(made: ImageSet, each: int, test: ImageSet, seed: int, per_class: int) -> Task:
    photos = tasks.few_labels(Task(made[::each], made.truth[::each], test, seed), per_class).labeled
    train = made[photos.repeat(each)]
    return Task(train, train.truth, test, seed)


def half_unnamed(task: Task) -> Task:
    """Half the classes have 20 labels each, and the others none."""
    classes = task.rng("unnamed").permutation(task.given.max() + 1)
    given = tasks.few_labels(task, 20).given
    return _scored_on_itself(replace(task, given=np.where(np.isin(given, classes[::2]), given, -1)))


def drift(images: ImageSet, scratch: Path, seed: int) -> tuple[Task, Task]:
    """A collection with 120 labels, and the same once it has gained 150 darker images and 40 of a new class."""
    rng = np.random.default_rng(seed)
    old, new = images[:550][rng.permutation(550)], rng.integers(images.truth.max() + 1)
    train, test = old[old.truth != new][:400], images[FIRST_TEST:]
    before = tasks.random_labels(Task(train, train.truth, test[test.truth != new], seed), 120)
    more = edits.edited(images[550:FIRST_TEST], edits.darker, 1, scratch) + old[old.truth == new][:40]
    after = replace(before, train=train + more, given=np.r_[before.given, np.full(len(more), -1)])
    return before, _scored_on_itself(after)


def _scored_on_itself(task: Task) -> Task:
    """The test images are the unlabelled ones, and as many new ones of the named classes as there are labels."""
    named = task.test[np.isin(task.test.truth, task.given)]
    return replace(task, test=task.train[~task.labeled] + named[: task.labeled.sum()])


def skewed(images: ImageSet, seed: int, count: int, share: float) -> Task:
    """One class against all the others, with half of the images labelled at random. The rest are the test images."""
    rng = np.random.default_rng(seed)
    images = images[rng.permutation(len(images))]
    is_rare, rare = images.truth == seed % (images.truth.max() + 1), round(share * count)
    train = images[~is_rare][: count - rare] + images[is_rare][:rare]
    train = replace(train, truth=(np.arange(len(train)) >= len(train) - rare).astype(int))
    task = tasks.random_labels(Task(train, train.truth, train, seed), count // 2)
    return replace(task, test=train[~task.labeled])


def long_tail(task: Task) -> Task:
    """All labelled. One class keeps all its images, and the others ten each."""
    rows = tasks.few_labels(task, 10).labeled | (task.train.truth == task.seed % (task.given.max() + 1))
    return replace(task, train=task.train[rows], given=task.train.truth[rows])


def good_and_defects(task: Task) -> Task:
    """One class is "good". Twenty labelled images of all the other classes are "defect"."""
    good = task.seed % (task.given.max() + 1)
    train, test = (replace(each, truth=(each.truth != good).astype(int)) for each in (task.train, task.test))
    train = train[train.truth == 0] + train[train.truth == 1][:20]
    return Task(train, train.truth, test, task.seed)


def digits(fold: int, shuffled: bool) -> Task:
    """A fold of scikit-learn's digits, whose pixels are the features. In their own order, writers differ by fold."""
    pixels, truth = load_digits(return_X_y=True)
    images = ImageSet(np.arange(len(truth)), truth, pixels.astype(np.float32), [64])
    folds = StratifiedKFold(10, shuffle=shuffled, random_state=0 if shuffled else None).split(pixels, truth)
    train, test = list(folds)[fold - 1]
    return Task(images[train], truth[train], images[test], fold)


def leaks(images: ImageSet, scratch: Path) -> dict[str, float]:
    """The percentage of each kind of copy that is found among a set's images, and of new photos taken for copies."""
    made, kinds = edits.edited(images[:PHOTOS], edits.copy, len(edits.COPIES), scratch), len(edits.COPIES)
    tests = {kind: made[number::kinds] for number, kind in enumerate(edits.COPIES)} | {
        "other photos": images[FIRST_TEST:]
    }
    figures = {}
    for kind, test in tests.items():
        both = images[:FIRST_TEST] + test
        found = find_leaks(
            torch.from_numpy(both.last_layer), FIRST_TEST, thumbnails_of(list(map(str, both.paths)), None)
        )
        figures[kind] = 100 * len(found) / len(test)
    return figures
