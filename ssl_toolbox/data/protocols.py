"""Making a benchmark's unlabelled data imperfect: long tails, and classes that no label shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.errors import ConfigError, suggest
from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.data.renaming import renumbered
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.splits import positions_by_class

Ratio = Annotated[float, Field(ge=1)]


@dataclass
class LongTail:
    """Labelled and unlabelled sets that share no sample, and fall geometrically from the first class to the last.

    This is the protocol of Kim et al., 2020 (arXiv 2007.08844).

    Attributes:
        labeled, unlabeled: how many samples of each kind the largest class has.
        ratio: of the largest labelled class to the smallest.
        unlabeled_ratio: the same among the unlabelled; by default `ratio`.
        reverse: the rarest labelled class is the commonest unlabelled one.
    """

    labeled: PositiveInt
    unlabeled: PositiveInt
    ratio: Ratio
    unlabeled_ratio: Ratio | None = None
    reverse: bool = False

    def masks(self, labels: Tensor, classes: Sequence[str], seed: int) -> tuple[Tensor, Tensor]:
        """The labelled samples and the unlabelled ones, which include all that had no label."""
        sizes = _falling(self.labeled, self.ratio, len(classes))
        pool_sizes = _falling(self.unlabeled, self.unlabeled_ratio or self.ratio, len(classes))
        pool_sizes = pool_sizes[::-1] if self.reverse else pool_sizes
        if not sizes[-1]:
            raise ConfigError(f"leaves the class '{classes[-1]}' no label. Make it at least {self.ratio:g}.", "labeled")
        is_labeled, in_pool = torch.zeros(len(labels), dtype=torch.bool), labels == NO_LABEL
        generator, members = generator_for(seed, "long tail"), positions_by_class(labels, len(classes))
        for name, positions, size, pool_size in zip(classes, members, sizes, pool_sizes, strict=True):
            if size + pool_size > len(positions):
                raise ConfigError(
                    f"needs {size} labelled and {pool_size} unlabelled images of the class '{name}', which has "
                    f"{len(positions)} to train on. Lower 'labeled' or 'unlabeled'."
                )
            shuffled = positions[torch.randperm(len(positions), generator=generator)]
            is_labeled[shuffled[:size]], in_pool[shuffled[size : size + pool_size]] = True, True
        return is_labeled, in_pool


def _falling(largest: int, ratio: float, count: int) -> list[int]:
    """Rounded down, as in the published splits."""
    return [int(largest * ratio ** (-rank / max(1, count - 1)) + 1e-9) for rank in range(count)]


def with_unknown_classes(source: Source, unknown: Sequence[str | int]) -> Source:
    """Those classes, by name or number, stay only as unlabelled images. Their truth is a class beyond the last."""
    names = [str(name) for name in source.classes]
    if source.train.multi_label or source.unseen_test_classes:
        raise ConfigError("needs one label an image, and a test set of the same classes. Remove this key.")
    for each in unknown:
        if each not in (names if isinstance(each, str) else range(len(names))):
            raise ConfigError(f"there is no class {each!r}. {suggest(str(each), names)}")
    is_known = torch.tensor([name not in unknown and number not in unknown for number, name in enumerate(names)])
    if (count := int(is_known.sum())) < 2:
        raise ConfigError(f"leaves {count} of the {len(names)} classes, and training needs two. Name fewer.")
    numbers = torch.where(is_known, is_known.cumsum(0) - 1, NO_LABEL)

    def converted(samples: Samples | None, keeps_unknown: bool) -> Samples | None:
        if samples is None:
            return None
        changed = renumbered(samples, numbers)
        changed.truth = changed.truth.where((samples.truth == NO_LABEL) | (changed.truth != NO_LABEL), count)
        return changed if keeps_unknown else changed.subset(changed.is_labeled == samples.is_labeled)

    splits = ("train", "unlabeled", "val", "test")
    changed: dict = {split: converted(getattr(source, split), split in splits[:2]) for split in splits}
    return replace(source, classes=[name for name, known in zip(names, is_known, strict=True) if known], **changed)
