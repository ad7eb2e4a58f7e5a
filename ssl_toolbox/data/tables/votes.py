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

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.tables.rows import Record, Vote, join_labels, split_labels

logger = logging.getLogger(__name__)

ANONYMOUS = -1


def merge_rows(file: Path, rows: Sequence[Record], multi_label: bool, keep_repeats: bool) -> list[Record]:
    """A record for each image, from one for each row. A row has a vote if the list has a column of annotators."""
    keys = [(os.path.abspath(row.path), row.split) for row in rows]
    images: dict[tuple[str, str | None], list[Record]] = {}
    for key, row in zip(keys, rows, strict=True):
        images.setdefault(key, []).append(row)
    repeated = [labelled for own in images.values() if len(labelled := [row for row in own if row.label]) > 1]
    disputed = [own for own in repeated if len({row.label for row in own}) > 1]
    has_voters = any(row.votes for row in rows)
    voted = has_voters or (bool(disputed) and not multi_label)
    if (
        voted
        and not has_voters
        and not keep_repeats
        and all(len({r.label for r in own}) == len(own) for own in repeated)
    ):
        first, second = disputed[0][:2]
        raise DataError(
            f"{file}, line {second.line}: {second.path} is '{second.label}' here, but '{first.label}' on line "
            f"{first.line}. Keep one of the lines or, if they are votes, add a column 'annotator'. "
            "If an image has all of its labels, use `multi_label`."
        )
    merged = {key: _merged(file, own, voted, multi_label) for key, own in images.items()}
    if voted:
        votes, people = [each.votes for each in merged.values()], annotator_names(list(merged.values()))
        logger.info(
            "%s: %d votes on %d images%s; they disagree on %d.",
            *(file, sum(map(len, votes)), sum(map(bool, votes)), f" by {len(people)} annotators" * bool(people)),
            sum(len({vote.label for vote in own}) > 1 for own in votes),
        )
    if keep_repeats and len(merged) < len(rows):
        return [replace(merged[key], group=merged[key].group or key[0]) for key in keys]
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
    votes = list(map(_vote, labelled))
    # A person's latest answer counts. Anonymous votes all do, as each may be another person's.
    votes = (
        _one_set_each(votes)
        if multi_label
        else list({each.annotator or n: each for n, each in enumerate(votes)}.values())
    )
    label = _majority_set(votes, first.path) if multi_label else majority((vote.label for vote in votes), first.path)
    return replace(first, label=label, line=labelled[0].line, votes=tuple(votes) if voted else ())


def _vote(row: Record) -> Vote:
    return row.votes[0] if row.votes else Vote(None, row.label or "")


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


def annotator_names(records: Sequence[Record]) -> list[str]:
    return sorted({vote.annotator for record in records for vote in record.votes if vote.annotator is not None})


def numbered_votes(records: Sequence[Record], classes: Sequence[str], annotators: Sequence[str]) -> Tensor:
    """Three rows with a column for each vote: the numbers of its record, its class and its annotator."""
    class_number = {name: number for number, name in enumerate(classes)}
    voter_number = {None: ANONYMOUS} | {name: number for number, name in enumerate(annotators)}
    cast = (record.votes or ([_vote(record)] if record.label else []) for record in records)
    votes = [(row, voter_number[who], class_number[label]) for row, own in enumerate(cast) for who, label in own]
    return torch.tensor(sorted(votes)).T[[0, 2, 1]]


def vote_extras(records: Sequence[Record], classes: Sequence[str], annotators: Sequence[str]) -> dict[str, Tensor]:
    """Each record's "votes" as class numbers and "voters" as annotator numbers, both (N, V) and padded with -1."""
    rows, *columns = numbered_votes(records, classes, annotators)
    places = torch.arange(len(rows)) - torch.searchsorted(rows, rows)
    blank = torch.full((len(records), int(places.max()) + 1), -1)
    return {
        name: blank.index_put((rows, places), each) for name, each in zip(("votes", "voters"), columns, strict=True)
    }
