"""A project's folder, in which a round replaces the last one only when it is whole, and nothing is lost."""

import hashlib
import json
import logging
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from ssl_toolbox.core.checkpoint import BEST, LATEST, METRICS, leave_out_shared
from ssl_toolbox.core.errors import CheckpointError, RunFolderError
from ssl_toolbox.core.files import atomic_write, move, remedy_for, remove, remove_partials, require_closed
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.data.tables.corrections import GATHERED, REVIEWED
from ssl_toolbox.engine.checkpointing.run_folder import CONFIG, LOG
from ssl_toolbox.engine.stopping import StopRequest
from ssl_toolbox.migrations import fit_folders

logger = logging.getLogger(__name__)

ANSWERS, CACHE, FINETUNING = "answers.jsonl", ".cache", ".finetuning"
SETTINGS, RECIPE, REPORT, TABLE, CORRECTIONS = "fit_plan.json", "recipe.py", "report.html", "table.npz", GATHERED
ISSUES, PREDICTIONS, TO_LABEL, TO_VOTE = "label_issues.csv", "predictions.csv", "to_label.csv", "to_vote.csv"
ANNOTATORS, VALIDATION = "annotator_ranking.csv", "kept_from_finetuning.csv"
TUNED, TUNED_BACKBONE = "tuned_backbone", "backbone.pth.tar"  # a folder of the round, and the checkpoint in it
LABELS = ("labels.csv", "fit_labels.csv")  # a list of the user's own may well have the usual name
ISSUE_LISTS = ("issues.csv", "fit_issues.csv")
RECIPE_HEADER = "# Written by `ssl-toolbox fit`. `ssl-toolbox train --cfg` on this file trains the same model again.\n"

_ROUND = "round.json"
_TYPED = (CORRECTIONS, ISSUES, TO_LABEL, TO_VOTE, REVIEWED)
_RESULTS = (
    *_TYPED,
    REPORT,
    VALIDATION,
    PREDICTIONS,
    ANNOTATORS,
    TABLE,
    "guesses.npz",
    SETTINGS,
    METRICS,
    CONFIG,
    LOG,
    TUNED,
)
# A round is written under the first name. The second says that it is whole, and the third that it may move in.
_UNFINISHED, _FINISHED, _MOVING_IN, _MOVED_OUT = ".unfinished", ".finished", ".moving-in", ".moved-out"


def is_fit_folder(folder: Path) -> bool:
    is_ours = (recipe := folder / RECIPE).is_file() and recipe.read_bytes().startswith(RECIPE_HEADER.strip().encode())
    return is_ours or "digests" in manifest(folder)


def require_project(out: Path) -> None:
    if not out.is_dir():
        raise RunFolderError(f"there is no folder {out}. Give the one that `ssl-toolbox fit` wrote.")
    if not is_fit_folder(out) and not (out / ANSWERS).exists():
        raise RunFolderError(f"{out} is not a folder that `ssl-toolbox fit` wrote. Run fit first.")


@contextmanager
def held(out: Path) -> Iterator[None]:
    """Keeps other fits and reviews out. Refuses a folder that cannot be written, or holds someone else's files."""
    lock = filelock.FileLock(out / ".lock", timeout=0, thread_local=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise RunFolderError(f"another run or review is writing into {out}. End it, or choose another --out.") from None
    except OSError as error:
        raise RunFolderError(f"cannot write into {out}: {error.strerror}. {remedy_for(error)}") from error
    try:
        _swap(out)  # which a kill may have cut short
        if not is_fit_folder(out) and (taken := _results_in(out)):
            raise RunFolderError(f"{out} holds {taken[0].name}, which fit would replace. Choose another --out.")
        require_closed(_results_in(out))
        for each in (out, out / CACHE, out / "inputs"):
            remove_partials(each)
        yield
    finally:
        lock.release()
        if not is_fit_folder(out):
            with suppress(OSError, RunFolderError):
                remove(out / CACHE)
                (out / ".lock").unlink(missing_ok=True)
                out.rmdir()


def rounds(out: Path) -> list[Path]:
    """The folders of the finished rounds, oldest first. The last is `out` itself."""
    archives = [path for path in out.glob("earlier-*") if path.name.removeprefix("earlier-").isdecimal()]
    return sorted(archives, key=lambda path: int(path.name.removeprefix("earlier-"))) + [out] * is_fit_folder(out)


def manifest(home: Path) -> dict[str, Any]:
    """A round's `id`, and the `digests` of the files that it wrote; empty for a round that predates the answer log."""
    with suppress(OSError, ValueError):
        return json.loads((home / _ROUND).read_bytes())
    return {}


def typed_files(home: Path) -> list[Path]:
    """The files of a round that people type answers into, in the order in which their answers count."""
    files = [
        file
        for file in (home / CORRECTIONS, *_own_labels(home), *(home / name for name in _TYPED[1:]), *_own_issues(home))
        if file.exists()
    ]
    return sorted(files, key=lambda file: file.stat().st_mtime_ns) if manifest(home) else files


def is_untouched(file: Path) -> bool:
    if not (known := manifest(file.parent)):
        return fit_folders.is_untouched(file)
    return known["digests"].get(file.name) == _digest(file.read_bytes())


def issues_name(out: Path) -> str:
    return ISSUE_LISTS[(out / ISSUE_LISTS[0]).exists() and out / ISSUE_LISTS[0] not in _own_issues(out)]


def labels_name(out: Path) -> str:
    return LABELS[(out / LABELS[0]).exists() and out / LABELS[0] not in _own_labels(out)]


@contextmanager
def new_stage(out: Path) -> Iterator[Path]:
    """The folder that a round is written into."""
    remove(out / _UNFINISHED)
    try:
        yield made_folder(out / _UNFINISHED)
    finally:
        shutil.rmtree(out / _UNFINISHED, ignore_errors=True)


def finish_round(stage: Path, files: dict[str, bytes], outcome: bytes) -> bool:
    """Adds these files, and puts the round in the last one's place, unless that had the same `outcome`."""
    out, digests = stage.parent, {name: _digest(content) for name, content in {**files, "": outcome}.items()}
    present = [*files, *(path.name for path in stage.glob("*.pth.tar"))]
    if manifest(out).get("digests", {}).get("") == digests[""] and all((out / name).exists() for name in present):
        remove(out / FINETUNING)
        return False
    for name, content in {**files, _ROUND: json.dumps({"id": uuid.uuid4().hex, "digests": digests}).encode()}.items():
        with atomic_write(stage / name) as file:
            file.write(content)
    with StopRequest():  # a signal now comes too late
        move(stage, out / _FINISHED)
        _swap(out)
    return True


def link_best(folder: Path) -> None:
    """Makes the best checkpoint another name of the latest, where the file system can."""
    link = folder / f".{BEST}.partial"
    with suppress(OSError):
        link.hardlink_to(folder / LATEST)
        link.replace(folder / BEST)
    with suppress(OSError):  # it is still there if the best is open, or was that name already
        link.unlink()


def _swap(out: Path) -> None:
    """Puts a finished round in the place of the last one. It can be cut short anywhere, and called again."""
    finished, moving_in, moved_out = out / _FINISHED, out / _MOVING_IN, out / _MOVED_OUT
    if finished.exists():
        try:
            _move(_results_in(out), moved_out)
        except RunFolderError:  # a file is open in another program
            _move(list(moved_out.glob("*")), out)
            move(finished, out / _UNFINISHED)
            raise
        move(finished, moving_in)
    if moving_in.exists():
        _move(list(moving_in.iterdir()), out)
        if moved_out.exists():
            numbers = [int(path.name.removeprefix("earlier-")) for path in rounds(out)[:-1]]
            move(moved_out, archive := out / f"earlier-{max(numbers, default=0) + 1}")
            logger.info("The earlier results are now in %s.", archive)
            _keep_one_backbone(out, archive)
        remove(out / FINETUNING)
        remove(moving_in)


def _keep_one_backbone(out: Path, archive: Path) -> None:
    """It is nearly all of a checkpoint's size. A round without settings stays as it is."""
    if (archive / SETTINGS).exists() and (archive / LATEST).exists() and (out / LATEST).exists():
        twins = (archive / BEST).exists() and (archive / BEST).samefile(archive / LATEST)
        with suppress(CheckpointError, RunFolderError, RuntimeError, OSError):  # then it merely stays large
            leave_out_shared(archive / LATEST, out / LATEST, "encoder.")
        if twins:
            link_best(archive)


def _move(paths: Sequence[Path], folder: Path) -> None:
    for path in paths:
        move(path, made_folder(folder) / path.name)


def _results_in(out: Path) -> list[Path]:
    """A model's exports leave with it. The two files that make the folder a round go last."""
    patterns = (*_RESULTS, "*.pth.tar", "events.out.*", *["*.onnx"] * is_fit_folder(out), _ROUND, RECIPE)
    return _own_labels(out) + _own_issues(out) + [path for pattern in patterns for path in sorted(out.glob(pattern))]


def _own_labels(home: Path) -> list[Path]:
    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            words = re.findall(rb"\w+", file.readline(1000).replace(b"\0", b""))
        return path.name in manifest(home).get("digests", ()) or words[:4] == b"path label source confidence".split()

    return [path for path in (home / name for name in LABELS) if path.is_file() and is_ours(path)]


def _own_issues(home: Path) -> list[Path]:
    return [
        home / name for name in ISSUE_LISTS if name in manifest(home).get("digests", ()) and (home / name).is_file()
    ]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
