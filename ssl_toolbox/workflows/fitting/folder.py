"""The folder that `fit` writes into. A second fit there loses neither the first one's results nor anyone's answers."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ssl_toolbox.core.checkpoint import METRICS
from ssl_toolbox.core.errors import DataError, RunFolderError, TrainingError, UserError
from ssl_toolbox.data.lists.corrections import DROP, GATHERED, read_corrections
from ssl_toolbox.data.lists.spreadsheets import write_csv
from ssl_toolbox.engine.saving.run_folder import CONFIG, LOG, RunFolder
from ssl_toolbox.workflows.fitting.findings import Findings, LabelIssue

logger = logging.getLogger(__name__)

RECIPE, REPORT, CORRECTIONS = "recipe.py", "report.html", GATHERED
ISSUES, PREDICTIONS, TO_LABEL = "label_issues.csv", "predictions.csv", "to_label.csv"
RECIPE_HEADER = "# Written by `ssl-toolbox fit`. `ssl-toolbox train --cfg` on this file trains the same model again.\n"

_RESULTS = (
    REPORT,
    CORRECTIONS,
    ISSUES,
    PREDICTIONS,
    TO_LABEL,
    METRICS,
    CONFIG,
    LOG,
    "*.pth.tar",
    "events.out.*",
    RECIPE,
)


def is_fit_folder(folder: Path) -> bool:
    recipe = folder / RECIPE
    return recipe.is_file() and recipe.read_bytes().startswith(RECIPE_HEADER.strip().encode())


def check_folder(out: Path) -> None:
    """Refuses, before any long work, a folder that cannot be written, is in use, or holds someone else's files."""
    if not is_fit_folder(out) and (taken := _results_in(out)):
        raise RunFolderError(f"{out} holds {taken[0].name}, which fit would replace. Choose another --out.")
    folder = RunFolder(out)
    folder.claim()
    folder.release()


def correction_files(given: Sequence[str | Path], out: Path, section: Mapping[str, Any]) -> list[str]:
    """The given review files, after the answers that their own runs, and the run in `out`, had been given."""
    files = [Path(file).expanduser().resolve() for file in given]
    for review in ((out / ISSUES).resolve(), (out / TO_LABEL).resolve()):
        if review not in files and has_answers(review):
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
    return [str(file) for file in (*earlier, *files)]


def has_answers(review: Path) -> bool:
    try:
        return review.exists() and bool(read_corrections(review))
    except DataError:  # someone has been editing it
        return True


@contextmanager
def making_room(out: Path, corrections: Sequence[str]) -> Iterator[list[str]]:
    """Moves earlier results into a subfolder, and back if the new run is refused or breaks down.

    It yields the one file that now holds all the corrections, if there are any.
    """
    answers, results = read_corrections(corrections), _results_in(out)
    archive = next(path for n in itertools.count(1) if not (path := out / f"earlier-{n}").exists())
    _move(results, archive)
    out.mkdir(parents=True, exist_ok=True)
    RunFolder(out).write_text(RECIPE, RECIPE_HEADER)
    if answers:
        write_csv(out / CORRECTIONS, ["path", "label"], ((image, each.label) for image, each in answers.items()))
    try:
        yield [str(out.absolute() / CORRECTIONS)] if answers else []
    except (UserError, TrainingError):
        for path in _results_in(out):
            path.unlink()
        if results:
            _move([archive / path.name for path in results], out)
            archive.rmdir()
        raise
    if results:
        logger.info("The earlier results are now in %s.", archive)


def _move(paths: Sequence[Path], folder: Path) -> None:
    try:
        for path in paths:
            folder.mkdir(exist_ok=True)
            path.rename(folder / path.name)
    except OSError as error:
        raise RunFolderError(f"cannot move {error.filename}: {error.strerror}. Close it, and rerun.") from error


def write_issues(path: Path, issues: Sequence[LabelIssue], fill: str | None = None) -> None:
    rows = ((*issue, {None: "", "relabel": issue.suggested_label, "drop": DROP}[fill]) for issue in issues)
    write_csv(path, [*LabelIssue._fields, "label"], rows)


def write_tables(out: Path, findings: Findings) -> None:
    write_issues(out / ISSUES, findings.issues)
    write_csv(out / PREDICTIONS, ["path", "label", "confidence", "unknown_score"], findings.predictions)
    header = ["path", "suggested_label", "confidence", "unknown_score", "label"]
    write_csv(out / TO_LABEL, header, ((*prediction, "") for prediction in findings.to_label))


def _results_in(out: Path) -> list[Path]:
    return [path for pattern in _RESULTS for path in sorted(out.glob(pattern))]
