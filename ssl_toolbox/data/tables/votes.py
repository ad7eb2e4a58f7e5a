"""Several rows about one image: repeats, annotators' votes, or its several labels."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path

import torch
from torch import Tensor

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.rows import Record, Vote, join_labels, split_labels

logger = logging.getLogger(__name__)

ANONYMOUS = -1


def merge_rows(file: Path, rows: Sequence[Record], multi_label: bool, keep_repeats: bool) -> list[Record]:
    """A record for each image, from one for each row. A row has a vote if the list has a column of annotators."""
    keys = [os.path.abspath(row.path) for row in rows]
    images: dict[str, list[Record]] = {}
    for key, row in zip(keys, rows, strict=True):
        images.setdefault(key, []).append(row)
    disagree = any(len({row.label for row in own} - {None}) > 1 for own in images.values())
    voted = any(row.votes for row in rows) or (disagree and not multi_label)
    merged = {key: _merged(file, own, voted, multi_label) for key, own in images.items()}
    if voted:
        _report(file, list(merged.values()), multi_label)
    if keep_repeats and len(merged) < len(rows):
        return [replace(merged[key], group=merged[key].group or key) for key in keys]
    if idle := sorted(line for own in images.values() for line in _idle_lines(own, voted)):
        logger.warning("%s: an image counts once, so line %s added nothing.", file, first_few(idle))
    return list(merged.values())


def _merged(file: Path, rows: Sequence[Record], voted: bool, multi_label: bool) -> Record:
    if len(rows) == 1 and not voted:
        return rows[0]
    grouped = [row for row in rows if row.group] or rows[:1]
    if other := next((row for row in grouped if row.group != grouped[0].group), None):
        raise DataError(
            f"{file}, line {other.line}: {other.path} has the group '{other.group}' here but '{grouped[0].group}' "
            f"on line {grouped[0].line}. Keep one of the lines."
        )
    first = replace(rows[0], group=grouped[0].group)
    labelled = [row for row in rows if row.label]
    if not labelled:
        return first
    idle = _idle_lines(rows, voted) if any(row.votes for row in rows) else {}
    votes = [_vote(row) for n, row in enumerate(rows) if row.label and n not in idle.values()]
    if multi_label:
        votes = _one_set_each(votes)
    label = _majority_set(votes, first.path) if multi_label else majority((vote.label for vote in votes), first.path)
    return replace(first, label=label, line=labelled[0].line, votes=tuple(votes) if voted else ())


def _vote(row: Record) -> Vote:
    return row.votes[0] if row.votes else Vote(None, row.label or "")


def _idle_lines(rows: Sequence[Record], voted: bool) -> dict[int, int]:
    """The rows that say nothing new, by line. Anonymous votes all count, as each may be another person's."""
    idle, seen = {}, set[Vote]()
    for position, row in enumerate(rows):
        vote = _vote(row)
        is_anonymous_vote = voted and vote.annotator is None
        if not is_anonymous_vote and (vote in seen or (position and not row.label)):
            idle[row.line or 0] = position
        seen.add(vote)
    return idle


def majority(labels: Iterable[str], path: Path) -> str:
    """Ties go by a hash of the file's name, which favours no class and no order of the rows, and survives a move."""
    counts = Counter(labels)
    return max(counts, key=lambda label: (counts[label], _draw(path, label)))


def _draw(path: Path, label: str) -> bytes:
    return blake2b(f"{path.name}\0{label}".encode(errors="backslashreplace"), digest_size=8).digest()


def _one_set_each(votes: Sequence[Vote]) -> list[Vote]:
    """An annotator's rows add up to one set of labels."""
    names: dict[str | None, list[str]] = {}
    for annotator, label in votes:
        names.setdefault(annotator, []).extend(split_labels(label))
    return [Vote(annotator, join_labels(own)) for annotator, own in names.items()]


def _majority_set(votes: Sequence[Vote], path: Path) -> str:
    sets = [split_labels(vote.label) for vote in votes]
    named = {name for names in sets for name in names}
    return join_labels(name for name in named if majority((name if name in own else "" for own in sets), path))


def _report(file: Path, records: Sequence[Record], multi_label: bool) -> None:
    votes, annotators = sum(len(record.votes) for record in records), annotator_names(records)
    disputed = [record.line for record in records if len({vote.label for vote in record.votes}) > 1]
    logger.info(
        "%s: %d votes on %d images%s; they disagree on %d.%s",
        *(file, votes, sum(bool(record.votes) for record in records)),
        *(f" by {len(annotators)} annotators" if annotators else "", len(disputed)),
        " Each label goes by their majority." if multi_label else "",
    )
    if disputed and not annotators:
        logger.warning(
            "%s: the images on line %s are listed again with another label, so each row is read as a vote. "
            "If an image has all of its labels, use --multi-label (multi_label=True).",
            *(file, first_few(disputed)),
        )


def annotator_names(records: Sequence[Record]) -> list[str]:
    return sorted({vote.annotator for record in records for vote in record.votes if vote.annotator is not None})


def vote_extras(records: Sequence[Record], classes: Sequence[str], annotators: Sequence[str]) -> dict[str, Tensor]:
    """Each record's "votes" as class numbers and "voters" as annotator numbers, both (N, V) and padded with -1."""
    class_number = {name: number for number, name in enumerate(classes)}
    voter_number = {None: ANONYMOUS} | {name: number for number, name in enumerate(annotators)}
    cast = [record.votes or ([_vote(record)] if record.label else []) for record in records]
    width = max(map(len, cast))
    pairs = [[(class_number[vote.label], voter_number[vote.annotator]) for vote in own] for own in cast]
    table = torch.tensor([sorted(own, key=lambda pair: pair[::-1]) + [(-1, -1)] * (width - len(own)) for own in pairs])
    return {"votes": table[..., 0].contiguous(), "voters": table[..., 1].contiguous()}
