"""Files that are open, under the rules that `conftest.py` imposes on every test, and paths and text from Windows."""

import ast
import mmap
import ntpath
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from support.fitting import fill, table
from support.harness import tiny
from support.paths import ROOT

from ssl_toolbox import RunFolderError, atomic_write, fit, train
from ssl_toolbox.core.config.relocation import relocated
from ssl_toolbox.core.files import move, remove
from ssl_toolbox.core.outputs import check_replaceable
from ssl_toolbox.data.tables import paths
from ssl_toolbox.engine.checkpointing.run_folder import RunFolder
from ssl_toolbox.project import project

CLOSE_IT = "Close the program that has it open"
FEATURES = np.eye(4, dtype="f4")[np.arange(40) % 2] + np.random.default_rng(0).random((40, 4), dtype="f4") / 4
HALF_LABELED = FEATURES, np.where(np.arange(40) < 20, np.arange(40) % 2, -1)


def contents(out):
    return {path.name: path.read_bytes() for path in out.iterdir() if path.is_file()}


def replace(file):
    with atomic_write(file):
        pass


@pytest.mark.parametrize(
    "change",
    [
        replace,
        remove,
        lambda file: remove(file.parent),
        lambda file: move(file, file.with_name("new")),
        lambda file: move(file.parent, file.parent.with_name("new")),
    ],
)
@pytest.mark.parametrize("mapped", [False, True])
def test_a_file_in_use_stays_until_it_is_closed(tmp_path, change, mapped):
    (file := tmp_path / "folder/file").parent.mkdir()
    file.write_bytes(b"1")
    with ExitStack() as stack:
        opened = stack.enter_context(file.open("rb"))
        if mapped:
            stack.enter_context(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))
            opened.close()
        with pytest.raises(RunFolderError, match=CLOSE_IT):
            change(file)
    assert contents(file.parent) == {"file": b"1"}
    change(file)


def test_the_rules_hold_in_temporary_folders(tmp_path):
    scratch = tempfile.TemporaryDirectory(dir=tmp_path)
    with open(Path(scratch.name, "file"), "wb"), pytest.raises((PermissionError, NotADirectoryError)):
        exec("scratch.cleanup()", {"__name__": "ssl_toolbox.any", "scratch": scratch})


def test_a_file_that_a_scanner_holds_for_a_moment_is_replaced(tmp_path, monkeypatch):
    (file := tmp_path / "file").write_bytes(b"old")
    with file.open("rb") as scanner:
        monkeypatch.setattr("ssl_toolbox.core.files.time.sleep", lambda _: scanner.close())
        with atomic_write(file) as new:
            new.write(b"new")
    assert contents(tmp_path) == {"file": b"new"}


def test_an_unused_run_folder_is_removed(tmp_path):
    with RunFolder(tmp_path / "run"):
        pass
    assert not list(tmp_path.iterdir())


def test_a_run_outlives_a_reader_of_an_old_checkpoint(tmp_path, warnings_logged):
    train(tiny(), tmp_path)
    with (tmp_path / "checkpoint_00000004.pth.tar").open("rb"):
        assert train(tiny(train=dict(total_steps=9)), tmp_path, resume=True).metrics["step"] == 9
    assert "checkpoint_00000004.pth.tar cannot be removed" in warnings_logged()


def test_an_open_table_stops_a_command_before_its_work(tmp_path, monkeypatch):
    review = fit(HALF_LABELED, tmp_path).out / "to_label.csv"
    fill(review, {table(review)[0]["path"]: "drop"})
    before = contents(tmp_path)
    monkeypatch.setattr(project, "Collection", lambda *_: pytest.fail("the work began"))
    with review.open("rb"):
        with pytest.raises(RunFolderError, match=f"to_label.csv: .*{CLOSE_IT}"):
            fit(HALF_LABELED, tmp_path, corrections=review)
        with pytest.raises(RunFolderError, match=CLOSE_IT):
            check_replaceable(review, ["path"])
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["to_label.csv", ".unfinished/train.log"])
def test_a_file_that_is_opened_during_a_round_loses_neither_round(tmp_path, monkeypatch, name):
    review = fit(HALF_LABELED, tmp_path).out / "to_label.csv"
    fill(review, {table(review)[0]["path"]: "drop"})
    before = contents(tmp_path)
    with ExitStack() as other_program, monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_metrics", lambda *_: other_program.enter_context((tmp_path / name).open("a+b")))
        with pytest.raises(RunFolderError, match=f"cannot move .*{CLOSE_IT}"):
            fit(HALF_LABELED, tmp_path, corrections=review)
    assert contents(tmp_path) | {"answers.jsonl": b""} == before | {"answers.jsonl": b""}
    assert fit(HALF_LABELED, tmp_path, corrections=review).metrics["unlabeled"] == 19
    assert (tmp_path / "earlier-1/to_label.csv").read_bytes() == before["to_label.csv"]
    assert {path.name for path in tmp_path.glob(".*")} <= {".lock", ".cache"}


def test_a_project_from_windows_finds_its_photos(tmp_path):
    (tmp_path / "photos").mkdir()
    cfg = dict(written_in=r"C:\project\runs\a", root=r"C:\project\photos", far=r"D:\project\photos")
    assert relocated(cfg, tmp_path / "runs/a") == dict(root=str(tmp_path / "photos"), far=r"D:\project\photos")


def test_a_path_on_another_drive_stays_absolute(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(paths.os, "path", ntpath)
        found = [paths.relative_if_possible(image, r"C:\out") for image in (r"C:\photos\a.png", r"D:\a.png")]
    assert found == [r"..\photos\a.png", r"D:\a.png"]


def relies_on_the_locale(call):
    if any(keyword.arg == "encoding" for keyword in call.keywords):
        return False
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    if name == "open":
        is_builtin = isinstance(call.func, ast.Name)
        mode = call.args[is_builtin:][:1] or [ast.Constant("r")]
        return isinstance(mode[0], ast.Constant) and "b" not in mode[0].value
    return (name, len(call.args)) in (("read_text", 0), ("write_text", 1))


def test_no_text_file_is_in_the_locales_encoding():
    found = [
        f"{file}:{node.lineno}"
        for file in (ROOT / "ssl_toolbox").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call) and relies_on_the_locale(node)
    ]
    assert found == []
