"""What the model makes of each sample under a set of labels. `fit` writes it down, and `review` keeps it up to date."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import first_few
from ssl_toolbox.models.encoders.class_names import NameReader
from ssl_toolbox.probe.active_learning import diverse_batch
from ssl_toolbox.probe.classifier import FeatureClassifier
from ssl_toolbox.probe.multi_label import SetSolution
from ssl_toolbox.probe.notices import notices_of
from ssl_toolbox.probe.ood import UNKNOWN
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.probe.zero_shot import weight_of_names
from ssl_toolbox.project.findings import LabelIssue, LabelRow, LabelSource, Prediction
from ssl_toolbox.project.label_texts import as_sets, as_texts
from ssl_toolbox.project.survey import Survey, class_sizes, label_issues

_LABELS_THAT_OUTWEIGH_NAMES = 10  # in each class


class Adviser:
    """Holds the features, and all that does not depend on the labels. One thread at a time may ask it."""

    def __init__(self, found: Survey, classifier: FeatureClassifier) -> None:
        self.found = found
        self.classifier = classifier.set_params(widths=found.encoder.widths if found.encoder else None)

    def advise(
        self, labels: Tensor | None = None, classes: Sequence[str] | None = None, confirmed: Tensor | None = None
    ) -> "Advice":
        """For the survey's own `answers`, or for these: a position in `classes` for each sample, or `NO_LABEL`."""
        found = self.found
        labels, classes = found.answers[0] if labels is None else labels, classes or found.answers[1]
        return Advice(self, labels, list(classes), found.confirmed if confirmed is None else confirmed)

    @cached_property
    def name_reader(self) -> NameReader | None:
        encoder = self.found.encoder
        return None if encoder is None else NameReader.of(self.found.config["model"]["backbone"], encoder)


class Advice:
    """Each tensor has a row per sample. Later advice leaves it as it is.

    Attributes:
        classes: with multi-label data, the texts of their sets: those given, and then those that are predicted.
        names, class_counts: the classes themselves, and how many samples have each.
        solution: None until two classes have a label.
        guesses, confidence: the likeliest class, or `NO_LABEL`, and its probability; cross-validated if labelled.
        runners_up: the next likeliest.
        by_names: marks the predictions that the class names decided, rather than the labels.
        names_weight: how much the names still count, from 0 to 1.
        wrong: the probability that the given label is wrong.
        flagged, suggested: the labels worth a look, and the likeliest other class of each.
    """

    def __init__(self, adviser: Adviser, labels: Tensor, classes: list[str], confirmed: Tensor) -> None:
        found, count = adviser.found, len(labels)
        self.found, self.labels, self.classes, self.confirmed = found, labels, classes, confirmed
        targets, self.names = as_sets(labels, classes) if found.data.multi_label else (labels, classes)
        self.class_counts, self.runners_up = class_sizes(targets, len(self.names)), torch.full_like(labels, NO_LABEL)
        self.guesses, self.confidence = torch.full_like(labels, NO_LABEL), torch.zeros(count)
        self.wrong, self.suggested = torch.zeros(count), labels.clone()
        self.flagged, self.by_names = torch.zeros(count, dtype=torch.bool), torch.zeros(count, dtype=torch.bool)
        self.names_weight = 0.0
        self.solution: Solution | SetSolution | None = None
        if self.class_counts.count_nonzero() < 2:
            self.feature_index = adviser.classifier.index_of(found.features, len(self.names))
        else:
            known = (found.samples.extras.get("group"), confirmed, range(len(self.names)), *self._votes())
            self._take(adviser.classifier.fit(found.features, targets, *known).solution_)
        few = len(classes) > 1 and self.class_counts.min() < _LABELS_THAT_OUTWEIGH_NAMES
        if few and not found.data.multi_label and (labels == NO_LABEL).any() and adviser.name_reader:
            self._hear_names(adviser.name_reader)

    @property
    def crowd(self) -> Solution | None:
        """The solution, if it comes from annotators' votes."""
        return self.solution if isinstance(self.solution, Solution) and "votes" in self.found.samples.extras else None

    @property
    def unknown_scores(self) -> Tensor:
        return self.solution.unknown_scores if self.solution else torch.zeros(len(self.labels))

    def to_label(self, count: int, skip: Tensor | None = None) -> Tensor:
        """Unlabelled rows, most useful first, and none of the rows in `skip`."""
        if self.solution:
            return self.solution.to_label(count, skip)
        return diverse_batch(self.feature_index, self.labels, count, skip)

    def issues(self) -> list[LabelIssue]:
        samples = self.found.samples.relabeled(self.labels)
        return label_issues(samples, self.classes, self.flagged, self.suggested, self.wrong)

    def predictions(self, rows: Sequence[int]) -> dict[int, Prediction]:
        """With an empty label where there is no prediction, or the sample is unlike any class."""
        columns = (self.guesses, self.confidence, self.unknown_scores, self.by_names)
        chosen = zip(rows, *(column[list(rows)].tolist() for column in columns), strict=True)
        return {
            row: Prediction(
                self.found.names[row],
                self.classes[guess] if guess != NO_LABEL and (named or score <= UNKNOWN) else "",
                confidence,
                score,
            )
            for row, guess, confidence, score, named in chosen
        }

    def label_rows(self, predictions: dict[int, Prediction]) -> list[LabelRow]:
        """A row for every image, with `predictions` for those that have no label."""
        rows, found = [], self.found
        labels, doubted, chances = self._best_labels()
        columns = (each.tolist() for each in (labels, self.confirmed, doubted, chances))
        for row, (name, label, confirmed, flagged, right) in enumerate(zip(found.names, *columns, strict=True)):
            if label == NO_LABEL:
                guess = predictions[row]
                rows.append(LabelRow(name, guess.label, "predicted", guess.confidence if guess.label else None))
            else:
                source: LabelSource = "corrected" if confirmed else "suspect" if flagged else "given"
                rows.append(LabelRow(name, self.classes[label], source, right))
        return rows + [LabelRow(name, "", "dropped", None) for name in (*found.data.dropped, *found.data.unreadable)]

    def notices(self) -> list[str]:
        notices = notices_of(self.solution.posterior, self.classes) if isinstance(self.solution, Solution) else []
        if self.solution and (empty := [f"'{self.names[n]}'" for n in (self.class_counts == 0).nonzero()[:, 0]]):
            notices.append(f"No image is labelled {first_few(empty)} yet, so the model never gives that answer.")
        if self.by_names.any():
            notices.append(
                "Some suggestions are model-labelled from the class names, which now count for "
                f"{self.names_weight:.0%}. They are not answers, and the model does not learn from them."
            )
        return notices

    def _best_labels(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each sample's label, whether it is in doubt, and the probability that it is right."""
        labels, doubted, chances = self.labels.clone(), self.flagged.clone(), 1 - self.wrong
        if crowd := self.crowd:
            consensus, right = crowd.posterior.consensus
            voted = (crowd.votes.classes == consensus[:, None]).any(1)
            labels[crowd.rows], doubted[crowd.rows], chances[crowd.rows] = consensus, ~voted | (right < 0.5), right
        return labels, doubted, chances

    def _votes(self) -> tuple[Tensor | None, Tensor | None]:
        """The annotators' votes in today's classes, except where an answer has replaced them."""
        found = self.found
        if "votes" not in found.samples.extras:
            return None, None
        standing, numbers = (
            ~self.confirmed & (self.labels != NO_LABEL),
            {name: n for n, name in enumerate(self.classes)},
        )
        today = torch.tensor([*(numbers.get(name, NO_LABEL) for name in found.data.classes), NO_LABEL])
        today[found.samples.labels[standing]] = self.labels[standing]  # which follows a class that was renamed
        return today[found.samples.extras["votes"]].where(standing[:, None], NO_LABEL), found.samples.extras["voters"]

    def _take(self, solution: Solution | SetSolution) -> None:
        self.solution, self.feature_index, rows = solution, solution.feature_index, solution.rows
        self.wrong[rows], self.flagged[rows] = solution.wrong, solution.flagged
        if isinstance(solution, SetSolution):
            self.guesses, self.confidence = (
                as_texts(solution.predictions, self.names, self.classes),
                solution.top_predictions[1],
            )
            self.suggested[rows] = as_texts(solution.suggested, self.names, self.classes)
        else:
            self.guesses, self.confidence = (each[:, 0].clone() for each in solution.top_predictions)
            self.runners_up, self.suggested[rows] = solution.top_predictions[0][:, 1].clone(), solution.suggested

    def _hear_names(self, reader: NameReader) -> None:
        """Mixes the predictions for unlabelled samples with zero-shot ones, as far as the labels bear those out."""
        features, solution = self.found.features, self.solution if isinstance(self.solution, Solution) else None
        output = features[:, -len(self.feature_index.bases[-1].center) :]
        self.names_weight = 1.0
        if solution:
            rows = solution.rows[:CHUNK_ROWS]
            by_names = reader.probabilities(output[rows], self.classes).gather(1, self.labels[rows, None])[:, 0]
            classes, probabilities = (each[rows] for each in solution.top_predictions)
            self.names_weight = weight_of_names(by_names, (probabilities * (classes == self.labels[rows, None])).sum(1))
        for rows in (self.labels == NO_LABEL).nonzero()[:, 0].split(CHUNK_ROWS):
            mixed = self.names_weight * reader.probabilities(output[rows], self.classes)
            if solution:
                mixed += (1 - self.names_weight) * solution.model.logits(features[rows]).softmax(1)
            best = mixed.max(1)
            differs = best.indices != self.guesses[rows]
            self.by_names[rows], self.runners_up[rows[differs]] = differs, self.guesses[rows[differs]]
            self.guesses[rows[differs]], self.confidence[rows[differs]] = best.indices[differs], best.values[differs]
