"""A user's own images, from records to a `Source`. Folders and lists differ only in how they find the records."""

import itertools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import ConfigError, DataError, counted, first_few
from ssl_toolbox.data.images.decoding import ImageFiles, find_unreadable, report_skipped, stack_images
from ssl_toolbox.data.images.identity import content_key
from ssl_toolbox.data.samples import Items, Samples, Source
from ssl_toolbox.data.sources.origins import Split
from ssl_toolbox.data.sources.pipelines import photo_pipelines
from ssl_toolbox.data.splits import validation_mask
from ssl_toolbox.data.tables.corrections import apply_corrections
from ssl_toolbox.data.tables.paths import Files
from ssl_toolbox.data.tables.rows import Record, class_indices, class_names, multi_hot, names_in
from ssl_toolbox.data.tables.split_names import EVALUATED
from ssl_toolbox.data.tables.votes import annotator_names, vote_extras

logger = logging.getLogger(__name__)

Encode = Callable[..., Sequence[Any]]
"""`class_indices` or `multi_hot`."""
Leaks = Literal["refuse", "drop", "keep"]


@dataclass(frozen=True)
class Decoding:
    image_size: int
    grayscale: bool
    preload: bool
    check_images: bool
    unreadable: dict[str, str] = field(default_factory=dict)

    def open(self, split: Split) -> tuple[Samples, list[Record]]:
        """The readable images, as yet without labels, and their records."""
        paths = [str(record.path) for record in split.records]
        items: Items
        if self.preload:
            items, unreadable = stack_images(paths, self.image_size, self.grayscale)
        else:
            items, unreadable = ImageFiles(paths, self.grayscale), find_unreadable(paths) if self.check_images else {}
        report_skipped(unreadable, len(paths), split.origin)
        self.unreadable.update({paths[row]: message for row, message in unreadable.items()})
        rows = [row for row in range(len(paths)) if row not in unreadable]
        return Samples(items, names=paths, rows=torch.tensor(rows)), [split.records[row] for row in rows]


def collection_source(
    splits: Mapping[str, Split],
    decoding: Decoding,
    *,
    flip: bool,
    keep_numbers: bool,
    unseen_test_classes: bool,
    merge_unlabeled: bool,
    corrections: Files,
    more_classes: Sequence[str] | None = None,
    multi_label: bool = False,
    encoding: str | None = None,
    leaks: Leaks = "refuse",
    test_size: float | None = None,
) -> Source:
    """The source for a "train" split and any of "unlabeled", "val" and "test".

    Args:
        more_classes: classes that need no image. Unless it is None, no image needs a label either.
    """
    origin, encode = splits["train"].origin, multi_hot if multi_label else class_indices
    if multi_label and unseen_test_classes:
        raise ConfigError(
            "is for identities, of which an image has one. Remove it or multi_label.", "unseen_test_classes"
        )
    if corrections and "unlabeled" in splits and not merge_unlabeled:
        raise ConfigError("may label unlabelled images, so set merge_unlabeled=True too.", "corrections")
    splits = without_leaks(merge_unlabeled_images(splits) if merge_unlabeled else splits, leaks)
    if not (given := splits["train"].records):
        raise DataError(f"{origin} holds no images. Check the path.")
    if more_classes is not None and not any(record.label for record in given):  # answers have yet to name them all
        evaluated = (record for name in ("val", "test") if name in splits for record in splits[name].records)
        more_classes = [*more_classes, *sorted(names_in(evaluated, multi_label))]
    dropped, changed = _correct(splits, corrections, more_classes or (), multi_label, encoding)
    train, records = decoding.open(splits["train"])
    classes = class_names(records, origin, keep_numbers, more_classes, multi_label)
    source = Source(
        train.relabeled(encode(records, classes, origin)),
        classes,
        pipelines=photo_pipelines(decoding.image_size, grayscale=decoding.grayscale, flip=flip),
        unseen_test_classes=unseen_test_classes,
        unreadable=decoding.unreadable,
        dropped=dropped,
        changed_labels=changed,
    )
    if corrections:
        source.train.extras["confirmed"] = torch.tensor([record.confirmed for record in records])
    if not multi_label and any(record.votes for record in records):
        source.annotators = annotator_names(records)
        source.train.extras |= vote_extras(records, classes, source.annotators)
    if any(record.group for record in records):
        source.train.extras["group"] = group_numbers(records)
    if test_size:
        if "test" in splits or unseen_test_classes:
            raise ConfigError("the data has a test set of its own, or needs one. Remove this key.", "test_size")
        groups = source.train.extras.get("group")
        tested = validation_mask(source.train.labels, len(classes), test_size, 0, groups, "test")
        taken = {_content_of(each.path) for each in itertools.compress(records, tested)}  # copies must not train
        is_taken = torch.tensor([_content_of(each.path) in taken for each in records])
        source.train, source.test = source.train.subset(~is_taken), source.train.subset(tested)
        if pool := splits.get("unlabeled"):
            splits["unlabeled"] = replace(pool, records=[e for e in pool.records if _content_of(e.path) not in taken])
    for name in ("val", "test"):
        if name in splits:
            setattr(
                source,
                name,
                _evaluation_samples(splits[name], decoding, None if unseen_test_classes else classes, encode),
            )
    if "unlabeled" in splits and splits["unlabeled"].records:
        source.unlabeled = _pool(splits["unlabeled"], decoding, classes, encode)
    return source


def _correct(splits: dict[str, Split], files: Files, *options: Any) -> tuple[list[str], dict[str, int]]:
    """In place. Returns the dropped training images, and how many labels changed in each other split."""
    given = {name: splits[name].records for name in ("train", *EVALUATED) if name in splits and files}
    records = [replace(each, split=name) for name, own in given.items() for each in own]
    corrected, dropped = apply_corrections(records, files, *options)
    changed = {}
    for name, before in given.items():
        splits[name] = replace(splits[name], records=(after := [each for each in corrected if each.split == name]))
        labels = {each.path: each.label for each in after}
        if name != "train" and (count := sum(labels.get(each.path, "") != each.label for each in before)):
            logger.info("The corrections change or drop %s of the %s set.", counted(count, "label"), name)
            changed[name] = count
    return sorted(set(dropped) & {str(each.path) for each in given.get("train", ())}), changed


def merge_unlabeled_images(splits: Mapping[str, Split]) -> dict[str, Split]:
    """The splits, with each unlabelled image that is not listed there already as a training row without a label."""
    merged, train = dict(splits), splits["train"]
    if (unlabeled := merged.pop("unlabeled", None)) is not None:
        listed = {each.path.name for each in train.records}  # names first, as few are shared and they cost nothing
        paths = {os.path.abspath(each.path) for each in train.records}
        new = (
            each
            for each in unlabeled.records
            if each.path.name not in listed or os.path.abspath(each.path) not in paths
        )
        merged["train"] = replace(
            train, records=[*train.records, *(Record(e.path, group=e.group, line=e.line) for e in new)]
        )
    return merged


def without_leaks(
    splits: Mapping[str, Split], leaks: Leaks, key_of: Callable[[Path], object] | None = None
) -> dict[str, Split]:
    """Takes the images and groups of the validation and test sets out of training, if `leaks` lets it.

    With "drop", an image is known by its content, which `key_of` may know already. Otherwise it is known by its path.
    """
    evaluated = [each for name in EVALUATED if name in splits for each in splits[name].records if each.label]
    key_of = key_of or (_content_of if leaks == "drop" else os.path.abspath)
    taken = {*(key_of(each.path) for each in evaluated), *(each.group for each in evaluated)} - {None, ""}
    kept = dict(splits)
    for name in splits.keys() & {"train", "unlabeled"} if evaluated else ():
        split = splits[name]
        is_shared = [each.group in taken or key_of(each.path) in taken for each in split.records]
        if not (shared := list(itertools.compress(split.records, is_shared))):
            continue
        images = counted(len(shared), "image")
        examples = first_few(each.path for each in shared)
        fact = f"the validation or test set has the picture or the group of {images} in {split.origin}: {examples}."
        if leaks == "keep":
            logger.warning("Data leakage, as in SemiCLS: %s", fact)
            continue
        rest = [each for each, leaked in zip(split.records, is_shared, strict=True) if not leaked]
        if name == "train" and any(each.label for each in shared) and (leaks == "refuse" or not names_in(rest)):
            remedy = " Or set `drop_leaks`, which takes them out of training." * bool(names_in(rest))
            raise DataError(f"data leakage: {fact} Keep each image and each group on one side.{remedy}")
        logger.warning("Taken out of training, as %s", fact)
        kept[name] = replace(split, records=rest)
    return kept


def _content_of(path: Path) -> bytes | None:
    with suppress(OSError):  # it is reported as unreadable
        return content_key(path)
    return None


def _evaluation_samples(split: Split, decoding: Decoding, classes: Sequence[str] | None, encode: Encode) -> Samples:
    """Without `classes`, the split numbers identities of its own."""
    samples, records = decoding.open(scorable(split))
    names = classes or class_names(records, split.origin)
    samples = samples.relabeled(encode(records, names, split.origin))
    samples.identities = names
    if any(record.group for record in records):
        samples.extras["group"] = group_numbers(records)
    return samples


def scorable(split: Split) -> Split:
    """The labelled part of a validation or test set."""
    labeled = [record for record in split.records if record.label is not None]
    if not labeled:
        raise DataError(f"{split.origin} has no labels, so it cannot score a model. Add them, or give it as unlabeled.")
    if blank := [record.path.name for record in split.records if record.label is None]:
        logger.info("%s: without a label, %s cannot be scored.", split.origin, first_few(blank))
    return Split(split.origin, labeled)


def _pool(split: Split, decoding: Decoding, classes: Sequence[str], encode: Encode) -> Samples:
    """Labels in an unlabelled list are hidden truth, unless they are one dummy value."""
    samples, records = decoding.open(split)
    truth = torch.tensor(encode(records, classes, split.origin, strict=False))
    pool = samples.relabeled(torch.full_like(truth, NO_LABEL))
    if len({record.label for record in records} - {None}) > 1:
        pool.truth = truth
    return pool


def group_numbers(records: Sequence[Record]) -> Tensor:
    """A number per group; an image in none is a group of its own."""
    numbers: dict[str | Path, int] = {}
    return torch.tensor([numbers.setdefault(record.group or record.path, len(numbers)) for record in records])
