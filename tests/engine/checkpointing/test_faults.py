"""A run is killed, or its disk fills up or turns read-only, at any moment."""

import errno
import io
import itertools
import json
import os
import random
import resource
import shutil
import signal
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest
from support.harness import tiny
from support.resuming import assert_same_end
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ssl_toolbox import RunFolderError, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.testing import Ranks
from ssl_toolbox.testing.contract import first_difference

RUN = tiny(
    data=dict(val_size=40), train=dict(eval_step=2, trainer=dict(type="FixMatch", threshold=0.1, DA=dict(da_len=3)))
)
SAVING = ("run_folder.py", "checkpoint.py", "files.py", "serialization.py")
WATCHED = (*SAVING, "training.py", "loop.py", "learner.py", "journal.py", "transcript.py")


def train_watched(out, at_each_line):
    """A line of the loop or of saving is a moment that, unlike a time, is the same on every machine."""

    def trace(frame, event, _):
        file = os.path.basename(frame.f_code.co_filename)
        if event == "line":
            at_each_line(file)
        return trace if file in WATCHED else None

    sys.settrace(trace)
    try:
        train(RUN, out)
    finally:
        sys.settrace(None)


def kill_runs(folder):
    """Returns the exit status of 20 runs: 8 are killed in any watched line, and 12 in the lines that handle files."""
    train(RUN, folder / "whole")  # also fills the caches that would make the first run's lines differ
    lines = []
    train_watched(folder / "watched", lines.append)
    generator, statuses = random.Random(0), []
    moments = [
        moment
        for files, count in ((WATCHED[4:], 8), (SAVING[:3], 8), (SAVING[3:], 4))
        for moment in generator.sample([number for number, file in enumerate(lines) if file in files], count)
    ]
    for number, moment in enumerate(moments):
        if not (child := os.fork()):
            passed = itertools.count(-moment)
            try:
                train_watched(
                    folder / str(number), lambda _, passed=passed: next(passed) or os.kill(os.getpid(), signal.SIGKILL)
                )
            finally:
                os._exit(0)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    return statuses


def figures(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    return metrics["loss"], metrics["reported"], [(entry["step"], entry["loss"]) for entry in metrics["history"]]


def test_runs_killed_at_twenty_moments_resume_to_the_same_end(tmp_path, warnings_logged):
    with Ranks(1, kill_runs, tmp_path) as ranks:
        assert ranks.results(timeout=1200) == [[-signal.SIGKILL] * 20]
    whole, killed = tmp_path / "whole", [tmp_path / str(number) for number in range(20)]
    assert sum(any(out.glob(".*.pth.tar.*.partial")) for out in killed) >= 4
    assert (
        len({read_checkpoint(out / "checkpoint.pth.tar")["step"] for out in killed if any(out.glob("checkpoint.*"))})
        > 2
    )
    for out in killed:
        train(RUN, out, resume=True)
        assert_same_end(whole / "checkpoint.pth.tar", out / "checkpoint.pth.tar")
        assert (
            first_difference(*(read_checkpoint(run / "model_best.pth.tar")["networks"] for run in (whole, out))) is None
        )
        assert figures(out) == figures(whole)
        assert not list(out.glob(".*"))
    assert "Falling back" not in warnings_logged()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(tiny(), tmp_path_factory.mktemp("original")).out


@pytest.fixture
def halfway(original, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(original / "checkpoint_00000004.pth.tar", tmp_path / "run/checkpoint.pth.tar")
    return tmp_path / "run"


@pytest.fixture
def fill_disk(monkeypatch):
    """Call it with a pattern of file names, and the range of their bytes in which writing fails, a byte a try."""

    def fill(pattern, start, stop=sys.maxsize):
        real_open, used = io.open, 0

        class Cramped(io.FileIO):
            def write(self, content):
                nonlocal used
                if start <= used < stop:
                    used += 1
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                count = super().write(content[: start - used] if used < start else content)
                used += count
                return count

        def cramped_open(path, mode="r", buffering=-1, *others, **keywords):
            name = "" if isinstance(path, int) else os.path.basename(os.fsdecode(path))
            if mode not in ("wb", "ab") or not fnmatch(name, pattern):
                return real_open(path, mode, buffering, *others, **keywords)
            file = Cramped(os.fsdecode(path), mode)
            return io.BufferedWriter(file) if buffering else file

        monkeypatch.setattr(io, "open", cramped_open)

    return fill


@pytest.mark.parametrize(
    ("name", "room"),
    [("checkpoint.pth.tar", 0), ("checkpoint.pth.tar", 20_000), ("model_best.pth.tar", 9000), ("metrics.json", 9)],
)
def test_a_full_disk_names_the_file_and_leaves_the_checkpoint_whole(
    halfway, original, fill_disk, monkeypatch, name, room
):
    fill_disk(f".{name}*", room)
    with pytest.raises(RunFolderError, match=f"cannot write .*{name}: No space left on device.* Free some space"):
        train(tiny(), halfway, resume=True)
    assert read_checkpoint(halfway)["step"] == (8 if name == "metrics.json" else 4)
    assert not list(halfway.glob(".*"))
    assert "No space left" in (halfway / "train.log").read_text()
    monkeypatch.undo()
    assert_same_end(original, train(tiny(), halfway, resume=True).out)


@pytest.mark.parametrize(("pattern", "room"), [("train.log", 100), ("events.*", 0), ("events.*", 300)])
def test_training_goes_on_without_its_log_or_tensorboard(halfway, original, fill_disk, capsys, pattern, room):
    fill_disk(pattern, room)
    train(tiny(log=dict(tensorboard=True)), halfway, resume=True)
    assert_same_end(original, halfway)
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "No space left on device" in line]
    assert fnmatch(warning, f"warning: cannot write {halfway}/{pattern}: *")


def test_the_log_catches_up_once_there_is_room(halfway, fill_disk):
    fill_disk("train.log", 100, 104)
    train(tiny(), halfway, resume=True)
    log = (halfway / "train.log").read_text()
    assert [log.count(text) for text in ("chosen anew", "FixMatch, seed 1", "Resuming at", "No space", "Done")] == [
        1
    ] * 5


def test_tensorboard_shows_each_step_once_after_a_resume(tmp_path):
    cfg = tiny(log=dict(tensorboard=True, interval=2))
    train(cfg, tmp_path)
    (tmp_path / "checkpoint_00000004.pth.tar").replace(tmp_path / "checkpoint.pth.tar")
    train(cfg, tmp_path, resume=True)
    assert [event.step for event in EventAccumulator(str(tmp_path)).Reload().Scalars("train/loss")] == [2, 4, 6, 8]


def resume_with_small_files(out):
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    with pytest.raises(RunFolderError, match=r"cannot write .*\.pth\.tar: File too large"):
        train(tiny(), out, resume=True)


def test_the_kernels_own_refusal_leaves_the_checkpoint_whole(halfway):
    with Ranks(1, resume_with_small_files, halfway) as ranks:
        ranks.results()
    assert read_checkpoint(halfway)["step"] == 4
    assert not list(halfway.glob(".*"))


def read_only_after(changes, folder, patch):
    """Permissions would not stop root, so each call that changes the folder fails as on a read-only mount."""
    left = itertools.count(changes, -1)

    def guard(owner, name, is_change=lambda *_, **__: True):
        real = getattr(owner, name)

        def guarded(path, *arguments, **keywords):
            if str(path).startswith(f"{folder}/") and is_change(*arguments, **keywords) and next(left) <= 0:
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
            return real(path, *arguments, **keywords)

        patch.setattr(owner, name, guarded)

    guard(Path, "open", lambda mode="r", *_, **__: "r" not in mode)
    for name in ("unlink", "replace", "link"):
        guard(os, name)


def test_a_folder_may_turn_read_only_at_any_change(original, tmp_path):
    cfg, messages = tiny(train=dict(total_steps=9), log=dict(progress=False)), []
    for changes in itertools.count():
        out = shutil.copytree(original, tmp_path / str(changes))
        (out / ".checkpoint.pth.tar.1.partial").touch()
        with pytest.MonkeyPatch.context() as patch:
            read_only_after(changes, out, patch)
            try:
                train(cfg, out, resume=True)
                break
            except RunFolderError as error:
                messages.append(str(error))
        assert read_checkpoint(out / "checkpoint.pth.tar")["step"] in (8, 9)
    assert len(messages) > 10
    assert all(
        fnmatch(text, f"cannot * {tmp_path}/*: Read-only file system.* Make the folder writable*") for text in messages
    )
