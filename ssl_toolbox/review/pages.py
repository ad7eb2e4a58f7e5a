"""What the page draws: a grid's groups and suggestions, each image's status, the large view's facts, and the map."""

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import numpy as np

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.project.labels import DROPPED
from ssl_toolbox.review.predictions import PAGE
from ssl_toolbox.review.queues import Queue, Queues, View
from ssl_toolbox.review.standing import Label

PLAUSIBLE = 0.2  # a less likely suggestion is shown, but not ticked
_NEIGHBORS, _GROUPS_OF_UNKNOWN = 6, 3

Json = dict[str, Any]


class Pages:
    """A tile holds only a suggestion, which stays while its grid is open. What is true of it is in its `status`."""

    def __init__(self, queues: Queues) -> None:
        self.queues, self.standing, self.model, self.table = queues, queues.standing, queues.model, queues.table

    def page(self, view: View) -> Json:
        queues, queue = self.queues, view.queue
        if queue in queues.copies:
            return {"groups": self._copies(queue), "total": len(queues.copies[queue]), "offset": 0}
        images = queues.listed(view)
        size = self.model.batch_size if queue == "next" else PAGE
        offset = view.offset + int(np.isin(np.array(view.past.split(), int), images).sum())
        offset = offset if offset < len(images) else max(0, len(images) - size)
        tiles = [self._tile(image, queue) for image in images[offset : offset + size].tolist()]
        if queue == "unknown" and (alike := queues.look_alikes[:_GROUPS_OF_UNKNOWN]):
            groups = [
                {
                    "kind": "alike",
                    "size": len(own),
                    "tiles": [self._tile(row, queue) for row in own[: size // len(alike)]],
                }
                for own in alike
            ]
        elif queue == "similar" and not offset:
            groups = [{"kind": "source", "tiles": tiles[:1]}, *self._grouped(tiles[1:])]
        else:
            groups = self._grouped(tiles, by_flaw=queue in ("outliers", "flaws"))
        total = max(len(tiles), queues.counts["next"]) if queue == "next" and tiles else len(images)
        return {"groups": groups, "total": total, "offset": offset, "size": size}

    def page_as_it_was(self, queue: Queue, offers: dict[int, Json]) -> Json:
        """From the log, as the model has since learnt the answers that are now undone."""
        tiles = [
            self._tile(image, queue, each) | ({"ticked": False} if each["skipped"] else {})
            for image, each in sorted(offers.items(), key=lambda each: -(each[1]["confidence"] or 0))
        ]
        return {"groups": self._grouped(tiles, by_flaw=queue in ("outliers", "flaws")), "undone": True}

    def status(self, image: int) -> Json:
        standing = self.standing
        return {
            "id": image,
            "revision": int(standing.revisions[image]),
            "label": self.queues.label(image),
            "beforeDrop": standing.before_drop(image) if standing.codes[image] == DROPPED else None,
            "answered": bool(standing.answered[image]),
            "skipped": sorted(standing.skipped.get(image, ())),
        }

    def details(self, image: int) -> Json:
        """The grounds for a flag or a prediction, and the nearest labelled images."""
        queues, model, cluster = self.queues, self.model, self.table.duplicate_of
        nearest = queues.likeness.nearest(image, (queues.codes >= 0) & self.standing.is_training, _NEIGHBORS)
        duplicates = model.duplicates[(cluster[model.duplicates] == cluster[image]) & (model.duplicates != image)]
        return {
            "path": queues.collection.paths[image],
            "prediction": queues.label_at(queues.predicted[image]),
            "confidence": float(model.confidence[image]),
            "wrong": 1 - float(self.table.right[image]),
            "suggested": self._of_model(self.table.suggested[image]),
            "nearest": list(map(self.status, nearest.tolist())),
            "duplicates": list(
                map(self.status, [*model.audited.leaks.get(image, ()), *duplicates[:_NEIGHBORS].tolist()])
            ),
        }

    def map(self, places: np.ndarray) -> Json:
        """Columns of integers, for the images that are not dropped. Doubt is in percent."""
        queues, model, is_labeled = self.queues, self.model, self.queues.codes >= 0
        doubt = np.where(is_labeled, 1 - self.table.right, np.where(model.unknown, 1, 1 - model.confidence))
        columns = {
            "ids": np.arange(len(places)),
            "x": places[:, 0],
            "y": places[:, 1],
            "codes": np.where(is_labeled, queues.codes, np.where(model.unknown, NO_LABEL, queues.predicted)),
            "doubt": 100 * doubt * ~self.standing.answered,
            "splits": is_labeled.astype(int),
        }
        for split, (_, rows) in queues.collection.evaluated.items():
            columns["splits"][rows.start : rows.stop] = 2 + (split == "test")
        live = {name: each[queues.is_live].round().astype(int).tolist() for name, each in columns.items()}
        return live | {"sets": queues.sets, "spans": np.ptp(places, axis=0).clip(min=100).tolist()}

    def _tile(self, image: int, queue: Queue, offer: Json | None = None) -> Json:
        """Accepting it gives what is `suggested`, and one click the `alternative`."""
        queues, model, table = self.queues, self.model, self.table
        label, prediction, votes = queues.label(image), queues.label_at(queues.predicted[image]), queues.votes_on(image)
        is_answered, right = bool(self.standing.answered[image]), float(table.right[image])
        is_suspect, is_unknown = bool(model.suspect[image]) and not is_answered, label is None and model.unknown[image]
        suggested: Label
        if offer:
            suggested, confidence = self.standing.today(offer["suggested"]), offer["confidence"]
        elif is_answered or queue in ("unknown", *queues.copies) or (is_unknown and queue not in ("outliers", "flaws")):
            suggested, confidence = None, None
        elif queue in ("outliers", "flaws"):
            suggested, confidence = "drop", None
        elif label is None:
            suggested, confidence = prediction, float(model.confidence[image]) if prediction is not None else None
        elif is_suspect and queue in ("suspects", "tests") and not table.voted[image]:
            suggested, confidence = self._of_model(table.suggested[image]), 1 - right
        else:
            suggested, confidence = label, right
        by_votes = [list(each) for each, _ in Counter(tuple(own) for _, own in votes).most_common()]
        others = (label, *by_votes, prediction, self._of_model(model.runners_up[image]))
        # A label gives way only to a likelier one. A test label that follows the model would flatter its score.
        is_ticked = (confidence or 0) >= (PLAUSIBLE if label in (None, suggested) else 0.5) and queue != "tests"
        is_ticked &= queue in ("suspects", "disputed") or not is_suspect
        flaw, splits = model.audited.flaws.get(image), queues.collection.evaluated.items()
        return {
            "id": image,
            "name": "/".join(PurePath(queues.collection.paths[image]).parts[-2:]),
            "suggested": suggested,
            "confidence": confidence and min(1, max(0, confidence)),
            "ticked": queue in queues.copies or (is_ticked and image not in self.standing.skipped),
            "alternative": next((each for each in others if each not in (None, suggested, "drop")), None),
            "answer": label if is_answered and not offer else None,
            "suspect": is_suspect,
            "unknown": bool(is_unknown),
            "byNames": label is None and bool(model.by_names[image]),
            "votes": votes,
            "flaw": flaw and flaw.issue,
            "split": next((split for split, (_, rows) in splits if image in rows), None),
        }

    def _copies(self, queue: Queue) -> list[Json]:
        """The image to keep comes first: that of the test set, or else the one with the most credible label."""
        queues, groups, room = self.queues, list[Json](), PAGE

        def credit(image: int) -> tuple[bool, bool, float]:
            label = queues.label(image)
            return label is not None, label == queues.label_at(queues.predicted[image]), float(self.table.right[image])

        shown = set[int]()
        for members in queues.copies[queue][:PAGE]:
            if (not groups or len(members) <= room) and shown.isdisjoint(members):
                members = (members if queue == "leaks" else sorted(members, key=credit, reverse=True))[:PAGE]
                kind = "leak" if queue == "leaks" else "conflict" if queues.has_conflict(members) else "duplicates"
                groups.append({"kind": kind, "tiles": [self._tile(image, queue) for image in members]})
                room, shown = room - len(members), shown.union(members)
        return groups

    def _grouped(self, tiles: Iterable[Json], by_flaw: bool = False) -> list[Json]:
        groups: dict[str, Json] = {}
        for tile in tiles:
            label = tile["answer"] if tile["suggested"] is None else tile["suggested"]
            kind = "dropped" if label == "drop" else "unknown" if tile["unknown"] else "unsorted"
            head = {"kind": "class", "label": label} if isinstance(label, list) else {"kind": kind}
            head = {"kind": tile["flaw"]} if by_flaw and tile["flaw"] else head
            groups.setdefault(repr(head), head | {"tiles": []})["tiles"].append(tile)
        for group in (group for group in groups.values() if group["kind"] in ("unknown", "unsorted")):
            chain = self.queues.likeness.in_a_chain([tile["id"] for tile in group["tiles"]])
            group["tiles"] = [group["tiles"][position] for position in chain]
        return sorted(groups.values(), key=lambda group: (group["kind"] != "class", -len(group["tiles"])))

    def _of_model(self, code: np.ndarray) -> Label:
        return self.queues.label_at(int(self.queues.code_of(code)))
