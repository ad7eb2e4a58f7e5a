"""The folder that `fit` writes into. A second fit there loses neither the first one's results nor anyone's answers."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from ssl_toolbox.core.checkpoint import BEST, LATEST, METRICS, leave_out_shared
from ssl_toolbox.core.errors import CheckpointError, DataError, Interrupted, RunFolderError, first_few
from ssl_toolbox.core.files import move, remedy_for, remove, require_closed
from ssl_toolbox.core.outputs import begins_with, made_folder
from ssl_toolbox.data.tables.corrections import GATHERED, REVIEWED, read_corrections
from ssl_toolbox.engine.checkpointing.run_folder import CONFIG, LOG, RunFolder
from ssl_toolbox.engine.stopping import StopRequest

logger = logging.getLogger(__name__)

RECIPE, REPORT, CORRECTIONS = "recipe.py", "report.html", GATHERED
ISSUES, PREDICTIONS, TO_LABEL, GUESSES = "label_issues.csv", "predictions.csv", "to_label.csv", "guesses.npz"
LABELS, LABEL_COLUMNS = "labels.csv", ("path", "label", "source", "confidence")
ANNOTATORS, TO_VOTE = "annotator_ranking.csv", "to_vote.csv"
HELD_OUT = "kept_from_finetuning.csv"
PLAN, ANSWERS = "fit_plan.json", REVIEWED
REVIEW_FILES = (ISSUES, TO_LABEL, TO_VOTE)
RECIPE_HEADER = "# Written by `ssl-toolbox fit`. `ssl-toolbox train --cfg` on this file trains the same model again.\n"

_RESULTS = (
    REPORT,
    CORRECTIONS,
    HELD_OUT,
    ISSUES,
    PREDICTIONS,
    TO_LABEL,
    ANNOTATORS,
    TO_VOTE,
    GUESSES,
    ANSWERS,
    PLAN,
    METRICS,
    CONFIG,
    LOG,
    "*.pth.tar",
    "events.out.*",
    RECIPE,
)
_OTHER_LABELS = "fit_labels.csv"
_LOCK = ".lock"
# A round is written under the first name. The second says that it is whole, and the third that it may move in.
_UNFINISHED, _FINISHED, _MOVING_IN, _MOVED_OUT = ".unfinished", ".finished", ".moving-in", ".moved-out"


def is_fit_folder(folder: Path) -> bool:
    recipe = folder / RECIPE
    return recipe.is_file() and recipe.read_bytes().startswith(RECIPE_HEADER.strip().encode())


@contextmanager
def held(out: Path) -> Iterator[None]:
    """Keeps other fits and reviews out. Refuses a folder that cannot be written, or holds someone else's files."""
    lock = filelock.FileLock(out / _LOCK, timeout=0, thread_local=False)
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
        yield
    finally:
        lock.release()
        if not is_fit_folder(out):
            with suppress(OSError):
                (out / _LOCK).unlink(missing_ok=True)
                out.rmdir()


def correction_files(given: Sequence[str | Path], out: Path, section: Mapping[str, Any]) -> list[str]:
    """The given review files, after the answers that their own runs, and the run in `out`, had been given."""
    files = [Path(file).expanduser().resolve() for file in given]
    for review in filled_in(out):
        if review not in files:
            raise RunFolderError(f"{review} has been filled in. Pass it to --corrections, or choose another --out.")
    if files and not (answers := read_corrections(files)):
        logger.warning("The corrections change nothing: no row has anything in its 'label' column.")
    elif files:
        logger.info("Read answers for %d samples.", len(answers))
    earlier = []
    for folder in dict.fromkeys([*(file.parent for file in files), out.resolve()]):
        if is_fit_folder(folder) and (folder / CORRECTIONS).exists():
            # Feature vectors go by row number, which means nothing in another array.
            if section["type"] != "Features" or Path(section["train"]).name in (folder / RECIPE).read_text("utf-8"):
                logger.info("The earlier answers in %s still apply.", folder / CORRECTIONS)
                earlier.append(folder / CORRECTIONS)
            else:
                logger.warning("The earlier answers in %s are for other data, and do not apply.", folder / CORRECTIONS)
        if (reviewed := (folder / ANSWERS).resolve()) not in files and has_answers(reviewed):
            files = _with_page_answers(files, reviewed)
    return [str(file) for file in (*earlier, *files)]


def _with_page_answers(files: list[Path], reviewed: Path) -> list[Path]:
    """They follow their own run's review files, which the page had in view."""
    logger.info("The answers given in the browser apply too.")
    seen = [file for file in files if file.parent == reviewed.parent and file.name in (*REVIEW_FILES, CORRECTIONS)]
    in_page, in_tables = read_corrections(reviewed), read_corrections([f for f in seen if f.name != CORRECTIONS])
    if changed := [each.place for image, each in in_tables.items() if in_page.get(image, each).label != each.label]:
        logger.warning("The review page has other answers than %s, and its own apply.", first_few(changed))
    position = files.index(seen[-1]) + 1 if seen else 0
    return [*files[:position], reviewed, *files[position:]]


def filled_in(out: Path) -> list[Path]:
    """The review files that someone has written into."""
    return [(out / name).resolve() for name in REVIEW_FILES if has_answers(out / name)]


def has_answers(review: Path) -> bool:
    try:
        return review.exists() and bool(read_corrections(review))
    except DataError:  # someone has been editing it
        return True


@contextmanager
def next_round(out: Path, recipe: str, answers: bytes, held_out: bytes = b"") -> Iterator[Path]:
    """Yields a folder for a round's results. They replace those in `out` only once they are whole.

    A fine-tuning that was stopped is still in that folder, if it had the same recipe, answers and validation images.
    """
    stage = out / _UNFINISHED
    content = {RECIPE: (RECIPE_HEADER + recipe).encode(), CORRECTIONS: answers, HELD_OUT: held_out}
    if any(_bytes_of(stage / name) != wanted for name, wanted in content.items()):
        remove(stage)
    try:
        with RunFolder(stage) as staging:
            for name in filter(content.get, content):
                staging.write_text(name, content[name].decode())
        yield stage
    except Exception as error:
        if not isinstance(error, Interrupted):
            shutil.rmtree(stage, ignore_errors=True)
        raise
    with StopRequest():  # a signal now comes too late
        move(stage, out / _FINISHED)
        _swap(out)


def start_over(stage: Path, recipe: str) -> None:
    """Makes room in an unfinished round for the run of another recipe. The log stays, and tells of both."""
    RunFolder(stage).write_text(RECIPE, RECIPE_HEADER + recipe)
    for path in stage.iterdir():
        if path.name not in (RECIPE, CORRECTIONS, LOG):
            remove(path)


def labels_file(out: Path) -> Path:
    """Where the table of all labels goes. A list of the user's own may well have its usual name."""
    return out / (_OTHER_LABELS if (out / LABELS).exists() and not _is_our_table(out / LABELS) else LABELS)


def earlier_rounds(out: Path) -> list[Path]:
    """The folders of the finished rounds, oldest first. The last is `out` itself."""
    archives = [path for path in out.glob("earlier-*") if path.name.removeprefix("earlier-").isdecimal()]
    return sorted(archives, key=lambda path: int(path.name.removeprefix("earlier-"))) + [out] * is_fit_folder(out)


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
            numbers = [int(path.name.removeprefix("earlier-")) for path in earlier_rounds(out)[:-1]]
            move(moved_out, archive := out / f"earlier-{max(numbers, default=0) + 1}")
            logger.info("The earlier results are now in %s.", archive)
            _keep_one_backbone(out, archive)
        remove(moving_in)


def _keep_one_backbone(out: Path, archive: Path) -> None:
    """It is nearly all of a checkpoint's size. A round that a release without plans wrote stays as it is."""
    if (archive / PLAN).exists() and (archive / LATEST).exists() and (out / LATEST).exists():
        twins = (archive / BEST).exists() and (archive / BEST).samefile(archive / LATEST)
        with suppress(CheckpointError, RunFolderError):  # then it merely stays large
            leave_out_shared(archive / LATEST, out / LATEST, "encoder.")
        if twins:
            link_best(archive)


def link_best(folder: Path) -> None:
    """Makes the best checkpoint another name of the latest, where the file system can."""
    link = folder / f".{BEST}.partial"
    with suppress(OSError):
        link.hardlink_to(folder / LATEST)
        link.replace(folder / BEST)
    with suppress(OSError):  # it is still there if the best is open, or was that name already
        link.unlink()


def _move(paths: Sequence[Path], folder: Path) -> None:
    for path in paths:
        move(path, made_folder(folder) / path.name)


def _bytes_of(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _results_in(out: Path) -> list[Path]:
    ours = [path for path in (out / LABELS, out / _OTHER_LABELS) if _is_our_table(path)]
    return ours + [path for pattern in _RESULTS for path in sorted(out.glob(pattern))]


def _is_our_table(path: Path) -> bool:
    return path.is_file() and begins_with(path, LABEL_COLUMNS)
