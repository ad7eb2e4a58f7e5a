"""Evaluated sets that are not held out as their figures would claim."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ssl_toolbox.core.config.files import plain
from ssl_toolbox.core.errors import ConfigError, first_few
from ssl_toolbox.core.seeds import seeded
from ssl_toolbox.data.content_keys import content_keys
from ssl_toolbox.data.dataset import Data
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.data.tables.rows import is_class_number


def are_the_same(first: Samples, second: Samples) -> bool:
    spots = range(0, len(first), max(1, len(first) // 64))
    with seeded(0):  # a plugin's items may be random
        return len(first) == len(second) and content_keys(first, spots).equal(content_keys(second, spots))


def check_same_validation(teacher: Mapping[str, Any], student: Mapping[str, Any]) -> None:
    """Takes the configs of two runs. From the same data, both must draw the same validation set."""
    theirs, ours = teacher["data"], plain(student["data"])
    is_same_data = all(theirs.get(key) == ours.get(key) for key in ("type", "root", "train"))
    if is_same_data and (teacher["seed"], theirs.get("val_size")) != (student["seed"], ours["val_size"]):
        raise ConfigError(
            "the teacher was trained on this run's validation images, which are all that it is scored on. "
            "Give both runs the same seed and data.val_size, or add a test set."
        )


def named_among(identities: Iterable[str], classes: Collection[str]) -> list[str]:
    """The identities that are classes. Plain numbers name nobody, as every set may count from 0."""
    return sorted(name for name in set(identities).intersection(classes) if not is_class_number(name))


def refuse_seen_identities(samples: Samples, data: Data, is_own: bool, key: str) -> None:
    """`is_own` says that the samples are the data set's, and not those of a named set."""
    identities = samples.identities or (os.path.basename(os.path.dirname(name)) for name in samples.names or ())
    seen = data.classes if is_own and not data.unseen_test_classes else named_among(identities, data.classes)
    if not seen and not is_own and (labeled := data.splits["labeled"]).names and samples.names:
        file_names = set(map(os.path.basename, samples.names))  # which spares resolving most training paths
        paths = (labeled.names[row] for row in labeled.rows.tolist())
        trained_on = {os.path.realpath(path) for path in paths if os.path.basename(path) in file_names}
        seen = sorted(trained_on.intersection(map(os.path.realpath, samples.names))) if trained_on else []
    if seen:
        raise ConfigError(
            f"the set has identities that are trained on ({first_few(seen)}), so its scores would be too high. Score "
            "other identities (data.unseen_test_classes), or set this key to True if that is meant or they only share "
            "names.",
            key,
        )
