"""The table of a project's validation and test images."""

import numpy as np
import torch

from ssl_toolbox.probe.classifier import FeatureClassifier
from ssl_toolbox.probe.duplicates import join_groups
from ssl_toolbox.project.solving import Result, fill
from ssl_toolbox.project.table import Table

_MOST_LABELS = 10_000


def held_out_table(result: Result) -> Table | None:
    """Their labels are cross-validated together with the training labels, by a classifier that serves nothing else.

    The saved model could not judge them: where the test images differ from its own, it would flag its own mistakes.
    """
    collection, labels, count = result.collection, result.labels, result.collection.count
    if not (collection.evaluated and collection.has_images):
        return None
    table = Table.of_held_out(result.inventory, labels, result.table.texts)
    own = np.array(sorted(row for rows in labels.evaluated.values() for row in rows), int) - count
    order = result.feature_index.order
    sample = np.sort(order[torch.from_numpy(result.table.trusted[result.rows])[order]][:_MOST_LABELS].numpy())
    targets = torch.cat([result.targets[sample], labels.targets(table.labels[own], table.texts)])
    if not len(own) or len(labels.names) < 2:
        return table
    rows = np.concatenate([result.rows[sample], own + count])
    given = [collection.records[row].group for row in rows]
    confirmed = np.concatenate([result.table.confirmed[result.rows[sample]], table.confirmed[own]])
    classifier = FeatureClassifier(collection.widths).fit(
        collection.features[rows],
        targets,
        given,
        confirmed,
        range(len(labels.names)),
        None,
        None,
        collection.thumbnails_at(rows),
    )
    # The training rows are filled too, behind the table's own, and then cut off.
    places = np.concatenate([len(table.keys) + np.arange(len(sample)), own])
    wide = table.joined(result.table.at(result.rows[sample]))
    fill(wide, places, classifier.solution_, labels)
    wide.scored[own] = True
    for column, groups in (
        (wide.duplicate_of, classifier.solution_.feature_index.duplicate_of),
        (wide.cv_groups, classifier.solution_.cv_groups),
        (wide.ood_groups, classifier.solution_.ood_groups),
    ):
        column[own] = own[join_groups(torch.arange(len(own)), groups[len(sample) :]).numpy()]
    return wide.at(np.arange(len(table.keys)))
