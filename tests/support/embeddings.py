"""Synthetic embeddings whose true classes are known."""

import torch

from ssl_toolbox.core.batch import NO_LABEL


def rng(seed=0):
    return torch.Generator().manual_seed(seed)


def blobs(sizes, noise=1.0, width=48, draw=0):
    """Features and classes. Another `draw` gives new samples of the same classes."""
    generator = rng()
    classes = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    centers = torch.randn(len(sizes), width, generator=generator)
    scatter = torch.randn(len(classes), width, generator=rng(draw) if draw else generator)
    return 3 + centers[classes] + noise * scatter, classes


def first_of_each(classes, count):
    return torch.cat([(classes == one).nonzero()[:count, 0] for one in classes.unique()])


def labels_at(classes, rows):
    return torch.full_like(classes, NO_LABEL).index_copy(0, rows, classes[rows])


def few_labels(classes, count):
    return labels_at(classes, first_of_each(classes, count))


def untidy_set():
    """Three uneven classes with a tenth of their labels wrong and a third missing, and an unseen fourth class.

    Returns the features, true classes, labels, and the mark of one wrong label as confirmed.
    """
    features, truth = blobs([400, 150, 45, 80], noise=1.3, width=32, draw=1)
    rows = torch.arange(len(truth))
    labels = truth.where(rows % 10 > 0, (truth + 1) % 3).where((rows % 3 > 0) & (truth < 3), NO_LABEL)
    return features, truth, labels, rows == 10


def flagged_by(classifier):
    """A mask over the rows that it was fitted to."""
    mask = torch.zeros(len(classifier.solution_.labels), dtype=torch.bool)
    mask[[issue.row for issue in classifier.label_issues()]] = True
    return mask


TOO_LITTLE_TO_HOLD_OUT = [
    (torch.eye(2), [0, 1]),
    (torch.eye(5), [0, 1, -1, -1, -1]),
    (torch.eye(2).repeat(4, 1), [0, 1, 0, 1, 0, 1, -1, -1]),
    (torch.zeros(3, 1), [0, 1, -1]),
    (torch.eye(5), [1, 1, 1, 1, -1]),
]
