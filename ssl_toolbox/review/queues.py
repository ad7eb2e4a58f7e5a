"""Which images a page of the grid holds, how they are grouped, and what is proposed for each."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.project.findings import errors_in_words
from ssl_toolbox.project.labels import DROPPED, UNREADABLE
from ssl_toolbox.review.answering import Answering
from ssl_toolbox.review.predictions import PAGE, Predictions

FIRST_PAGE = 16  # images, each of which takes an action
_NEIGHBORS = 6
_LEAST_DOUBT = 0.01  # of the labels that the suspects' queue goes on to, once the flagged ones are done

Json = dict[str, Any]
Queue = Literal["suspects", "next", "duplicates", "unknown", "class", "search", "answers", "dropped"]


class View(BaseModel):
    """`text` is the class, or what to search for. `part` and `order` are for a class."""

    queue: Queue
    text: str = ""
    part: Literal["given", "predicted", "answered"] = "given"
    order: Literal["doubtful", "sure"] = "doubtful"
    offset: int = Field(0, ge=0)


class Queues:
    """The latest refit's opinions, on the labels as they are now. So an answer takes effect before the next refit."""

    def __init__(self, answering: Answering, model: Predictions, unsaved: np.ndarray) -> None:
        """`unsaved` marks the images whose answer has changed since the last round, or has been undone."""
        self.answering, self.model, self.table = answering, model, model.table
        self.unsaved = unsaved & answering.labels.confirmed
        self.codes, self.confirmed, self.skipped = answering.labels.codes, answering.labels.confirmed, answering.skipped
        self.paths = answering.project.collection.paths[: len(self.codes)]

    def page(self, view: View) -> Json:
        if view.queue == "duplicates":
            clusters = self._open_clusters()
            return {"groups": self._cluster_groups(clusters), "total": len(clusters), "offset": 0}
        images = self._listed(view)
        size = FIRST_PAGE if view.queue == "next" and (self.model.likeliest == NO_LABEL).all() else PAGE
        offset = view.offset if view.offset < len(images) else max(0, len(images) - size)
        shown = images[offset : offset + size].tolist()
        tiles = [self.tile(image, view.queue == "suspects" and bool(self.table.flagged[image])) for image in shown]
        total = self._count_to_label() if view.queue == "next" and shown else len(images)
        return {"groups": self._grouped(tiles), "total": total, "offset": offset, "size": size}

    def counts(self) -> dict[str, int]:
        return {
            "suspects": len(self._suspects()),
            "next": self._count_to_label(),
            "duplicates": len(self._open_clusters()),
            "unknown": len(self._unknown()),
            "answers": int(self.unsaved.sum()),
            "dropped": int((self.codes == DROPPED).sum()),
            "skipped": int(self.skipped.sum()),
        }

    def errors_left(self) -> str:
        solution, unflagged = self.model.result.frozen, ~self.confirmed & ~self.table.flagged
        is_known = solution is not None and solution.noise_rate is not None
        return errors_in_words(float(self.table.wrong[unflagged].sum()) if is_known else None)

    def status(self, image: int) -> Json:
        """What an answer changes of a tile."""
        return {
            "id": image,
            "revision": int(self.answering.revisions[image]),
            "label": self.answering.label_of(image),
            "answered": bool(self.confirmed[image]),
            "unsaved": bool(self.unsaved[image]),
        }

    def tile(self, image: int, doubting: bool = False) -> Json:
        """Accepting it gives the `proposal`, and one click the `alternative`. `doubting` proposes to change a label."""
        model, tile = self.model, self.status(image)
        label, prediction = tile["label"], self._name(model.likeliest[image])
        suspect = bool(self.table.flagged[image]) and not tile["answered"]
        if tile["answered"]:
            proposal = None
        elif label is None:
            proposal = None if model.unknown[image] else prediction
        else:
            proposal = self._name(self.table.suggested[image]) if doubting else label
        others = (label, prediction, self._name(model.runners_up[image]))
        return tile | {
            "name": "/".join(PurePath(self.paths[image]).parts[-2:]),
            "proposal": proposal,
            "alternative": next((each for each in others if each not in (None, proposal, DROP)), None),
            "ticked": proposal is not None and (doubting or not suspect),
            "confidence": self._confidence(image, proposal, label),
            "suspect": suspect,
            "unknown": label is None and bool(model.unknown[image]),
            "byNames": label is None and bool(model.by_names[image]),
        }

    def details(self, image: int) -> Json:
        """What the large view adds: the grounds for a flag or a prediction, and the nearest labelled images."""
        model = self.model
        nearest = model.nearest(image, self.codes >= 0, _NEIGHBORS)
        duplicates = model.duplicates[
            (self.table.duplicate_of[model.duplicates] == self.table.duplicate_of[image]) & (model.duplicates != image)
        ]
        return {
            "path": self.paths[image],
            "prediction": self._name(model.likeliest[image]),
            "confidence": float(model.confidence[image]),
            "wrong": float(self.table.wrong[image]),
            "suggested": self._name(self.table.suggested[image]),
            "nearest": [self.status(each) for each in nearest],
            "duplicates": [self.status(each) for each in duplicates[:_NEIGHBORS].tolist()],
        }

    def _listed(self, view: View) -> np.ndarray:
        model = self.model
        match view.queue:
            case "suspects":
                flagged, doubted = self._suspects(), self._unchecked() & (self.table.wrong > _LEAST_DOUBT)
                return _largest_first(flagged if len(flagged) else np.flatnonzero(doubted), self.table.wrong)
            case "next":
                return model.to_label[self._waiting()[model.to_label]]
            case "unknown":
                return _largest_first(self._unknown(), self.table.unknown_scores)
            case "class":
                return self._of_class(view)
            case "answers":
                return _largest_first(np.flatnonzero(self.unsaved), self.answering.revisions)
            case "dropped":
                return np.flatnonzero(self.codes == DROPPED)
            case _:
                return self._matching(view.text)

    def _waiting(self) -> np.ndarray:
        return (self.codes == NO_LABEL) & ~self.skipped

    def _unchecked(self) -> np.ndarray:
        return ~self.confirmed & ~self.skipped

    def _suspects(self) -> np.ndarray:
        return np.flatnonzero(self.table.flagged & self._unchecked())

    def _unknown(self) -> np.ndarray:
        return np.flatnonzero(self.model.unknown & self._waiting())

    def _count_to_label(self) -> int:
        """One label serves a whole cluster of near-duplicates."""
        cluster, wanted = self.table.duplicate_of, np.zeros(len(self.codes), bool)
        wanted[cluster[self._waiting()]] = True
        wanted[cluster[self.codes >= 0]] = False
        return int(wanted.sum())

    def _of_class(self, view: View) -> np.ndarray:
        model, texts = self.model, self.answering.labels.texts
        if view.text not in texts:
            raise DataError(f"there is no class '{view.text}'.")
        number = texts.index(view.text)
        predicted = np.isin(model.likeliest, [n for n in range(len(self.table.texts)) if self._name(n) == view.text])
        if view.part == "predicted":
            members, belief = predicted & (self.codes == NO_LABEL) & ~model.unknown, model.confidence
        else:
            members = (self.codes == number) & (self.confirmed == (view.part == "answered"))
            # Where no label is in doubt, the cross-validated prediction still tells the typical from the odd.
            belief = 1e-3 * np.where(predicted, model.confidence, -model.confidence) - self.table.wrong
        return _largest_first(np.flatnonzero(members), belief if view.order == "sure" else -belief)

    def _matching(self, text: str) -> np.ndarray:
        """By the file's name and its folder's, as they are shown."""
        wanted, paths = text.strip().casefold(), self.paths
        found = (image for image, path in enumerate(paths) if wanted in path.casefold())
        ends = ((image, "/".join(paths[image].replace("\\", "/").rsplit("/", 2)[1:])) for image in found)
        images = np.array([image for image, end in ends if wanted in end.casefold()], dtype=int)
        return images[self.codes[images] != UNREADABLE]

    def _open_clusters(self) -> np.ndarray:
        """Those whose labels conflict, then those that hold a copy to decide on."""
        duplicates = self.model.duplicates
        members = duplicates[(self.codes[duplicates] >= NO_LABEL) & ~self.skipped[duplicates]]
        clusters, position, sizes = np.unique(self.table.duplicate_of[members], return_inverse=True, return_counts=True)
        labelled = self.codes[members] >= 0
        pairs = np.unique(position[labelled] * len(self.answering.labels.texts) + self.codes[members][labelled])
        conflicting = np.bincount(pairs // max(1, len(self.answering.labels.texts)), minlength=len(clusters)) > 1
        undecided = (sizes > 1) & (np.bincount(position, ~self.confirmed[members], len(clusters)) > 0)
        return np.concatenate([clusters[conflicting], clusters[undecided & ~conflicting]])

    def _cluster_groups(self, clusters: np.ndarray) -> list[Json]:
        model, groups, room = self.model, list[Json](), PAGE
        for cluster in clusters[:PAGE]:
            members = model.duplicates[self.table.duplicate_of[model.duplicates] == cluster]
            members = members[(self.codes[members] >= NO_LABEL) & ~self.skipped[members]]
            if not groups or len(members) <= room:
                groups.append(self._cluster_group(members.tolist()))
                room -= len(members)
        return groups

    def _cluster_group(self, members: list[int]) -> Json:
        """A conflict is settled on its most credible label. Of other duplicates, the one that says most is kept."""
        model = self.model

        def credit(image: int) -> tuple[bool, bool, bool, float]:
            label = self.answering.label_of(image)
            agrees = label == self._name(model.likeliest[image])
            return label is not None, bool(self.confirmed[image]), agrees, -float(self.table.wrong[image])

        best = max(members, key=credit)
        label = self.answering.label_of(best)
        dissenting = {image for image in members if self.answering.label_of(image) not in (label, None)}
        rest = sorted(set(members) - {best}, key=lambda image: (image not in dissenting, self.confirmed[image]))
        tiles = [self.tile(image) | {"confidence": None} for image in [best, *rest][:PAGE]]
        for tile in tiles:
            if dissenting:
                proposal = None if tile["answered"] and tile["label"] == label else label
            else:
                proposal = None if tile["id"] == best or tile["answered"] else DROP
            rival = (
                self.answering.label_of(min(dissenting))
                if dissenting and tile["id"] not in dissenting
                else tile["label"]
            )
            tile |= {"proposal": proposal, "ticked": proposal is not None, "alternative": rival if proposal else None}
            tile["kept"] = not dissenting and tile["id"] == best
        return {"kind": "conflict" if dissenting else "duplicates", "label": label, "tiles": tiles}

    def _grouped(self, tiles: Iterable[Json]) -> list[Json]:
        groups: dict[tuple[str, str | None], list[Json]] = {}
        for tile in tiles:
            label = tile["proposal"] or tile["label"]
            kind = "dropped" if label == DROP else "class" if label else "unknown" if tile["unknown"] else "unsorted"
            groups.setdefault((kind, label), []).append(tile)
        ordered = sorted(groups.items(), key=lambda group: (group[0][0] != "class", -len(group[1])))
        return [
            {"kind": kind, "label": label, "tiles": members if label else self._alike_together(members)}
            for (kind, label), members in ordered
        ]

    def _alike_together(self, tiles: Sequence[Json]) -> list[Json]:
        """Each is followed by the nearest of the rest, so that a run of them can be selected at once."""
        points = self.model.coordinates([tile["id"] for tile in tiles])
        distances, order = np.linalg.norm(points[:, None] - points, axis=2), [0]
        while len(order) < len(tiles):
            distances[:, order[-1]] = np.inf
            order.append(int(distances[order[-1]].argmin()))
        return [tiles[position] for position in order]

    def _confidence(self, image: int, proposal: str | None, label: str | None) -> float | None:
        """In the model's prediction, in the given label, or in that label's being wrong."""
        if proposal is None:
            return None
        wrong = float(self.table.wrong[image])
        return float(self.model.confidence[image]) if label is None else 1 - wrong if proposal == label else wrong

    def _name(self, number: int) -> str | None:
        return None if number < 0 else self.answering.labels.renamed(self.table.texts[number], self.table.numbers)


def _largest_first(images: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return images[np.argsort(-scores[images], kind="stable")]
