"""Renaming and merging classes, without a change to any source file."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import ConfigError, suggest
from ssl_toolbox.data.samples import Samples, Source


def renamed(source: Source, new_names: Mapping[str, str]) -> Source:
    """The source with its classes under their new names. Those that come to share a name are one class."""
    names = [new_names.get(str(name), str(name)) for name in source.classes]
    if absent := new_names.keys() - set(map(str, source.classes)):
        problem = f"there is no class '{min(absent)}'. {suggest(min(absent), map(str, source.classes))}"
        raise ConfigError(problem, "rename_classes")
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    new_numbers = torch.tensor([numbers[name] for name in names])
    splits = ("train", "unlabeled") if source.unseen_test_classes else ("train", "unlabeled", "val", "test")
    present = {split: samples for split in splits if (samples := getattr(source, split)) is not None}
    changed: dict = {split: renumbered(samples, new_numbers) for split, samples in present.items()}
    return replace(source, classes=list(numbers), **changed)


def renumbered(samples: Samples, new_numbers: Tensor) -> Samples:
    """The samples with class `c` called `new_numbers[c]` in labels, truth and votes. `NO_LABEL` removes a class."""
    table = torch.cat([new_numbers, torch.tensor([NO_LABEL])])  # which NO_LABEL, as an index, picks
    labels, truth = (
        _merged_columns(each, new_numbers) if samples.multi_label else table[each]
        for each in (samples.labels, samples.truth)
    )
    extras = dict(samples.extras)
    if "votes" in extras and "voters" in extras:
        extras["votes"] = table[extras["votes"]]
        extras["voters"] = extras["voters"].where(extras["votes"] != NO_LABEL, NO_LABEL)
    return Samples(samples.items, labels, truth=truth, extras=extras, names=samples.names, rows=samples.rows)


def _merged_columns(labels: Tensor, new_numbers: Tensor) -> Tensor:
    """A sample has a merged label if it had any of its parts."""
    stays = new_numbers != NO_LABEL
    merged = labels.new_full((len(labels), int(new_numbers.max()) + 1), NO_LABEL)
    return merged.scatter_reduce(1, new_numbers[stays].expand(len(labels), -1), labels[:, stays], "amax")
