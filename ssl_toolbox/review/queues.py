"""Which images a page of the grid holds, how they are grouped, and what is proposed for each."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.review.ledger import DROPPED, GONE, Ledger
from ssl_toolbox.review.outlook import PAGE, Outlook

FIRST_PAGE = 16  # images, each of which takes an action
_NEIGHBORS = 6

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

    def __init__(self, ledger: Ledger, outlook: Outlook) -> None:
        self.ledger, self.outlook = ledger, outlook

    def page(self, view: View) -> Json:
        if view.queue == "duplicates":
            clusters = self._open_clusters()
            return {"groups": self._cluster_groups(clusters), "total": len(clusters), "offset": 0}
        images = self._listed(view)
        size = FIRST_PAGE if view.queue == "next" and (self.outlook.guesses == NO_LABEL).all() else PAGE
        offset = view.offset if view.offset < len(images) else max(0, len(images) - size)
        shown = images[offset : offset + size].tolist()
        tiles = [self.tile(image, doubting=view.queue == "suspects") for image in shown]
        total = self._count_to_label() if view.queue == "next" and shown else len(images)
        return {"groups": self._grouped(tiles), "total": total, "offset": offset, "size": size}

    def counts(self) -> dict[str, int]:
        return {
            "suspects": len(self._suspects()),
            "next": self._count_to_label(),
            "duplicates": len(self._open_clusters()),
            "unknown": len(self._unknown()),
            "answers": len(self.ledger.file.labels),
            "dropped": int((self.ledger.labels == DROPPED).sum()),
            "skipped": int(self.ledger.skipped.sum()),
        }

    def status(self, image: int) -> Json:
        """What an answer changes of a tile."""
        ledger = self.ledger
        return {
            "id": image,
            "revision": int(ledger.revisions[image]),
            "label": ledger.label_of(image),
            "answered": bool(ledger.confirmed[image]),
            "unsaved": ledger.answer_of(image) is not None,
        }

    def tile(self, image: int, doubting: bool = False) -> Json:
        """Accepting it gives the `proposal`, and one click the `alternative`. `doubting` proposes to change a label."""
        outlook, tile = self.outlook, self.status(image)
        label, guess = tile["label"], self._name(outlook.guesses[image])
        suspect = bool(outlook.flagged[image]) and not tile["answered"]
        if tile["answered"]:
            proposal = None
        elif label is None:
            proposal = None if outlook.unknown[image] else guess
        else:
            proposal = self._name(outlook.suggested[image]) if doubting else label
        others = (label, guess, self._name(outlook.runners_up[image]))
        return tile | {
            "name": "/".join(PurePath(self.ledger.paths[image]).parts[-2:]),
            "proposal": proposal,
            "alternative": next((each for each in others if each not in (None, proposal, DROP)), None),
            "ticked": proposal is not None and (doubting or not suspect),
            "confidence": self._confidence(image, proposal, label),
            "suspect": suspect,
            "unknown": label is None and bool(outlook.unknown[image]),
            "byNames": label is None and bool(outlook.by_names[image]),
        }

    def details(self, image: int) -> Json:
        """What the large view adds: the grounds for a flag or a prediction, and the nearest labelled images."""
        ledger, outlook = self.ledger, self.outlook
        nearest = outlook.nearest(image, ledger.labels >= 0, _NEIGHBORS)
        copies = outlook.copies[(outlook.cluster[outlook.copies] == outlook.cluster[image]) & (outlook.copies != image)]
        return {
            "path": ledger.paths[image],
            "guess": self._name(outlook.guesses[image]),
            "confidence": float(outlook.confidence[image]),
            "wrong": float(outlook.wrong[image]),
            "suggested": self._name(outlook.suggested[image]),
            "nearest": [self.status(each) for each in nearest],
            "copies": [self.status(each) for each in copies[:_NEIGHBORS].tolist()],
        }

    def _listed(self, view: View) -> np.ndarray:
        ledger, outlook = self.ledger, self.outlook
        match view.queue:
            case "suspects":
                return _largest_first(self._suspects(), outlook.wrong)
            case "next":
                return outlook.to_label[self._waiting()[outlook.to_label]]
            case "unknown":
                return _largest_first(self._unknown(), outlook.unknown_scores)
            case "class":
                return self._of_class(view)
            case "answers":
                return np.array(ledger.answered()[::-1], dtype=int)
            case "dropped":
                return np.flatnonzero(ledger.labels == DROPPED)
            case _:
                return self._matching(view.text)

    def _waiting(self) -> np.ndarray:
        return (self.ledger.labels == NO_LABEL) & ~self.ledger.skipped

    def _suspects(self) -> np.ndarray:
        return np.flatnonzero(self.outlook.flagged & ~self.ledger.confirmed & ~self.ledger.skipped)

    def _unknown(self) -> np.ndarray:
        return np.flatnonzero(self.outlook.unknown & self._waiting())

    def _count_to_label(self) -> int:
        """One label serves a whole cluster of near-duplicates."""
        cluster, wanted = self.outlook.cluster, np.zeros(len(self.ledger.labels), bool)
        wanted[cluster[self._waiting()]] = True
        wanted[cluster[self.ledger.labels >= 0]] = False
        return int(wanted.sum())

    def _of_class(self, view: View) -> np.ndarray:
        ledger, outlook, number = self.ledger, self.outlook, self.ledger.number_of(view.text)
        guessed = np.isin(outlook.guesses, [n for n in range(len(outlook.classes)) if self._name(n) == view.text])
        if view.part == "predicted":
            members, belief = guessed & (ledger.labels == NO_LABEL) & ~outlook.unknown, outlook.confidence
        else:
            members = (ledger.labels == number) & (ledger.confirmed == (view.part == "answered"))
            # Where no label is in doubt, the cross-validated prediction still tells the typical from the odd.
            belief = 1e-3 * np.where(guessed, outlook.confidence, -outlook.confidence) - outlook.wrong
        return _largest_first(np.flatnonzero(members), belief if view.order == "sure" else -belief)

    def _matching(self, text: str) -> np.ndarray:
        """By the file's name and its folder's, as they are shown."""
        wanted, paths = text.strip().casefold(), self.ledger.paths
        found = (image for image, path in enumerate(paths) if wanted in path.casefold())
        ends = ((image, "/".join(paths[image].replace("\\", "/").rsplit("/", 2)[1:])) for image in found)
        images = np.array([image for image, end in ends if wanted in end.casefold()], dtype=int)
        return images[self.ledger.labels[images] != GONE]

    def _open_clusters(self) -> np.ndarray:
        """Those whose labels conflict, then those that hold a copy to decide on."""
        ledger, copies = self.ledger, self.outlook.copies
        members = copies[(ledger.labels[copies] >= NO_LABEL) & ~ledger.skipped[copies]]
        clusters, position, sizes = np.unique(self.outlook.cluster[members], return_inverse=True, return_counts=True)
        labelled = ledger.labels[members] >= 0
        pairs = np.unique(position[labelled] * len(ledger.classes) + ledger.labels[members][labelled])
        conflicting = np.bincount(pairs // max(1, len(ledger.classes)), minlength=len(clusters)) > 1
        undecided = (sizes > 1) & (np.bincount(position, ~ledger.confirmed[members], len(clusters)) > 0)
        return np.concatenate([clusters[conflicting], clusters[undecided & ~conflicting]])

    def _cluster_groups(self, clusters: np.ndarray) -> list[Json]:
        ledger, outlook, groups, room = self.ledger, self.outlook, list[Json](), PAGE
        for cluster in clusters[:PAGE]:
            members = outlook.copies[outlook.cluster[outlook.copies] == cluster]
            members = members[(ledger.labels[members] >= NO_LABEL) & ~ledger.skipped[members]]
            if not groups or len(members) <= room:
                groups.append(self._cluster_group(members.tolist()))
                room -= len(members)
        return groups

    def _cluster_group(self, members: list[int]) -> Json:
        """A conflict is settled on its most credible label. Of other duplicates, the one that says most is kept."""
        ledger, outlook = self.ledger, self.outlook

        def credit(image: int) -> tuple[bool, bool, bool, float]:
            label = ledger.label_of(image)
            agrees = label == self._name(outlook.guesses[image])
            return label is not None, bool(ledger.confirmed[image]), agrees, -float(outlook.wrong[image])

        best = max(members, key=credit)
        label = ledger.label_of(best)
        dissenting = {image for image in members if ledger.label_of(image) not in (label, None)}
        rest = sorted(set(members) - {best}, key=lambda image: (image not in dissenting, ledger.confirmed[image]))
        tiles = [self.tile(image) | {"confidence": None} for image in [best, *rest][:PAGE]]
        for tile in tiles:
            if dissenting:
                proposal = None if tile["answered"] and tile["label"] == label else label
            else:
                proposal = None if tile["id"] == best or tile["answered"] else DROP
            rival = ledger.label_of(min(dissenting)) if dissenting and tile["id"] not in dissenting else tile["label"]
            tile |= {"proposal": proposal, "ticked": proposal is not None, "alternative": rival if proposal else None}
            tile["kept"] = not dissenting and tile["id"] == best
        return {"kind": "conflict" if dissenting else "copies", "label": label, "tiles": tiles}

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
        points = self.outlook.advice.feature_index.places.coordinates.numpy()[
            self.outlook.rows[[t["id"] for t in tiles]]
        ]
        distances, order = np.linalg.norm(points[:, None] - points, axis=2), [0]
        while len(order) < len(tiles):
            distances[:, order[-1]] = np.inf
            order.append(int(distances[order[-1]].argmin()))
        return [tiles[position] for position in order]

    def _confidence(self, image: int, proposal: str | None, label: str | None) -> float | None:
        """In the model's prediction, in the given label, or in that label's being wrong."""
        if proposal is None:
            return None
        wrong = float(self.outlook.wrong[image])
        return float(self.outlook.confidence[image]) if label is None else 1 - wrong if proposal == label else wrong

    def _name(self, number: int) -> str | None:
        return None if number < 0 else self.ledger.current_name(self.outlook.classes[number])


def _largest_first(images: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return images[np.argsort(-scores[images], kind="stable")]
