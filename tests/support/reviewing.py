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

    def state(self):
        return self.get("api/state", tab=self.name).json

    def classes(self):
        return {each["name"]: each["count"] for each in self.state()["classes"]}

    def tiles(self, queue, **view):
        groups = self.get("api/page", queue=queue, **view).json["groups"]
        return {Path(tile["name"]).name: tile for group in groups for tile in group["tiles"]}

    def tile(self, name):
        return self.tiles("search", text=name)[name]

    def answer(self, tile, label):
        return self.post("answer", answers=[(self.tile(tile) if isinstance(tile, str) else tile) | {"label": label}])
