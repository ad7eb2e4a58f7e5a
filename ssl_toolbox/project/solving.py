"""From the labels and the features to a model, and to the table of what it makes of each image."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import first_few
from ssl_toolbox.probe.active_learning import choose_to_label
from ssl_toolbox.probe.calibration import by_part, temperature_for
from ssl_toolbox.probe.classifier import FeatureClassifier
from ssl_toolbox.probe.estimate import Interval
from ssl_toolbox.probe.notices import notices_of
from ssl_toolbox.probe.outliers import MOST_GROUPED, look_alikes
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.probe.votes import Votes
from ssl_toolbox.probe.zero_shot import weight_of_names
from ssl_toolbox.project.collection import Collection
from ssl_toolbox.project.findings import AnnotatorRow, LabelIssue
from ssl_toolbox.project.inventory import Inventory
from ssl_toolbox.project.labels import Labels
from ssl_toolbox.project.table import Table

_LABELS_THAT_OUTWEIGH_NAMES = 10  # in each class


class Result:
    """Fills a `table` for the images `rows`.

    Attributes:
        solution: None until two classes have a label. Its rows are positions in `rows`.
        crowd: the solution, if it comes from annotators' votes.
        frozen: the solution without any tuned backbone. That has learnt the labels, so only this one gives figures.
        temperature: divides the solution's logits.
    """

    def __init__(
        self,
        collection: Collection,
        labels: Labels,
        inventory: Inventory,
        rows: np.ndarray,
        classifier: FeatureClassifier,
    ) -> None:
        self.inventory, table = inventory, Table.of(collection, inventory, labels)
        self.collection, self.labels, self.table, self.rows = collection, labels, table, rows
        self.features = features = collection.features_at(rows)
        self.targets, self.class_counts = labels.targets(labels.codes[rows]), labels.class_counts()
        self.confirmed = torch.from_numpy((labels.confirmed & (labels.codes >= 0))[rows])
        self.solution: Solution | None = None
        thumbnails, classes = collection.thumbnails_at(rows), range(len(labels.names))
        if np.count_nonzero(self.class_counts) < 2:
            self.feature_index = classifier.index_of(features, len(classes), thumbnails)
        else:
            groups = None if collection.groups is None else collection.groups[rows]
            classifier.fit(features, self.targets, groups, self.confirmed, classes, self._votes(), None, thumbnails)
            self.solution, self.feature_index = classifier.solution_, classifier.solution_.feature_index
        self.frozen, self.crowd, self.temperature = self.solution, self.solution if collection.votes else None, 1.0
        table.scored[rows], table.duplicate_of[rows] = True, rows[self.feature_index.duplicate_of.numpy()]
        if self.solution:
            self._fill(self.solution)
        self._names_weight = self._hear_names()

    def to_label(self, count: int, skip: np.ndarray | None = None, typical: bool = False) -> np.ndarray:
        """Unlabelled rows of the table, most useful first, but none that `skip` marks."""
        skipped, solution = None if skip is None else torch.from_numpy(np.flatnonzero(skip[self.rows])), self.solution
        if solution and not typical:
            return self.rows[solution.to_label(count, skipped).numpy()]
        codes, layer_weights = (
            torch.from_numpy(self.labels.codes[self.rows]),
            solution.layer_weights if solution else None,
        )
        doubt = (codes < 0).float().index_fill(0, codes[:0] if skipped is None else skipped, 0)
        return self.rows[
            choose_to_label(self.feature_index, layer_weights, (codes >= 0).nonzero()[:, 0], doubt, count).numpy()
        ]

    def issues(self) -> list[LabelIssue]:
        return self.table.issues(self.collection.paths)

    def look_alikes(self, marked: np.ndarray) -> list[list[int]]:
        """Groups of the marked rows, the largest first. They are seen from the centre of the labelled ones, if any."""
        order, layer = self.feature_index.order, self.features[:, -self.collection.widths[-1] :]
        positions = order[torch.from_numpy(marked[self.rows])[order]][:MOST_GROUPED].sort().values
        center = layer[(self.solution.rows if self.solution else order)[:CHUNK_ROWS]].float().mean(0)
        return [
            self.rows[positions[group].numpy()].tolist() for group in look_alikes(layer[positions].float() - center)
        ]

    def annotators(self) -> list[AnnotatorRow]:
        names = self.labels.names
        return [
            AnnotatorRow(
                self.collection.annotators[each.number],
                each.votes,
                Interval(each.accuracy, each.low, each.high),
                [(names[true], names[voted], times) for true, voted, times in each.mistakes],
            )
            for each in (self.crowd.annotators() if self.crowd else ())
        ]

    def with_backbone(self, tuned: Collection, classifier: FeatureClassifier) -> "Result":
        """The result with a tuned backbone's features as well, and as sure as this one.

        The labels would favour features that were trained on them, so those get an equal share beside the frozen ones.
        """
        weights = list(self.solution.mean_layer_weights) if self.solution else None
        if weights:  # its output stands just before the first backbone's
            weights.insert(-1, 1 / len(self.collection.backbone_names))
        classifier.set_params(widths=tuned.widths, layer_weights=weights)
        result = Result(tuned, self.labels, self.inventory, self.rows, classifier)
        result.frozen, result.crowd, table, frozen = self.solution, self.crowd, result.table, self.table
        table.frozen_predictions[:] = frozen.predictions
        # It may doubt a label that it was taught, but it cannot vouch for one.
        stands = (~frozen.flagged & (frozen.wrong > table.wrong)) | frozen.voted
        for name in ("wrong", "right", "flagged", "doubted", "suggested", "consensus"):
            getattr(table, name)[stands] = getattr(frozen, name)[stands]
        if self.solution and result.solution:
            sample = self.feature_index.order[:CHUNK_ROWS]
            own, wanted = (each._logits(sample) for each in (result, self))
            result.temper(temperature_for(own[0], (wanted[0] + wanted[1]).softmax(2), own[1]))
        return result

    def temper(self, temperature: float) -> None:
        """Sets the `temperature`, and with it the confidence of the unlabelled images."""
        self.temperature = temperature
        for part in torch.from_numpy(np.flatnonzero(self.table.labels[self.rows] == NO_LABEL)).split(CHUNK_ROWS):
            logits, offsets = self._logits(part)
            chances = (logits / temperature + offsets).softmax(2).gather(2, logits.argmax(2, keepdim=True))
            self.table.confidence[self.rows[part.numpy()]] = chances.prod(1)[:, 0]

    def _logits(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """With the offsets, both by sample, question and answer."""
        model, several = cast(Solution, self.solution).model, self.labels.multi_label
        return by_part(model.logits(self.features[positions].float()), several), by_part(model.offsets[None], several)

    def notices(self) -> list[str]:
        names = self.labels.names
        notices = notices_of(self.frozen, names) if self.frozen else []
        if self.solution and (
            empty := [f"'{name}'" for name, n in zip(names, self.class_counts, strict=True) if not n]
        ):
            notices.append(f"No image is labelled {first_few(empty)} yet, so the model never gives that answer.")
        if (self.table.zero_shot >= 0).any():
            notices.append(
                "Some suggestions are model-labelled from the class names, which now count for "
                f"{self._names_weight:.0%}. They are not answers, and the model does not learn from them."
            )
        return notices

    def _votes(self) -> Votes | None:
        if not (votes := self.collection.votes):
            return None
        names = [self.labels.label_map[name] for name in self.collection.source_labels]
        today = torch.from_numpy(Labels.recoded(votes.classes.numpy(), names, self.labels.names))
        return (
            replace(votes, classes=today)
            .without(torch.from_numpy(self.labels.codes < 0))
            .at(torch.from_numpy(self.rows))
        )

    def _fill(self, solution: Solution) -> None:
        table, rows, labeled = self.table, self.rows, self.rows[solution.rows.numpy()]
        fill(table, rows, solution, self.labels)
        if crowd := self.crowd:
            (consensus, right), votes = crowd.parts[0].posterior.consensus, crowd.parts[0].votes
            support = votes.samples.bincount(1.0 * (votes.classes == consensus[votes.samples]), votes.count)
            table.consensus[labeled], table.right[labeled], table.voted[labeled] = consensus, right, True
            table.doubted[labeled] = ((support == 0) | (right < 0.5)).numpy() & ~table.confirmed[labeled]

    def _hear_names(self) -> float:
        """Mixes zero-shot predictions in, as far as the labels bear them out, and returns their weight."""
        names, table, solution, weight = self.labels.names, self.table, self.solution, 1.0
        few = len(names) > 1 and min(self.class_counts) < _LABELS_THAT_OUTWEIGH_NAMES and not self.labels.multi_label
        if not (few and (self.targets == NO_LABEL).any() and (reader := self.collection.name_reader)):
            return 0.0
        output = self.features[:, -self.collection.widths[-1] :]
        if solution:
            given = self.targets[sample := solution.rows[:CHUNK_ROWS], None]
            classes, chances = solution.answers[0].classes[sample], solution.answers[0].probabilities[sample]
            by_names = reader.probabilities(output[sample], names).gather(1, given)[:, 0]
            weight = weight_of_names(by_names, (chances * (classes == given)).sum(1))
        for part in (self.targets == NO_LABEL).nonzero()[:, 0].split(CHUNK_ROWS):
            mixed, rows = weight * reader.probabilities(output[part], names), self.rows[part.numpy()]
            if solution:
                mixed += (1 - weight) * solution.model.logits(self.features[part]).softmax(1)
            table.zero_shot_confidence[rows], best = mixed.max(1)
            table.zero_shot[rows] = np.where(best.numpy() == table.predictions[rows], NO_LABEL, best)
        if not solution:
            table.predictions[:], table.confidence[:] = table.zero_shot, table.zero_shot_confidence
        return weight


def fill(table: Table, rows: np.ndarray, solution: Solution, labels: Labels) -> None:
    """The table's `rows` are the solution's samples."""
    labeled = rows[solution.rows.numpy()]
    if not solution.multi_label:
        table.runners_up[rows] = solution.answers[0].classes[:, 1]
    table.predictions[rows] = labels.codes_of(solution.predictions, table.texts)
    table.confidence[rows] = solution.confidence
    table.frozen_predictions[:] = table.predictions
    table.suggested[labeled] = labels.codes_of(solution.suggested, table.texts)
    table.wrong[labeled], table.right[labeled] = solution.wrong, 1 - solution.wrong
    table.flagged[labeled] = table.doubted[labeled] = solution.flagged
    table.unknown_scores[rows], table.cv_groups[rows] = solution.unknown_scores, rows[solution.cv_groups.numpy()]
    table.ood_groups[rows] = rows[solution.ood_groups.numpy()]
