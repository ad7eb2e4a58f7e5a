"""Sets of labels as texts. Tables, answers and the review page then treat each set like a class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.data.tables.rows import join_labels, split_labels


def as_texts(sets: Tensor, names: Sequence[str], texts: list[str]) -> Tensor:
    """The position of each multi-hot row in `texts`, which gains those that it lacks; or `NO_LABEL`."""
    distinct, which = sets.unique(dim=0, return_inverse=True)
    numbers, found = {text: number for number, text in enumerate(texts)}, []
    for row in distinct.tolist():
        text = join_labels(name for name, present in zip(names, row, strict=True) if present == 1)
        if row[0] != NO_LABEL and text not in numbers:
            numbers[text] = len(texts)
            texts.append(text)
        found.append(NO_LABEL if row[0] == NO_LABEL else numbers[text])
    return torch.tensor(found, dtype=torch.long)[which]


def as_sets(labels: Tensor, texts: Sequence[str]) -> tuple[Tensor, list[str]]:
    """Undoes `as_texts`. The names of the columns come in the order in which the texts first have them."""
    members = [split_labels(text) for text in texts]
    names = list(dict.fromkeys(name for each in members for name in each))
    rows = [[int(name in each) for name in names] for each in members]
    return torch.tensor([*rows, [NO_LABEL] * len(names)], dtype=torch.long)[labels], names
