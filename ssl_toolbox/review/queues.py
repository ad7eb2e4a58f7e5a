"""Which images each view lists: the latest refit's opinions, on the labels as they are now."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.project.labels import DROPPED
from ssl_toolbox.review.likeness import Likeness
from ssl_toolbox.review.predictions import Predictions
from ssl_toolbox.review.search import Search, folded
from ssl_toolbox.review.standing import OF_COPIES, Label, Standing

_LEAST_DOUBT = 0.01  # of the labels that the suspects' queue goes on to, once the flagged ones are done
_MOST_SIMILAR = 300

Queue = Literal[
    "suspects", "disputed", "next", "unknown", "duplicates", "tests", "leaks", "outliers", "flaws",
    "answers", "skipped", "dropped", "class", "search", "similar", "lasso", "annotator",
]  # fmt: skip


class View(BaseModel):
    """What the grid is to show.

    Attributes:
        text: what to search for, or an annotator.
        number: the class, or the image that the others resemble.
        outline: the corners of a lasso on the map, as x and y in turn.
        past: the images at `offset` that were just shown. The page starts after those of them that are still listed.
    """

    queue: Queue
    text: str = ""
    number: NonNegativeInt = 0
    outline: Annotated[str, Field(pattern=r"^(-?\d{1,9} -?\d{1,9}( |$))*$")] = ""
    part: Literal["given", "predicted", "answered", "differing", "all"] = "given"
    order: Literal["doubtful", "sure"] = "doubtful"
    offset: NonNegativeInt = 0
    past: Annotated[str, Field(pattern=r"^(\d{1,9}( |$))*$")] = ""


class Queues:
    """An answer takes effect here at once, before the next refit.

    Attributes:
        codes, sets: each image's label, as in `Standing`. Where only annotators have spoken, it is their consensus.
        predicted: the model's prediction, as a position in `sets` too.
    """

    def __init__(self, standing: Standing, model: Predictions, likeness: Likeness, search: Search) -> None:
        self.standing, self.model, self.likeness, self._search = standing, model, likeness, search
        self.table, self.collection = model.table, model.result.collection
        self.sets = [*standing.sets, *(cast(list[int], standing.today(each)) for each in model.sets)]
        is_voted = self.table.voted & ~standing.answered & ~self.table.confirmed
        self.codes = np.where(is_voted, self.code_of(self.table.consensus), standing.codes)
        self.predicted, self.is_live = self.code_of(model.likeliest), standing.codes >= NO_LABEL
        self._unchecked, self._unlabeled = self.is_live & ~standing.answered, standing.codes == NO_LABEL

    def code_of(self, of_model: np.ndarray) -> np.ndarray:
        return np.where(of_model >= 0, of_model + len(self.standing.sets), of_model)

    def label_at(self, code: int) -> Label:
        return self.sets[code] if code >= 0 else None if code == NO_LABEL else "drop"

    def label(self, image: int) -> Label:
        return self.label_at(self.codes[image])

    @cached_property
    def waiting(self) -> dict[str, np.ndarray]:
        """Marks what each queue of single images has to ask, whether skipped or not."""
        is_training, suspect = self.standing.is_training, self._unchecked & self.model.suspect
        kinds = np.full(len(self.codes), "", object)
        kinds[list(self.model.audited.flaws)] = [each.issue for each in self.model.audited.flaws.values()]
        is_disputed, labels = self._unchecked & is_training & self.collection.is_disputed, self.standing.labels
        for row in (
            np.flatnonzero(is_disputed).tolist() if len(labels.numbers) < len(labels.name_of) else ()
        ):  # after a merge
            is_disputed[row] = len({tuple(label) for _, label in self.votes_on(row)}) > 1
        return {
            "suspects": suspect & is_training,
            "disputed": is_disputed,
            "next": self._unlabeled,
            "unknown": self._unlabeled & (self.model.unknown | self.standing.skipped_in("next")),
            "tests": suspect & ~is_training,
            "outliers": self._unchecked & (kinds == "outlier"),
            "flaws": self._unchecked & (kinds != "outlier") & (kinds != ""),
        }

    @cached_property
    def counts(self) -> dict[str, int]:
        counts = {queue: int(self._open(queue).sum()) for queue in self.waiting}
        cluster = self.table.duplicate_of  # one label serves all of one
        counts["next"] = len(np.setdiff1d(cluster[self._open("next")], cluster[self.codes >= 0]))
        counts |= {queue: len(self.listed(View(queue=queue))) for queue in ("answers", "skipped", "dropped")}
        return counts | {queue: len(groups) for queue, groups in self.copies.items()}

    @cached_property
    def class_sizes(self) -> dict[int, int]:
        codes, sizes = self.codes[self.standing.is_training], dict[int, int]()
        for code, size in enumerate(np.bincount(codes[codes >= 0]).tolist()):
            for number in self.sets[code] if size else ():
                sizes[number] = sizes.get(number, 0) + size
        return sizes

    @cached_property
    def look_alikes(self) -> list[list[int]]:
        is_open = self._open("unknown")
        groups = ([row for row in group if is_open[row]] for group in self.model.look_alikes)
        return sorted((group for group in groups if len(group) > 1), key=len, reverse=True)

    @cached_property
    def copies(self) -> dict[str, list[list[int]]]:
        """The groups of near-duplicates that await a decision, conflicts first: in training, and across splits."""
        clusters: dict[int, list[int]] = {}
        for row in self.model.duplicates.tolist():
            clusters.setdefault(self.table.duplicate_of[row], []).append(row)
        leaks = [sorted([row, *others], reverse=True) for row, others in self.model.audited.leaks.items()]
        found = {}
        for queue, groups in zip(OF_COPIES, (clusters.values(), leaks), strict=True):
            is_open = self.is_live & ~self.standing.skipped_in(queue)
            live = [own for group in groups if len(own := [row for row in group if is_open[row]]) > 1]
            found[queue] = sorted(live, key=self.has_conflict, reverse=True)
        return found

    def has_conflict(self, images: list[int]) -> bool:
        return len({tuple(self.sets[code]) for code in self.codes[images].tolist() if code >= 0}) > 1

    def listed(self, view: View) -> np.ndarray:
        """For any view but those of `copies`."""
        table, standing = self.table, self.standing
        match view.queue:
            case "suspects" if not self._open("suspects").any():
                others = self._unchecked & standing.is_training & ~standing.skipped_in("suspects") & ~table.voted
                return _largest_first(others & (table.wrong > _LEAST_DOUBT), table.wrong)
            case "suspects" | "tests" | "disputed":
                return _largest_first(self._open(view.queue), -table.right)
            case "next":
                return self.model.to_label[self._open("next")[self.model.to_label]]
            case "unknown":
                return _largest_first(self._open("unknown"), table.unknown_scores)
            case "outliers" | "flaws":
                is_open = self._open(view.queue)
                return np.array([row for row in self.model.audited.flaws if is_open[row]], int)
            case "answers":
                return _largest_first(standing.unsaved & standing.answered, standing.revisions)
            case "skipped":
                return np.array(list(standing.skipped)[::-1], int)
            case "dropped":
                return np.flatnonzero(standing.codes == DROPPED)
            case "class":
                return self._of_class(view)
            case "similar":
                return np.r_[view.number, self.likeness.nearest(view.number, self.is_live, _MOST_SIMILAR - 1)]
            case "lasso":
                return self._within(np.array(view.outline.split(), float).reshape(-1, 2))
            case "annotator":
                return self._voted_on(view.text, only_differing=view.part != "all")
        named = {
            number for name, number in standing.labels.numbers.items() if folded(name) == folded(view.text).strip()
        }
        found = self._search.matches(view.text) | self._having(self.codes, lambda own: bool(named.intersection(own)))
        return np.flatnonzero(found & (standing.codes >= DROPPED))

    def votes_on(self, image: int) -> list[tuple[str | None, list[int]]]:
        """Each annotator, if known, with their label."""
        return [(who, self.standing.numbers_in(text)) for who, text in self.collection.records[image].votes]

    def _open(self, queue: str) -> np.ndarray:
        return self.waiting[queue] & ~self.standing.skipped_in(queue)

    def _having(self, codes: np.ndarray, test: Callable[[list[int]], bool]) -> np.ndarray:
        return np.isin(codes, [code for code, own in enumerate(self.sets) if test(own)])

    def _of_class(self, view: View) -> np.ndarray:
        model, answered = self.model, self.standing.answered
        labeled, predicted = (
            self._having(each, lambda own: view.number in own) for each in (self.codes, self.predicted)
        )
        if view.part == "predicted":
            members, belief = predicted & self._unlabeled & ~model.unknown, model.confidence
        else:
            members = labeled & self.standing.is_training & (answered == (view.part == "answered"))
            # Where no label is in doubt, the cross-validated prediction still tells the typical from the odd.
            belief = 1e-3 * np.where(predicted, model.confidence, -model.confidence) + self.table.right
        return _largest_first(members, belief if view.order == "sure" else -belief)

    def _within(self, corners: np.ndarray) -> np.ndarray:
        """From the middle outwards."""
        from matplotlib.path import Path

        if (places := self.likeness.places) is None or len(corners) < 3:
            raise DataError("open the map, and draw around some images.")
        inside = Path(corners).contains_points(places) & self.is_live
        return _largest_first(inside, -np.square(places - corners.mean(0)).sum(1))

    def _voted_on(self, annotator: str, only_differing: bool) -> np.ndarray:
        records = enumerate(self.collection.records)
        rows = [row for row, each in records if any(who == annotator for who, _ in each.votes) and self.is_live[row]]
        return np.array(
            [n for n in rows if not only_differing or (annotator, self.label(n)) not in self.votes_on(n)], int
        )


def _largest_first(marks: np.ndarray, scores: np.ndarray) -> np.ndarray:
    images = np.flatnonzero(marks)
    return images[np.argsort(-scores[images], kind="stable")]
