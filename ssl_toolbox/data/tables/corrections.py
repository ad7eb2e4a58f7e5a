"""Review files: a person's answers, which override the labels without any source file being changed."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch

from ssl_toolbox.core.errors import DataError, first_few, nearest
from ssl_toolbox.data.recordio.images import RecordNames
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.data.tables.label_sets import split_cells
from ssl_toolbox.data.tables.paths import Files, MovedImages, PathFinder, as_list, identities
from ssl_toolbox.data.tables.reading import Table, read_table
from ssl_toolbox.data.tables.rows import Record, Vote, join_labels, label_key, names_in, split_labels
from ssl_toolbox.data.tables.spreadsheets import as_typed

logger = logging.getLogger(__name__)

DROP = "drop"
GATHERED, REVIEWED = "corrections.csv", "review_answers.csv"
"""Where `fit` and the review page keep answers, whose images may well have been moved or deleted since."""
# A spreadsheet's errors and dates, and notes about an image.
_NO_CLASS = re.compile(r"(?i)#.+[?!]|#N/A|\d+[-/. ]\w{1,3}([-/. ]\d+)?|[a-z]{3}-\d\d|delete|remove|skip|discard|\?+")

Ask = Callable[[str], bool]
Accepts = Literal["known", "plausible", "any"]


@dataclass(frozen=True)
class Correction:
    label: str
    place: str


def read_corrections(files: Files, images: Sequence[str] = (), encoding: str | None = None) -> dict[str, Correction]:
    """The filled rows by image. Where two files answer for one image, the later one wins.

    Args:
        images: those that the answers are about. A row is matched to one of them even if either has moved.
    """
    corrections: dict[str, Correction] = {}
    moved = MovedImages(images)
    for file in as_list(files):
        table, own = read_table(file, None, encoding), dict[str, Correction]()
        require_answers(table)
        image_of = image_finder(table.file)
        for row in table.rows:
            if label := as_typed(row.cells["label"]):
                add_answer(own, moved.now(image_of(row.cells["path"])), Correction(label, f"{file}, line {row.line}"))
        corrections |= own
    if moved.matched:
        logger.info("%d answers name images that have moved, and were matched by folder and name.", moved.matched)
    return corrections


def require_answers(table: Table) -> None:
    if "label" not in table.columns:
        raise DataError(f"{table.file} has no column called 'label'. Keep the header of the review file.")
    if "confidence" in table.columns and "suggested_label" not in table.columns:
        raise DataError(f"{table.file} holds a model's predictions, not your answers. Leave it out of the corrections.")


def image_finder(file: Path, root: Path | None = None) -> Callable[[str], str]:
    """From a path as `file` writes it to the real one. A row number, or a path that leads nowhere, stays as it is."""
    find, real_folder = cache(PathFinder(file, root).find), cache(os.path.realpath)

    def image_of(cell: str) -> str:
        written = as_typed(cell)
        path = re.sub(r"(\.\w+)#[0-9]+$", r"\1", written)  # a record, or one face of several, is FILE#N
        if written.isdecimal() or not (found := find(path) or find(with_raw_bytes(path))):
            return written
        return os.path.join(real_folder(found[0].parent), found[0].name) + written[len(path) :]

    return image_of


def add_answer(answers: dict[Any, Correction], image: Any, answer: Correction) -> None:
    """Refuses a file that contradicts itself."""
    if label_key((earlier := answers.setdefault(image, answer)).label) != label_key(answer.label):
        raise DataError(f"{answer.place} says '{answer.label}', but {earlier.place} '{earlier.label}'. Keep one.")


def apply_corrections(
    records: Sequence[Record],
    files: Files,
    more_classes: Sequence[str] = (),
    multi_label: bool = False,
    encoding: str | None = None,
) -> tuple[Sequence[Record], list[str]]:
    """The records with corrected labels confirmed and without the dropped ones, and the paths of those."""
    if not files:
        return records, []
    identity, answers = identities(), read_corrections(files, [str(record.path) for record in records], encoding)
    unused = {identity(image): correction for image, correction in answers.items()}
    are_ours = all(
        Path(file).name in (GATHERED, REVIEWED) and Path(file).with_name("recipe.py").exists()
        for file in as_list(files)
    )
    classes = ClassNames(sorted(names_in(records, multi_label)), more_classes, "any" if are_ours else "known")
    meant_by = classes.set_meant_by if multi_label else classes.meant_by
    total, corrected, dropped = len(unused), [], []
    for record in records:
        if (correction := unused.pop(identity(record.path), None)) is None:
            corrected.append(record)
        elif (label := meant_by(correction)) is not None:
            votes = (Vote(None, label),) if record.votes else ()
            corrected.append(replace(record, label=label, confirmed=True, votes=votes))
        else:
            dropped.append(str(record.path))
    classes.refuse_unknown()
    _report_unused(list(unused.values()), total)
    return corrected, dropped


def correct_samples(samples: Samples, names: Sequence[str], files: Files) -> tuple[Samples, list[str]]:
    """The same for any samples, known by what `audit` calls them. Classes keep their numbers, and new ones follow."""
    if not files:
        return samples, list(names)
    identity, classes = identities(), ClassNames(names)
    rows_of, corrections = _row_finder(samples, identity), read_corrections(files)
    present = torch.zeros(len(samples.items), dtype=torch.bool).index_fill(0, samples.rows, True).numpy()
    multi_label, dropped, untouched, unused = samples.labels.ndim == 2, -1, -2, []
    answers = torch.full((len(samples.items),), untouched).numpy()
    meanings: dict[str, int] = {}
    for image, correction in corrections.items():
        if rows := [row for row in rows_of(identity(image)) if present[row]]:
            label = classes.set_meant_by(correction) if multi_label else classes.meant_by(correction)
            answers[rows] = dropped if label is None else meanings.setdefault(label, len(meanings))
        else:
            unused.append(correction)
    classes.refuse_unknown("")
    _report_unused(unused, len(corrections))
    answer = torch.from_numpy(answers)[samples.rows]
    answered, labels = answer >= 0, samples.labels.clone()
    if multi_label:  # new classes are absent wherever there are labels
        labels = torch.cat([labels, labels[:, :1].clamp(max=0).expand(-1, len(classes.numbers) - len(names))], 1)
        meant = torch.tensor([[name in own for name in classes.numbers] for own in map(split_labels, meanings)])
    else:
        meant = torch.tensor([classes.numbers[label] for label in meanings])
    if meanings:
        labels[answered] = meant.long()[answer[answered]]
    corrected = Samples(samples.items, labels, extras=samples.extras, names=samples.names, rows=samples.rows)
    if samples.truth.shape == labels.shape:
        corrected.truth = samples.truth
    corrected.extras["confirmed"] = answered
    if "votes" in samples.extras:
        votes, voters = (samples.extras[name].masked_fill(answered[:, None], -1) for name in ("votes", "voters"))
        votes[answered, 0] = labels[answered]
        corrected.extras |= {"votes": votes, "voters": voters}
    logger.info("The corrections label %d samples and drop %d.", answered.sum(), (answer == dropped).sum())
    return corrected.subset(answer != dropped), list(classes.numbers)


def _row_finder(samples: Samples, identity: Callable[[str], str]) -> Callable[[str], list[int]]:
    if isinstance(names := samples.names, RecordNames):  # too many to list
        return names.rows_of
    rows: dict[str, list[int]] = {}
    for position, row in enumerate(samples.rows.tolist()):
        rows.setdefault(identity(samples.name(position)), []).append(row)
    return lambda name: rows.get(name, [])


def _report_unused(unused: Sequence[Correction], total: int) -> None:
    if unused:
        problem = f"these corrections name none of the images: {first_few(each.place for each in unused)}."
        if len(unused) == total and not all(GATHERED in each.place or REVIEWED in each.place for each in unused):
            raise DataError(f"{problem} If the images have moved, correct the paths.")
        logger.warning("Not applied, as %s", problem)


class ClassNames:
    """The class names with their numbers, which a new name joins.

    Args:
        accepts: the answers that stand unasked. A "plausible" new name looks like no misspelling, date or note.
        ask: answers a yes-or-no question about any other.
    """

    def __init__(
        self, names: Iterable[str], more: Iterable[str] = (), accepts: Accepts = "plausible", ask: Ask | None = None
    ) -> None:
        self._accepts, self._ask, self._meant, self._unknown = accepts, ask, dict[str, str](), list[str]()
        self.numbers: dict[str, int] = {}
        self._spellings: dict[str, list[str]] = {}
        for name in names:
            self._add(name)
        for name in more:
            if label_key(name) not in self._spellings:
                self._add(name)

    def meant_by(self, correction: Correction) -> str | None:
        """The class that an answer means; None to drop the image."""
        label, place = self._meant.get(correction.label, correction.label), correction.place
        alike = sorted(self._spellings.get(label_key(label), []))
        if label_key(label) == DROP:
            if alike:
                raise DataError(
                    f"{place}: '{label}' may mean the class '{alike[0]}' or to drop the image. Rename the class."
                )
            return None
        if label in self.numbers or len(alike) == 1:
            return label if label in self.numbers else alike[0]
        if confusable := alike or sorted(name for name in self.numbers if _same_number(name, label)):
            raise DataError(
                f"{place}: '{label}' is not a class, but '{confusable[0]}' is. Write it exactly so; in a spreadsheet, "
                "format the column as text."
            )
        rivals = (name for name in self.numbers if re.sub(r"\d", "", name) != re.sub(r"\d", "", label))
        similar, ask = nearest(label, rivals, cutoff=0.8), self._ask
        is_plausible = self._accepts == "plausible" and not similar and not _NO_CLASS.fullmatch(label)
        if not (is_plausible or self._accepts == "any"):
            if ask and similar and ask(f"{place}: '{label}' is not a class. Does it mean '{similar}'?"):
                return self._meant.setdefault(label, similar)
            if not (ask and (similar or ask(f"{place}: '{label}' is not a class. Is it a new one?"))):
                self._unknown.append(f"{place}: '{label}' is not a class" + f", but '{similar}' is" * bool(similar))
        self._add(label)
        return label

    def refuse_unknown(self, remedy: str = "Name a new class in `classes`.") -> None:
        """Once all answers have been read."""
        if self._unknown:
            raise DataError(
                f"{first_few(self._unknown, 10)}. Write a class, or '{DROP}' to remove the image. In a spreadsheet, "
                f"format the column as text first. {remedy}".strip()
            )

    def set_meant_by(self, correction: Correction) -> str | None:
        """The same for an answer that is a set of labels."""
        if label_key(correction.label) == DROP:
            return self.meant_by(correction)
        names = split_cells({correction.label: correction.place}, self.numbers)[correction.label]
        meant = [self.meant_by(replace(correction, label=name)) for name in names]
        if None in meant:
            raise DataError(f"{correction.place}: '{DROP}' removes the image, so it cannot stand beside labels.")
        return join_labels(filter(None, meant))

    def _add(self, name: str) -> None:
        if name not in self.numbers:
            self.numbers[name] = len(self.numbers)
            self._spellings.setdefault(label_key(name), []).append(name)


def same_label(one: str, other: str) -> bool:
    """Also after a spreadsheet has saved 007 as 7."""
    return label_key(one) == label_key(other) or _same_number(one, other)


def _same_number(one: str, other: str) -> bool:
    try:
        return float(one) == float(other)
    except ValueError:
        return False


def with_raw_bytes(path: str) -> str:
    """Undoes the way that a file name which is not valid UTF-8 is spelt out in a review file."""
    return re.sub(r"\\u(dc[0-9a-f]{2})", lambda match: chr(int(match[1], 16)), path)
