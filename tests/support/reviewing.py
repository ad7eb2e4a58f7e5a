"""A review's answers, a full disk, and a client that answers as the page does."""

import errno
import json
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.fitting import table

RED, GREEN, BLUE = "007", "=blé", "NA"


def on_disk(run, name=None):
    """The answers by file name: in a table, or else the page's latest in the log, read as `docs/formats.md` says."""
    if name:
        return {Path(row["path"]).name: row["label"].removeprefix("'") for row in table(run / name)}
    _, *entries = map(json.loads, (run / "answers.jsonl").read_text().splitlines())
    undone, names, answers = {entry.get("undo") for entry in entries}, {}, {}
    for entry in (entry for number, entry in enumerate(entries) if number not in undone):
        names |= dict(entry.get("names", []))
        for each in entry.get("answers", []) if entry["via"] == "review page" else []:
            given = answers.setdefault(Path(each["path"]).name, [])
            given.pop() if each["label"] is None else given.append(each["label"])
    latest = {file: given[-1] for file, given in answers.items() if given}
    return {file: it if it == "drop" else ";".join(sorted(map(names.get, it))) or "none" for file, it in latest.items()}


@contextmanager
def full_disk():
    def refuse(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", refuse)
        yield


class Tab:
    def __init__(self, client, token, name):
        self.client, self.base, self.name = client, f"/{token}/", name

    def get(self, path, **query):
        return self.client.get(self.base + path, query_string=query)

    def post(self, path, **body):
        return self.client.post(f"{self.base}api/{path}", json={"tab": self.name, **body})

    def state(self, *ids):
        return self.get("api/state", tab=self.name, ids=" ".join(map(str, ids))).json

    def numbers(self):
        state = self.state()
        return {state["names"][str(each["number"])]: each["number"] for each in state["classes"]}

    def classes(self):
        return dict(zip(self.numbers(), (each["count"] for each in self.state()["classes"]), strict=True))

    def tiles(self, queue, **view):
        return self.tiles_of(self.get("api/page", queue=queue, **view).json)

    def tiles_of(self, page):
        """By file name, each with its status, and with labels as text."""
        tiles = [tile for group in page["groups"] for tile in group["tiles"]]
        state = self.state(*(tile["id"] for tile in tiles))
        for tile, status in zip(tiles, state["statuses"], strict=True):
            tile |= status | {"offer": tile["suggested"]}
            for key in (key for key in ("label", "suggested", "alternative") if isinstance(tile[key], list)):
                tile[key] = ";".join(sorted(state["names"][str(number)] for number in tile[key])) or "none"
        return {Path(tile["name"]).name: tile for tile in tiles}

    def tile(self, name):
        return self.tiles("search", text=name)[name]

    def answer(self, tile, label, queue="search", **more):
        tile, numbers = self.tile(tile) if isinstance(tile, str) else tile, self.numbers()
        label = [numbers[label]] if isinstance(label, str) and label in numbers else label
        return self.post("answer", answers=[tile | {"label": label, "suggested": tile["offer"]} | more], queue=queue)

    def create(self, name):
        return self.post("answer", new_class=name)

    def rename(self, old, new):
        return self.post("rename", number=self.numbers()[old], name=new)

    def merge(self, old, into):
        return self.post("merge", number=self.numbers()[old], into=self.numbers()[into])

    def undo(self):
        return self.post("undo", entry=self.state()["undo"])
