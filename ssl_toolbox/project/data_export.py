"""The cleaned data set of a `fit`, as class folders or in Hugging Face's layout."""

import csv
import itertools
import json
import logging
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ssl_toolbox.core.errors import DataError, RunFolderError, UserError, counted, first_few
from ssl_toolbox.core.files import move, remedy_for
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.data.tables.paths import relative_if_possible
from ssl_toolbox.data.tables.split_names import split_named
from ssl_toolbox.data.tables.spreadsheets import FORMULA
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.project.labels import Labels
from ssl_toolbox.project.project import Project
from ssl_toolbox.project.table import LabelRow

logger = logging.getLogger(__name__)

_NO_FOLDER_NAME = re.compile(r'[/\\<>:"|?*\x00-\x1f]|^\.|[. ]$|^(con|nul|prn|aux|com\d|lpt\d)$', re.IGNORECASE)
# `datasets` would make a split of a file with such a word in its name.
_SPLIT_WORD = re.compile(
    r"(?<![a-zA-Z])(train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?|eval(?:uation)?)(?![a-zA-Z])"
)
_MISREAD_IN_CSV = re.compile(r"[-+.\d].*|na|n/a|nan|null|none|true|false", re.IGNORECASE)


def export_data(
    run: str | Path,
    out: str | Path,
    *,
    layout: Literal["folders", "huggingface"] = "folders",
    copy: bool = False,
    include: Sequence[Literal["predicted", "suspect"]] = (),
) -> dict[str, int]:
    """Writes the training images of a `fit` under their labels, with every answer so far. Returns each class's size.

    Args:
        layout: a folder for each class, or `images/` beside a `metadata.csv` of `file_name` and `label`.
        copy: copy the images, rather than link to them.
        include: the sources of labels to add to the given and the corrected ones.
    """
    run, out = Path(run).expanduser(), Path(out).expanduser()
    if layout not in ("folders", "huggingface") or not set(include) <= {"predicted", "suspect"}:
        raise UserError("layout is 'folders' or 'huggingface', and include may hold 'predicted' and 'suspect'.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise RunFolderError(f"{out} is not empty. Choose another --out.")
    with transcript():
        project = Project.read(run)
        rows = _current_labels(project, labels := project.labels(), out)
        if project.settings.multi_label and layout == "folders":
            raise UserError("an image with several labels has no one folder. Use --layout huggingface.")
        kept = [row for row in rows if row.label and row.source in ("given", "consensus", "corrected", *include)]
        if not kept:
            raise DataError(f"{run} has no such labels yet. Label some images, or use --include.")
        sizes = Counter(name for row in kept for name in labels.split(row.label))
        if layout == "folders":
            _check_folder_names(list(sizes))
        _write(kept, out, layout, copy)
        logger.info("Wrote %s in %s to %s.", counted(len(kept), "image"), counted(len(sizes), "class", "classes"), out)
        left = Counter(row.source for row in rows if row.label) - Counter(row.source for row in kept)
        for source, count in left.items():
            logger.info("Left out %s, which --include %s adds.", counted(count, f"{source} label"), source)
    return dict(sorted(sizes.items()))


def _current_labels(project: Project, labels: Labels, out: Path) -> list[LabelRow]:
    """Those of the saved round, which may be a fine-tuned model's, under the answers since.

    Of identical files with one label, only the first has a row.
    """
    settings = project.settings
    if settings.has_vectors:
        raise DataError(
            f"{project.out} was fitted to feature vectors, so it has no images. Its labels are in labels.csv."
        )
    if any(map(out.resolve().is_relative_to, map(os.path.realpath, settings.sources))):
        raise RunFolderError(f"{out} lies among the images, where it would be taken for a class. Choose another --out.")
    table = saved.updated(labels) if (saved := project.saved_table(labels)) else project.solve().table
    rows = dict[tuple[str, str, str], LabelRow]()
    for file, row in zip(project.collection.files, table.label_rows(), strict=False):
        rows.setdefault((file.key, row.label, row.source), row._replace(path=file.path))
    return list(rows.values())


def _check_folder_names(names: list[str]) -> None:
    folded = Counter(name.casefold() for name in names)
    if unfit := [
        f"'{name}'"
        for name in names
        if _NO_FOLDER_NAME.search(name) or split_named(name) == "unlabeled" or folded[name.casefold()] > 1
    ]:
        raise DataError(
            f"the class {first_few(unfit)} cannot name a folder on every system. "
            "Rename it in the review page, or use --layout huggingface."
        )


def _write(rows: list[LabelRow], out: Path, layout: str, copy: bool) -> None:
    """Beside `out` first, so that it appears only once it is whole."""
    parent = Path(os.path.realpath(made_folder(out.absolute().parent)))
    try:
        with tempfile.TemporaryDirectory(dir=parent, prefix=".export-") as scratch:
            (staged := Path(scratch, "data")).mkdir()
            names = _free_names(rows, layout)
            for row, name in zip(rows, names, strict=True):
                (staged / name).parent.mkdir(exist_ok=True)
                if copy:
                    shutil.copyfile(row.path, staged / name)
                else:
                    final = parent / out.absolute().name / name
                    (staged / name).symlink_to(relative_if_possible(row.path, final.parent))
            if layout == "huggingface":
                _write_metadata(staged, names, [row.label for row in rows])
            if out.exists():
                out.rmdir()
            move(staged, out)
    except OSError as error:
        remedy = remedy_for(error) + (" Where links cannot be made, use --copy." if not copy else "")
        raise RunFolderError(f"cannot write {out}: {error.strerror}. {remedy}") from error


def _free_names(rows: list[LabelRow], layout: str) -> list[str]:
    """Each image's own name, with a number where two would meet."""
    names: dict[str, str] = {}
    numbers: dict[str, itertools.count[int]] = {}
    for row in rows:
        folder, file = row.label if layout == "folders" else "images", Path(row.path)
        if layout == "huggingface":
            file = file.with_stem(_SPLIT_WORD.sub(r"\1img", file.stem))
        name = f"{folder}/{file.name}"
        counter = numbers.setdefault(name.casefold(), itertools.count(2))
        while name.casefold() in names:
            name = f"{folder}/{file.stem}-{next(counter)}{file.suffix}"
        names[name.casefold()] = name
    return list(names.values())


def _write_metadata(folder: Path, files: list[str], labels: list[str]) -> None:
    rows = [{"file_name": file, "label": label} for file, label in zip(files, labels, strict=True)]
    if any(FORMULA.match(label) or _MISREAD_IN_CSV.fullmatch(label) for label in set(labels)):
        logger.info("A CSV reader would not keep every class name as text, so the labels are in metadata.jsonl.")
        (folder / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
        return
    with (folder / "metadata.csv").open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.DictWriter(file, ["file_name", "label"])
        writer.writeheader()
        writer.writerows(rows)
