"""A review's answer file, a full disk, and a client that answers as the page does."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.fitting import table

RED, GREEN, BLUE = "007", "=blé", "NA"


def on_disk(run, name="review_answers.csv"):
    """The answers by file name."""
    rows = table(run / name) if (run / name).exists() else []
    return {Path(row["path"]).name: row["label"].removeprefix("'") for row in rows}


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
