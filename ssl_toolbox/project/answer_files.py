"""Taking answers from files, from Python and from other projects into the log. A typed answer is taken once."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from ssl_toolbox.core.errors import DataError, counted, first_few
from ssl_toolbox.data.images.identity import content_key, is_unchanged
from ssl_toolbox.data.in_memory.labels import label_text, plain
from ssl_toolbox.data.tables.corrections import (
    DROP,
    REVIEWED,
    Accepts,
    Ask,
    ClassNames,
    Correction,
    add_answer,
    image_finder,
    require_answers,
    same_label,
)
from ssl_toolbox.data.tables.label_lists import find_paths
from ssl_toolbox.data.tables.paths import Files, MovedImages, as_list, identities
from ssl_toolbox.data.tables.reading import Row, read_table
from ssl_toolbox.data.tables.rows import join_labels, split_labels
from ssl_toolbox.data.tables.spreadsheets import as_typed, printable
from ssl_toolbox.migrations.fit_folders import old_classes
from ssl_toolbox.project import folder
from ssl_toolbox.project.answer_log import Answer, AnswerLog
from ssl_toolbox.project.collection import Collection
from ssl_toolbox.project.inventory import Inventory
from ssl_toolbox.project.labels import UNREADABLE
from ssl_toolbox.project.table import Table

logger = logging.getLogger(__name__)

Corrections = Files | Mapping[Any, Any]


class Typed(NamedTuple):
    """An answer as text, and the picture that it is about. An empty `text` takes back what the cell held before."""

    written: str
    text: str
    place: str
    about: Answer


class AnswerFiles:
    def __init__(
        self, out: Path, collection: Collection, inventory: Inventory, log: AnswerLog, ask: Ask | None
    ) -> None:
        self._out, self._collection, self._inventory, self._log = out, collection, inventory, log
        self._ask, self._reading = ask, (collection.section.get("encoding"), collection.section.get("sheet"))
        self._identity, self._read_at = identities(), dict[Path, int]()

    def take_typed(self) -> None:
        """Whatever has been typed into the project's own files, also those of earlier rounds."""
        for home in folder.rounds(self._out):
            for file in folder.typed_files(home) if home == self._out or folder.manifest(home) else ():
                if self._read_at.get(file) != (saved := file.stat()).st_mtime_ns:
                    if self._log.cells[_source(file, home)] or not folder.is_untouched(file):
                        self._inventory.log_moves(until=saved.st_mtime)
                        self._take_file(file, home)
                    self._read_at[file] = saved.st_mtime_ns
        self._inventory.log_moves()

    def take(self, corrections: Corrections) -> None:
        """A file of another project brings that project's answers with it."""
        if hasattr(corrections, "items"):
            return self._take_mapping(corrections)
        before, after = list[Path](), list[Path]()
        for other in lenders_of(corrections, self._out):
            if (other / folder.ANSWERS).exists():
                self._take_project(other, AnswerLog(other / folder.ANSWERS))
            else:
                before, after = [*before, *other.glob(folder.CORRECTIONS)], [*after, *other.glob(REVIEWED)]
        own = {file.resolve(): file for home in folder.rounds(self._out) for file in folder.typed_files(home)}
        for file in dict.fromkeys([*before, *_resolved(corrections), *after]):
            self._take_file(own.get(file, file), own[file].parent if file in own else None)

    def _take_file(self, file: Path, home: Path | None) -> None:
        """`home` is the round that wrote the file, if that is known. Its paths mean the pictures of that time."""
        sheet, typed = read_table(file, self._out if home else None, *self._reading), list[Typed]()
        if home and file.name in folder.ISSUE_LISTS and "label" not in sheet.columns:  # which a user may add
            return
        project = file.parent if folder.is_fit_folder(file.parent) and not home else self._out
        needed = {"label"} if home and file.name in folder.LABELS else {"label", "source", "confidence"}
        has_all_labels = needed <= set(sheet.columns)
        if not has_all_labels:
            require_answers(sheet)
        is_filled = has_all_labels or (file.name == folder.CORRECTIONS and bool(home or project == file.parent))
        is_ours = is_filled or "suggested_label" in sheet.columns
        origin, table = _round_behind(sheet.rows, home, project, is_filled) if is_ours else (home, None)
        source = _source(file, home) if home else self._inventory.relative(str(file))
        taken = self._log.cells[_source(file, origin or home)] if home else {}
        rows, image_of = _rows_by_path(table), image_finder(file, self._out if home else None)
        predicted = _labels_in((origin or project) / folder.PREDICTIONS) if has_all_labels and not table else {}
        saved_at = 0 if is_ours else file.stat().st_mtime
        answered = {row.cells["path"] for row in sheet.rows if row.cells["label"]}  # an image may have several issues
        for row in sheet.rows:
            if not row.cells["label"] and row.cells["path"] in answered:
                continue
            written, text = as_typed(row.cells["path"]), as_typed(row.cells["label"])
            position = rows.get(written)
            if table and position is None and (other := rows.get(self._inventory.relative(written))) is not None:
                position = other if _is_about(row.cells.get("score", ""), table.wrong[other]) else None  # from audit
            if text and written in taken and same_label(text, (taken[written][0].cell or ("", ""))[1]):
                continue  # it has been taken, perhaps in an earlier round whose file has been saved again
            if is_filled and table and position is not None:
                text *= not same_label(text, _label_in(table, position))
            elif has_all_labels and not table:  # of a round that kept no table to compare with
                texts = {predicted[written]} if written in predicted else self._texts_of(image_of(written))
                text *= texts is not None and not any(same_label(text, each) for each in texts)
            if text or (home and written in self._log.cells[source]):
                path = image_of(written)
                path = (
                    path
                    if path.isdecimal()
                    else os.path.normpath(os.path.join(project.resolve() if home else file.parent, path))
                )
                if self._is_taken_out(path):
                    continue
                about = _picture_in(table, position) or self._picture_at(path, saved_at)
                typed.append(Typed(written, text, f"{file}, line {row.line}", about))
        if table and origin == home == self._out and file.name == folder.CORRECTIONS:
            self._take_back(table, {as_typed(row.cells["path"]) for row in sheet.rows if row.cells["label"]}, source)
        if not typed and not home and not is_filled:
            logger.warning("%s changes nothing: no row has an answer in its 'label' column.", file)
        is_gathered = file.name in (folder.CORRECTIONS, REVIEWED)
        # An earlier release has accepted the classes in its files, and the first answers have no class to go by.
        accepts: Accepts = "known" if self._log.classes.names else "plausible"
        accepts = "any" if is_gathered and folder.is_fit_folder(file.parent) and not table else accepts
        self._take(file.name, typed, accepts, source, lenient=bool(home) or is_gathered, saved=file)

    def _take_back(self, table: Table, kept: set[str], source: str) -> None:
        """The answers whose rows have left corrections.csv."""
        gone = {row: path for path, row in _rows_by_path(table).items() if table.confirmed[row] and path not in kept}
        answers = [
            Answer(table.keys[row], int(table.copies[row]), path, None, (path, ""))
            for row, path in gone.items()
            if path not in self._log.cells[source] and table.labels[row] != UNREADABLE
            for _ in self._log.history.get(table.keys[row], ())
        ]
        if answers:
            self._log.append(folder.CORRECTIONS, answers, file=source)
            logger.info(
                "Took back the answers that %s no longer has: %s.", folder.CORRECTIONS, first_few(gone.values())
            )

    def _take_mapping(self, answers: Any) -> None:
        """A key is a path, or a position in data that came from Python."""
        collection, typed = self._collection, list[Typed]()
        for key, label in answers.items():
            key, place = plain(key), f"the correction of {key!r}"
            if not (text := label_text(plain(label), collection.multi_label, place)):
                raise DataError(f"{place} is {label!r}. Give a class, or '{DROP}'.")
            if not collection.has_images:
                path = str(key)
            elif isinstance(key, str | Path):
                places = (Path(key).expanduser(), self._out / key, Path(collection.section.get("root") or "", key))
                path = os.path.abspath(next((each for each in places if each.exists()), key))
            elif isinstance(key, Integral) and 0 <= int(key) < len(self._paths_from_python):
                path = str(self._paths_from_python[int(key)])
            else:
                raise DataError(f"{place} names no image. Give its path.")
            if not self._is_taken_out(path):
                typed.append(Typed(path, text, place, self._picture_at(path)))
        self._take("Python", typed, "plausible")

    def _take_project(self, other: Path, log: AnswerLog) -> None:
        """The answers that stand in another project's log."""
        typed, source = [], self._inventory.relative(str(other))
        for answer, _ in (each for history in log.history.values() for each in history):
            if answer.label != DROP or log.is_dropped(answer.key, answer.copy):
                names = [] if answer.label == DROP else [log.classes.name_of(int(each)) for each in answer.label or ()]
                text = (
                    DROP if answer.label == DROP else join_labels(names) if self._collection.multi_label else names[0]
                )
                typed.append(Typed(f"{answer.key} {answer.copy} {answer.label == DROP}", text, str(other), answer))
        logger.info("The answers in %s apply too.", other)
        self._take(other.name, list({each.written: each for each in typed}.values()), "any", source, lenient=True)

    def _take(
        self,
        via: str,
        typed: Sequence[Typed],
        accepts: Accepts,
        source: str = "",
        lenient: bool = False,
        saved: Path | None = None,
    ) -> None:
        log, classes, multi_label = self._log, self._log.classes, self._collection.multi_label
        typed = [each for each in typed if self._is_new(each, source, None if lenient else saved)]
        if strays := [each.place for each in typed if each.about.key not in self._inventory.copies_of]:
            problem = f"these corrections name none of the images: {first_few(strays)}."
            if len(strays) == len(typed) and not lenient:
                raise DataError(f"{problem} If the images have moved, correct the paths.")
            logger.warning("Kept aside, as %s", problem)
        known, said = classes.spellings() | self._inventory.names_until(saved), dict[tuple[str, int], Correction]()
        names = ClassNames(known, (), accepts, self._ask)
        meant_by = names.set_meant_by if multi_label else names.meant_by
        texts = []
        for each in typed:
            answer = Correction(each.text, each.place)
            texts.append(each.text and meant_by(answer))
            if each.text and saved:  # identical files share a label, so two rows about them must agree
                add_answer(said, (each.about.key, each.about.copy if texts[-1] is None else -1), answer)
        names.refuse_unknown("Give a new class to fit in `classes`.")
        new = classes.numbered(name for name in names.numbers if name not in known)
        answers = []
        for each, text in zip(typed, texts, strict=True):
            label = [(known | new)[name] for name in (split_labels(text) if multi_label else [text])] if text else None
            cell = (each.written, each.text) if source else None
            answers.append(each.about._replace(label=DROP if text is None else label, cell=cell))
        if answers:
            log.append(via, answers, names=[(number, name) for name, number in new.items()], file=source)
            logger.info("Took %s from %s.", counted(len(answers), "answer"), via)

    def _is_new(self, typed: Typed, source: str, saved: Path | None) -> bool:
        if not (taken := self._log.cells[source].get(typed.written)):
            return bool(typed.text)
        answer, entry = taken
        if not typed.text:
            return self._log.history[answer.key][-1:] == [taken]
        if answer.cell and same_label(answer.cell[1], typed.text):
            since = datetime.fromisoformat(self._log.entries[entry]["time"]).timestamp()
            if (
                saved
                and typed.about.key not in (answer.key, f"missing {typed.about.path}")
                and saved.stat().st_mtime > since
            ):
                raise DataError(
                    f"{typed.place} was read before, when {typed.written} was another picture. Remove the row, or "
                    "give the file a new name if it is about today's pictures."
                )
            return False
        return True

    def _picture_at(self, path: str, saved_at: float = math.inf) -> Answer:
        """The picture that was there when a file was saved. If there was none, the one that has moved from there."""
        inventory, path = self._inventory, self._identity(path)
        written = inventory.relative(path)
        if (seen := inventory.seen.get(written)) and (not os.path.exists(path) or os.lstat(path).st_ctime > saved_at):
            return seen
        if (row := self._rows.get(path if path in self._rows else self._moved.now(path))) is not None:
            return inventory.answer(row)
        key = content_key(path).hex() if os.path.isfile(path) else f"missing {written}"
        return Answer(key, 0, written, None)

    def _is_taken_out(self, path: str) -> bool:
        """As a test image's copy. An answer belongs to a picture, so it would change the test set."""
        if is_copy := self._identity(path) in self._test_copies:
            logger.info("%s is out of training already, as the test set has its picture. It needs no answer.", path)
        return is_copy

    @cached_property
    def _test_copies(self) -> set[str]:
        files, taken = self._collection.files, self._collection.taken_out
        return {self._identity(path) for path, row in taken.items() if is_unchanged(files[row]._replace(path=path))}

    def _texts_of(self, path: str) -> set[str] | None:
        """Every name, then and now, of the label that such a round gave an image. None if votes decide."""
        row = self._rows.get(self._identity(path), self._collection.count)
        if row >= self._collection.count or (record := self._collection.records[row]).votes:
            return None
        log, label, texts = self._log, self._inventory.given[row], {record.label or ""}
        for answer, entry in log.history.get(self._collection.files[row].key, ()):
            if log.entries[entry]["via"] == folder.CORRECTIONS and isinstance(answer.label, list):
                label, texts = answer.label, set()
        text = join_labels(map(log.classes.name_of, label or ()))
        return texts | {text} | {name for name, n in log.classes.spellings().items() if log.classes.names[n] == text}

    @cached_property
    def _rows(self) -> dict[str, int]:
        paths = self._collection.paths[: self._collection.count + len(self._inventory.held_out)]
        return {self._identity(path): row for row, path in enumerate(paths)}

    @cached_property
    def _moved(self) -> MovedImages:
        return MovedImages(list(self._rows))

    @cached_property
    def _paths_from_python(self) -> list[Path]:
        """One for each row that was given, even where rows repeat an image."""
        listing, root = Path(self._collection.section.get("train", "")), self._collection.section.get("root")
        is_ours = listing.suffix == ".csv" and listing.parent == (self._out / "inputs").absolute()
        return find_paths(listing, read_table(listing, root).rows, root) if is_ours else []


def lenders_of(corrections: Corrections, out: Path) -> list[Path]:
    """The other projects whose files are among the corrections."""
    homes = dict.fromkeys(file.parent for file in _resolved(corrections))
    return [home for home in homes if folder.is_fit_folder(home) and not home.is_relative_to(out.resolve())]


def adopt_classes(log: AnswerLog, other: Path) -> None:
    """Takes over the classes of another project, or of a folder that has no log yet, whose answers use their names."""
    declared, renamed = old_classes(other)
    if (other / folder.ANSWERS).exists():
        theirs = AnswerLog(other / folder.ANSWERS).classes
        declared = [theirs.name_of(number) for number in sorted(theirs.declared)]
        renamed = {text: theirs.name_of(n) for text, n in theirs.of_source.items() if theirs.name_of(n) != text}
    renamed = {text: name for text, name in renamed.items() if text not in log.classes.of_source}
    current = log.classes.current()
    new = log.classes.numbered(name for name in renamed.values() if name not in current)
    log.append(
        other.name,
        names=[(n, name) for name, n in new.items()],
        sources={text: (current | new)[name] for text, name in renamed.items()},
    )
    log.declare(other.name, declared)


def _resolved(corrections: Any) -> list[Path]:
    return [] if hasattr(corrections, "items") else [Path(file).expanduser().resolve() for file in as_list(corrections)]


def _labels_in(file: Path) -> dict[str, str]:
    rows = read_table(file).rows if file.exists() else []
    return {as_typed(row.cells["path"]): as_typed(row.cells["label"]) for row in rows}


def _source(file: Path, home: Path) -> str:
    """What the log calls a round's own file, wherever the round has moved."""
    return f"{folder.manifest(home).get('id', 'first')}/{file.name}"


def _picture_in(table: Table | None, row: int | None) -> Answer | None:
    return None if not table or row is None else Answer(table.keys[row], int(table.copies[row]), table.paths[row], None)


def _round_behind(
    rows: Sequence[Row], home: Path | None, project: Path, is_filled: bool
) -> tuple[Path | None, Table | None]:
    """The round whose cells a file holds. It may be a copy, or have been open in a spreadsheet for some rounds."""
    best: tuple[float, Path | None, Table | None] = (0, home, None)
    homes = folder.rounds(project)
    for origin in reversed(homes[: homes.index(home) + 1] if home else homes):
        if not (table := Table.read(origin, with_held_out=True)):
            if origin == home:
                break
            continue
        positions, misses = _rows_by_path(table), 0
        for row in rows:
            if (position := positions.get(as_typed(row.cells["path"]))) is None:
                misses += 3
                continue
            cells = row.cells
            column, scores = ("score", table.wrong) if "score" in cells else ("confidence", table.best_confidence)
            misses += not _is_about(cells.get(column, ""), scores[position])
            misses += cells.get("source", table.sources[position]) != table.sources[position]
            misses += (
                is_filled and "source" in cells and not same_label(as_typed(cells["label"]), _label_in(table, position))
            )
        if best[2] is None or misses < best[0]:
            best = misses, origin, table
        if not misses:
            break
    return best[1:]


def _label_in(table: Table, row: int) -> str:
    return table.text(table.best[row]) or DROP * bool(table.confirmed[row])


def _rows_by_path(table: Table | None) -> dict[str, int]:
    return {as_typed(printable(path)): row for row, path in enumerate(table.paths if table else ())}


def _is_about(cell: str, score: float) -> bool:
    """To as many places as a spreadsheet has kept."""
    try:
        return abs(float(cell := cell.replace(",", ".")) - score) < 0.1 ** min(4, len(cell.partition(".")[2]))
    except ValueError:
        return True
