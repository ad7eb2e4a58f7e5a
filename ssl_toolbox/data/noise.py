"""Making labels wrong on purpose. An entry of `NOISES` gets the labels and returns the noisy ones."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.checkpoint import read_weights_file
from ssl_toolbox.core.config.bounds import Probability, Spec
from ssl_toolbox.core.errors import CheckpointError, ConfigError, DataError, suggest
from ssl_toolbox.core.files import require_fetched
from ssl_toolbox.core.registry import NOISES
from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.data.samples import Samples, is_known

# The look-alike classes of Patrini et al. (2017), for CIFAR-10 and for digits.
_CONFUSIONS = (
    {"truck": "automobile", "bird": "airplane", "deer": "horse", "cat": "dog", "dog": "cat"},
    {"2": "7", "3": "8", "5": "6", "6": "5", "7": "1"},
)


def add_noise(samples: Samples, noise: Spec, classes: Sequence[str], seed: int) -> Samples:
    """The samples under noisy labels. Where no truth was known, the labels from before count as the truth."""
    labels = samples.labels
    if "votes" in samples.extras and "voters" in samples.extras:
        raise ConfigError("would change the labels but not the annotators' votes. Remove this key.", "noise")
    name = noise.get("type") if isinstance(noise, Mapping) else noise
    if samples.multi_label and not getattr(NOISES.lookup(name), "multi_label", False):
        raise ConfigError(f"'{name}' needs one label an image, but this data has several. Use 'toggle'.", "noise")
    context: dict[str, Any] = {"labels": labels.clone(), "classes": classes, "generator": generator_for(seed, "noise")}
    noisy = NOISES.build(noise, "noise", **context)
    changed = samples.relabeled(torch.where(labels == NO_LABEL, labels, noisy))
    changed.truth = torch.where(samples.truth == NO_LABEL, labels, samples.truth)
    return changed


@NOISES.register_module()
def symmetric(rate: Probability, labels: Tensor, classes: Sequence[str], generator: torch.Generator) -> Tensor:
    """Moves exactly `rate` of the labels, each to any other class."""
    shift = torch.randint(1, max(2, len(classes)), labels.shape, generator=generator)
    return _move(labels, (labels + shift) % len(classes), rate, generator)


@NOISES.register_module()
def pair(rate: Probability, labels: Tensor, classes: Sequence[str], generator: torch.Generator) -> Tensor:
    """Moves exactly `rate` of the labels to the next class (Han et al., 2018)."""
    return _move(labels, (labels + 1) % len(classes), rate, generator)


@NOISES.register_module()
def asymmetric(
    rate: Probability,
    labels: Tensor,
    classes: Sequence[str],
    generator: torch.Generator,
    mapping: dict[str | int, str | int] | None = None,
) -> Tensor:
    """Moves `rate` of the labels of some classes to a look-alike class (Patrini et al., 2017).

    Args:
        mapping: from class to look-alike, by name or number. CIFAR-10 and digits have a default.
    """
    usual = [pairs for pairs in _CONFUSIONS if len(classes) == 10 and {*pairs, *pairs.values()} <= {*classes}]
    if mapping == {} or (mapping is None and not usual):
        raise ConfigError("no look-alikes are known for these classes. Give them, as in {'cat': 'dog'}.", "mapping")
    target = torch.arange(len(classes))
    for source, look_alike in (usual[0] if mapping is None else mapping).items():
        target[_number_of(source, classes)] = _number_of(look_alike, classes)
    return _move(labels, target[labels], rate, generator)


@NOISES.register_module()
def toggle(rate: Probability, labels: Tensor, generator: torch.Generator) -> Tensor:
    """For multi-label data: adds or removes one label, any, in exactly `rate` of the images."""
    if labels.ndim != 2:
        raise ConfigError("'toggle' is for multi-label data, but these images have one label. Use 'symmetric'.", "type")
    labeled = is_known(labels).nonzero()[:, 0]
    rows = labeled[torch.randperm(len(labeled), generator=generator)[: round(rate * len(labeled))]]
    columns = torch.randint(labels.shape[1], rows.shape, generator=generator)
    return labels.index_put((rows, columns), 1 - labels[rows, columns])


toggle.multi_label = True


@NOISES.register_module("file")
def from_file(path: str | Path, labels: Tensor, classes: Sequence[str], key: str | None = None) -> Tensor:
    """Takes the labels from a .pt, .npz, .npy or text file with one for each training sample, such as CIFAR-10N's.

    Args:
        key: which of the file's label sets to use, such as "worse_label".
    """
    sets = _read_label_sets(Path(path).expanduser())
    if key not in sets and (key is not None or len(sets) > 1):
        raise ConfigError(f"must name one of the label sets in {path}. {suggest(key or '', sets)}", "key")
    noisy = np.asarray(sets[key or next(iter(sets))])
    if noisy.shape != labels.shape or noisy.dtype.kind not in "iuf":
        raise DataError(f"{path} holds labels of shape {noisy.shape}, but there are {len(labels)} training samples.")
    if len(bad := np.flatnonzero(~np.isin(noisy, np.arange(len(classes))))):
        raise DataError(f"{path}: label {bad[0] + 1} is {noisy[bad[0]]}, but classes are 0 to {len(classes) - 1}.")
    if "clean_label" in sets and not np.array_equal(np.asarray(sets["clean_label"]), labels.numpy()):
        raise DataError(f"{path} is for other data or another order: its clean_label differs from the data set's.")
    return torch.from_numpy(noisy.astype(np.int64))


def _move(labels: Tensor, targets: Tensor, rate: float, generator: torch.Generator) -> Tensor:
    movable = ((labels != NO_LABEL) & (targets != labels)).nonzero()[:, 0]
    moved = movable[torch.randperm(len(movable), generator=generator)[: round(rate * len(movable))]]
    return labels.index_put((moved,), targets[moved])


def _number_of(name: str | int, classes: Sequence[str]) -> int:
    if isinstance(name, int) and 0 <= name < len(classes):
        return name
    if name not in classes:
        raise ConfigError(f"there is no class {name!r}. {suggest(str(name), classes)}", "mapping")
    return classes.index(name)


def _read_label_sets(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise DataError(f"there is no label file {path}. Check data.noise.path.")
    require_fetched(path)
    try:
        if path.suffix.lower() in (".pt", ".pth"):
            return read_weights_file(path)
        if path.suffix.lower() in (".npy", ".npz"):
            stored = np.load(path, allow_pickle=False)
            return {"labels": stored} if isinstance(stored, np.ndarray) else dict(stored)
        return {"labels": np.loadtxt(path, ndmin=1, encoding="utf-8-sig")}
    except (OSError, ValueError, EOFError, BadZipFile, CheckpointError) as error:
        raise DataError(f"cannot read labels from {path}: {error}") from error
