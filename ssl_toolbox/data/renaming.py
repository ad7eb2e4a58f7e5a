"""Renaming and merging classes, without a change to any source file."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import torch

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import first_few
from ssl_toolbox.data.samples import Samples, Source

logger = logging.getLogger(__name__)


def renamed(source: Source, new_names: Mapping[str, str]) -> Source:
    """The source with its classes under their new names. Those that come to share a name are one class."""
    names = [new_names.get(str(name), str(name)) for name in source.classes]
    if absent := new_names.keys() - set(map(str, source.classes)):
        logger.warning("There is no class %s to rename.", first_few(f"'{name}'" for name in sorted(absent)))
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    table = torch.tensor([*(numbers[name] for name in names), NO_LABEL])  # which NO_LABEL, as an index, picks

    def renumbered(samples: Samples | None) -> Samples | None:
        if samples is not None:
            samples = samples.relabeled(table[samples.labels])
            samples.truth = table[samples.truth]
        return samples

    splits = ("train", "unlabeled") if source.unseen_test_classes else ("train", "unlabeled", "val", "test")
    changed: dict = {split: renumbered(getattr(source, split)) for split in splits}
    return replace(source, classes=list(numbers), **changed)
