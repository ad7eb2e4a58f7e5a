"""Random sequences of answers, undoing and changes to the files, against a plain model of who has which label."""

import itertools
import os
import random
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.fitting import COLOURS, save, table

from ssl_toolbox import fit
from ssl_toolbox.project.inventory import _inode
from ssl_toolbox.project.settings import ProjectSettings


@dataclass(eq=False)
class File:
    picture: int
    folder: int | None  # a class's number, whatever its name is now
    name: str


def expected_label(file, acts):
    """`acts` are the standing answers, oldest first, as a file and a class's number or "drop"."""
    if [label for other, label in acts if other is file][-1:] == ["drop"]:
        return "drop"
    shared = [label for other, label in acts if other.picture == file.picture and label != "drop"]
    return shared[-1] if shared else file.folder


class World:
    """The user, who answers in the page and tidies the files while it is closed."""

    def __init__(self, base, seed, served):
        self.base, self.rng, self.served, self.review = base, random.Random(seed), served, ExitStack()
        self.counter, self.acts, self.undoable, self.away = itertools.count(), [], [], []
        self.folders, self.names = ["a", "b", "c"], ["a", "b", "c"]
        self.anchors = [self.new(folder) for folder in (0, 1, 2) * 5]  # which stay, so that no folder empties
        self.files = [self.new(folder) for folder in (0, 1, 2, None, None)]
        self.files += [self.new(folder, self.files[0].picture) for folder in (0, None)]

    def new(self, folder, picture=None, name=None):
        number = next(self.counter)
        file = File(number if picture is None else picture, folder, name or f"f{number}.png")
        self.write(file)
        return file

    def write(self, file):
        save(self.path(file), list(COLOURS)[file.picture % 3], file.picture)

    def path(self, file):
        return self.base / "photos" / ("unlabeled" if file.folder is None else self.folders[file.folder]) / file.name

    def restart(self):
        self.review.close()
        self.session, self.tab, _ = self.review.enter_context(self.served(self.base / "run"))

    def answer(self):
        file, label = self.rng.choice(self.files), self.rng.choice([0, 1, 2, "drop"])
        assert self.tab.answer(file.name, self.text(label)).json["refused"] == {}
        self.acts.append(act := [file, label])
        self.undoable.append(act)

    def undo(self):
        if self.undoable and self.undoable[-1] is not None:
            assert self.tab.undo().status_code == 200
            act = self.undoable.pop()
            self.acts = [each for each in self.acts if each is not act]

    def save(self):
        self.tab.post("save")
        self.session.settle()
        assert (self.tab.state()["problems"], self.tab.state()["unsaved"]) == ({}, False)
        rows = table(self.base / "run/labels.csv")
        sure = {"dropped": "drop", "predicted": None}
        assert {Path(row["path"]).name: sure.get(row["source"], row["label"]) for row in rows} == self.expected()

    def swap_class_names(self):
        one, other = self.rng.sample(range(3), 2)
        for old, new in (
            (self.names[one], "spare"),
            (self.names[other], self.names[one]),
            ("spare", self.names[other]),
        ):
            assert self.tab.rename(old, new).status_code == 200
        self.names[one], self.names[other] = self.names[other], self.names[one]
        self.undoable.append(None)

    def move(self):
        file, folder = self.rng.choice(self.files), self.rng.choice([0, 1, 2, None])
        old, has_label = self.path(file), any(it.picture == file.picture and label != "drop" for it, label in self.acts)
        if has_label and folder is not None and folder != file.folder and expected_label(file, self.acts) != "drop":
            self.acts.append([file, folder])
        file.folder = folder
        os.renames(old, self.path(file))

    def swap_file_names(self):
        one, other = self.rng.sample(self.files, 2)
        if one.picture != other.picture:  # or nobody could tell
            for file in (one, other):
                self.path(file).unlink()
            one.name, other.name = other.name, one.name
            for file in (one, other):
                self.write(file)

    def rename_folder(self):
        number, name = self.rng.randrange(3), f"class {next(self.counter)}"
        (self.base / "photos" / self.folders[number]).rename(self.base / "photos" / name)
        self.folders[number] = self.names[number] = name

    def replace(self):
        if gone := self.delete():
            self.files.append(self.new(gone.folder, name=gone.name))

    def delete(self):
        if len(self.files) > 3:
            self.away.append(file := self.files.pop(self.rng.randrange(len(self.files))))
            self.path(file).unlink()
            return file

    def bring_back(self):
        pictures = [each.picture for each in self.away]
        for file in [each for each in self.away if pictures.count(each.picture) == 1][:1]:
            self.away.remove(file)
            file.name = f"f{next(self.counter)}.png"
            self.files.append(file)
            self.write(file)

    def text(self, label):
        return self.names[label] if isinstance(label, int) else label

    def expected(self):
        return {file.name: self.text(expected_label(file, self.acts)) for file in [*self.anchors, *self.files]}


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", 3))))
def test_the_project_agrees_with_the_model_after_every_step(run, served, tmp_path, seed):
    world = World(tmp_path, seed, served)
    fit(tmp_path / "photos", tmp_path / "run", backbone=ProjectSettings.read(run).backbone, image_size=16)
    in_page = [world.answer] * 7 + [world.undo] * 2 + [world.save, world.restart, world.swap_class_names]
    on_disk = [world.move] * 3 + [
        world.swap_file_names,
        world.rename_folder,
        world.replace,
        world.delete,
        world.bring_back,
    ]
    with world.review:
        world.restart()
        for step in range(50):
            act = world.rng.choice(in_page + on_disk)
            act()
            if act in on_disk:
                world.restart()
            shown = {name: tile["label"] for name, tile in world.tab.tiles("search", text=".png").items()}
            assert shown == world.expected(), f"after step {step}, {act.__name__}"


def test_a_file_keeps_its_identity_when_moved_but_not_when_its_inode_is_written_anew(tmp_path):
    (file := tmp_path / "a.png").write_bytes(b"same")
    first = _inode(str(file))
    moved = file.rename(tmp_path / "b.png")
    assert _inode(str(moved)) == first
    os.utime(moved, (1, 1))
    assert _inode(str(moved)) != first
