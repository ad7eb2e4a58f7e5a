"""Seeded choices of samples: which are labelled, which are for validation."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.data.renaming import renumbered
from ssl_toolbox.data.samples import Samples, is_known


def balanced_split(labels: Tensor, classes: Sequence[str], num_labeled: int, seed: int, repeats: int = 1) -> Tensor:
    """Positions of `num_labeled` samples, equally many of each class, listed `repeats` times and shuffled.

    It draws as SemiCLS does, from NumPy's legacy generator, so that a seed labels the same images in both.
    """
    per_class, remainder = divmod(num_labeled, len(classes))
    if remainder:
        raise ConfigError(
            f"{num_labeled} labels cannot be shared equally among {len(classes)} classes. "
            f"Use a multiple of {len(classes)}, such as {(per_class + 1) * len(classes)}.",
            "num_labeled",
        )
    random = np.random.RandomState(seed % 2**32)
    members = positions_by_class(labels, len(classes))
    fewest, name = min((len(positions), name) for positions, name in zip(members, classes, strict=True))
    if fewest < per_class:
        raise ConfigError(
            f"{num_labeled} labels need {per_class} images of each class, but class '{name}' has {fewest} to train on. "
            f"Add images, use at most {fewest * len(classes)}, or remove this key to use every label.",
            "num_labeled",
        )
    chosen = np.concatenate([random.choice(positions.numpy(), per_class, replace=False) for positions in members])
    listed = np.tile(chosen, repeats)
    random.shuffle(listed)
    return torch.from_numpy(listed)


def covering_split(labels: Tensor, classes: Sequence[str], num_labeled: int, seed: int) -> Tensor:
    """Positions of `num_labeled` samples with multi-hot `labels`, among which every label occurs.

    Up to half of them are shared among the labels, the rarest first. The rest are drawn blindly, so that common
    labels and samples without any are there too.
    """
    candidates = is_known(labels).nonzero()[:, 0]
    if num_labeled > len(candidates):
        raise ConfigError(
            f"is {num_labeled}, but there are {len(candidates)} labelled images to train on. "
            "Lower it, or remove this key to use every label.",
            "num_labeled",
        )
    candidates = candidates[torch.randperm(len(candidates), generator=generator_for(seed, "labeled"))]
    has_label, chosen = labels[candidates].bool(), torch.zeros(len(candidates), dtype=torch.bool)
    quota = max(1, num_labeled // (2 * len(classes)))
    for label in has_label.sum(0).argsort(stable=True).tolist():
        positives = has_label[:, label]
        if not positives.any():
            problem = f"no training image has the label '{classes[label]}'. Add some, or remove this key."
            raise ConfigError(problem, "num_labeled")
        missing = max(0, quota - int((positives & chosen).sum()))
        chosen[(positives & ~chosen).nonzero()[:missing, 0]] = True
    if (spare := num_labeled - int(chosen.sum())) < 0:
        problem = f"{num_labeled} images do not show all {len(classes)} labels. Use at least {int(chosen.sum())}."
        raise ConfigError(problem, "num_labeled")
    chosen[(~chosen).nonzero()[:spare, 0]] = True
    return candidates[chosen]


def label_repeats(num_labeled: int, batch_size: int, eval_step: int, expand_labels: bool = False) -> int:
    """How often SemiCLS lists each labelled sample, so that one pass over the list lasts an epoch."""
    return -(-batch_size * eval_step // num_labeled) if expand_labels or num_labeled < batch_size else 1


def validation_mask(
    labels: Tensor, num_classes: int, size: float, seed: int, groups: Tensor | None = None, split: str = "val"
) -> Tensor:
    """Holds out `size` labelled samples (a share, if below 1) in the classes' proportions, emptying no class.

    With `groups`, whole groups are held out until there are at least that many.
    """
    turn, total = _turns(labels, num_classes, generator_for(seed, "validation")), int(is_known(labels).sum())
    purpose = "validation" if split == "val" else "the test"
    wanted, available = round(size * total if size < 1 else size), int(turn.isfinite().sum())
    if not 0 < wanted <= available:
        raise ConfigError(
            f"this would take {wanted} of {total} labelled samples for {purpose}. "
            f"Between 1 and {available} leaves every class something to train on.",
            f"{split}_size",
        )
    # A group queues where its first sample does, and never if it holds a sample that must stay.
    group = torch.arange(len(labels)) if groups is None else groups.unique(return_inverse=True)[1]
    queue = torch.empty(int(group.max()) + 1).scatter_reduce(0, group, turn, "amin", include_self=False)
    queue[group[turn.isinf()]] = torch.inf
    order = queue.argsort(stable=True)[: int(queue.isfinite().sum())]
    if not len(order):
        raise ConfigError(f"no group can go to {purpose} without emptying a class. Remove this key.", f"{split}_size")
    enough = int((torch.bincount(group)[order].cumsum(0) < wanted).sum()) + 1
    return torch.isin(group, order[:enough])


def _turns(labels: Tensor, num_classes: int, generator: torch.Generator) -> Tensor:
    """Each sample's place in the queue to be held out, which is infinite for one sample of every class."""
    if labels.ndim == 2:
        turn = _turns(_rarest_label(labels), num_classes + 1, generator)
        for positives in (labels == 1).T:
            if positives.any():
                turn[turn.where(positives, -1).argmax()] = torch.inf
        return turn
    # Each class's samples queue up at even intervals; the head of the merged queue is then stratified.
    turn = torch.full((len(labels),), torch.inf)
    for positions in positions_by_class(labels, num_classes):
        shuffled = positions[torch.randperm(len(positions), generator=generator)][1:]
        turn[shuffled] = (torch.arange(len(shuffled)) + 0.5) / len(positions)
    return turn


def _rarest_label(labels: Tensor) -> Tensor:
    """A class for each multi-hot row, to stratify by. Rows without a positive make one more class."""
    has_label = labels == 1
    rarest = torch.where(has_label, has_label.sum(0), len(labels) + 1).argmin(1)
    return rarest.where(has_label.any(1), labels.shape[1]).where(is_known(labels), NO_LABEL)


def long_tail_mask(labels: Tensor, num_classes: int, ratio: float, seed: int) -> Tensor:
    """Keeps a share of each class that falls geometrically from 1 for the first to 1/`ratio` for the last.

    This is how Cui et al. (2019) make long-tailed sets from balanced ones.
    """
    keep, generator = labels == NO_LABEL, generator_for(seed, "imbalance")
    for label, positions in enumerate(positions_by_class(labels, num_classes)):
        count = max(1, round(len(positions) * ratio ** (-label / max(1, num_classes - 1))))
        keep[positions[torch.randperm(len(positions), generator=generator)[:count]]] = True
    return keep


def without_small_classes(samples: Samples, classes: Sequence[str], min_images: int) -> tuple[Samples, list[str]]:
    """The samples and the names of the classes that have at least `min_images`, renumbered in order."""
    sizes = class_sizes(samples.labels, len(classes))
    if not (is_kept := sizes >= min_images).any():
        raise ConfigError(f"is {min_images}, but the largest class has {int(sizes.max())}. Lower it.", "min_images")
    changed = renumbered(samples, torch.where(is_kept, is_kept.cumsum(0) - 1, NO_LABEL))
    return changed.subset(changed.is_labeled == samples.is_labeled), list(itertools.compress(classes, is_kept.tolist()))


def class_sizes(labels: Tensor, num_classes: int) -> Tensor:
    """How many samples have each class, be the labels numbers or multi-hot."""
    if labels.ndim == 2:
        return (labels == 1).sum(0)
    return torch.bincount(labels - NO_LABEL, minlength=num_classes + 1)[1:]


def positions_by_class(labels: Tensor, num_classes: int) -> list[Tensor]:
    """The ascending positions of each class's samples."""
    counts = torch.bincount(labels - NO_LABEL, minlength=num_classes + 1)
    return list(labels.argsort(stable=True).split(counts.tolist()))[1:]
