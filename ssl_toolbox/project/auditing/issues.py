"""All that is wrong with a project's images and labels, in every split."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F

from ssl_toolbox.core.distributed.leading import on_every_rank
from ssl_toolbox.data.features.quality import quality_of
from ssl_toolbox.probe.outliers import outlier_scores
from ssl_toolbox.project.auditing.images import flaws_of, shortcuts_of
from ssl_toolbox.project.collection import Collection
from ssl_toolbox.project.findings import KINDS, Audit, Issue
from ssl_toolbox.project.solving import Result
from ssl_toolbox.project.table import Table


def audit_of(result: Result, held_out: Table | None) -> Audit:
    collection, paths = result.collection, result.collection.paths
    table = result.table.joined(held_out) if held_out else result.table
    splits = ["train" if record.label or record.votes else "unlabeled" for record in collection.records]
    for name, (_, rows) in collection.evaluated.items():
        splits[rows.start : rows.stop] = [name] * len(rows)

    def pair(kind: str, row: int, other: int) -> Issue:
        vectors = collection.features[[row, other], -collection.widths[-1] :].float()
        return Issue(
            paths[row],
            splits[row],
            kind,
            float(F.cosine_similarity(vectors[0], vectors[1], 0).clamp(0, 1)),
            paths[other],
        )

    issues = [Issue(paths[row], splits[row], "unreadable", 1.0) for row in collection.unreadable]
    issues += [
        Issue(paths[row], splits[row], "wrong_label", float(table.wrong[row])) for row in np.flatnonzero(table.flagged)
    ]
    issues += [pair("leak", row, other) for row, other in collection.leaks.items()]
    for path, row in collection.taken_out.items():
        issues.append(Issue(path, "train", "leak", 1.0, paths[row]))
    for row in np.flatnonzero(table.duplicate_of != np.arange(len(table.keys))).tolist():
        first = table.duplicate_of[row]
        issues.append(
            pair("leak" if first >= collection.count and splits[first] != splits[row] else "duplicate", row, first)
        )
    shortcuts: list[str] = []
    if collection.has_images:
        issues += (
            Issue(paths[row], splits[row], kind, score) for row, kind, score in _of_images(collection, table, shortcuts)
        )
    return Audit(
        sorted(issues, key=lambda each: (list(KINDS).index(each.issue), -round(each.score, 4), each.path)),
        held_out.issues(paths[collection.count :]) if held_out else [],
        shortcuts,
        dict(Counter([*splits, *["train"] * len(collection.taken_out)])),
    )


def _of_images(collection: Collection, table: Table, shortcuts: list[str]) -> Iterator[tuple[int, str, float]]:
    """Each row with a flaw, and adds to `shortcuts`. An image that a person has answered for is never named."""
    rows = np.flatnonzero(table.scored)
    quality = on_every_rank(quality_of, [collection.files[row] for row in rows], collection.pixel_range)
    rows, quality = rows[(measured := quality[:, 0].isfinite()).numpy()], quality[measured]
    sizes = torch.tensor([(collection.files[row].header or (1, 1))[:2] for row in rows]).float()
    likely = np.where(table.flagged, table.suggested, np.where(table.labels < 0, table.predictions, table.consensus))
    classes, is_trusted = torch.from_numpy(likely[rows]) + 1, torch.from_numpy(table.trusted[rows])

    # Without a model, nothing tells which images are of a kind that is smooth or dark by nature.
    scores = flaws_of(quality, sizes, classes) if classes.any() else {}
    is_sound = ~torch.stack([*(scores[kind] > 0.5 for kind in scores.keys() - {"odd_size"}), classes < 0]).any(0)
    sound = rows[is_sound.numpy()]
    layers = [layer[sound] for layer in collection.features.split(collection.widths, 1)[-2:]]
    outliers = outlier_scores(layers, classes[is_sound], torch.from_numpy(table.duplicate_of[sound]))
    scores["outlier"] = torch.zeros(len(rows)).masked_scatter(is_sound, outliers)
    for kind, own in scores.items():
        for position in (own > 0.5).nonzero()[:, 0].tolist():
            if not table.confirmed[rows[position]]:
                yield rows[position], kind, float(own[position])
    if is_trusted.any() and not collection.multi_label:
        shortcuts += shortcuts_of(quality[is_trusted], sizes[is_trusted], classes[is_trusted] - 1, table.texts)
