"""Making labels wrong on purpose. An entry of `NOISES` gets the labels and returns the noisy ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.checkpoint import read_weights_file
from ssl_toolbox.core.config.bounds import Positive, Probability, Spec
from ssl_toolbox.core.errors import CheckpointError, ConfigError, DataError, suggest
from ssl_toolbox.core.files import require_fetched
from ssl_toolbox.core.registry import NOISES
from ssl_toolbox.core.seeds import generator_for
from ssl_toolbox.data.samples import Items, Samples, is_known
from ssl_toolbox.data.transforms.base import to_float, to_tensor

# CIFAR-100's superclasses, in each of which a class is mistaken for the next.
_SUPERCLASSES = """
    beaver dolphin otter seal whale, aquarium_fish flatfish ray shark trout, orchid poppy rose sunflower tulip,
    bottle bowl can cup plate, apple mushroom orange pear sweet_pepper, clock keyboard lamp telephone television,
    bed chair couch table wardrobe, bee beetle butterfly caterpillar cockroach, bear leopard lion tiger wolf,
    bridge castle house road skyscraper, cloud forest mountain plain sea, camel cattle chimpanzee elephant kangaroo,
    fox porcupine possum raccoon skunk, crab lobster snail spider worm, baby boy girl man woman,
    crocodile dinosaur lizard snake turtle, hamster mouse rabbit shrew squirrel,
    maple_tree oak_tree palm_tree pine_tree willow_tree, bicycle bus motorcycle pickup_truck train,
    lawn_mower rocket streetcar tank tractor
"""
# The look-alikes of Patrini et al. (2017), by the number of classes: for CIFAR-10, digits and CIFAR-100.
_CONFUSIONS = (
    (10, {"truck": "automobile", "bird": "airplane", "deer": "horse", "cat": "dog", "dog": "cat"}),
    (10, {"2": "7", "3": "8", "5": "6", "6": "5", "7": "1"}),
    (100, {five[n - 1]: five[n] for five in map(str.split, _SUPERCLASSES.split(",")) for n in range(5)}),
)
_THUMBNAIL = (32, 32)


@dataclass
class _Inputs:
    samples: Samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, position: int) -> Any:
        return self.samples.input(position)


def add_noise(samples: Samples, noise: Spec, classes: Sequence[str], seed: int) -> Samples:
    """The samples under noisy labels. Where no truth was known, the labels from before count as the truth."""
    labels = samples.labels
    if "votes" in samples.extras and "voters" in samples.extras:
        raise ConfigError("would change the labels but not the annotators' votes. Remove this key.", "noise")
    name = noise.get("type") if isinstance(noise, Mapping) else noise
    if samples.multi_label and not getattr(NOISES.lookup(name), "multi_label", False):
        raise ConfigError(f"'{name}' needs one label an image, but this data has several. Use 'toggle'.", "noise")
    context: dict[str, Any] = {"labels": labels.clone(), "classes": classes, "generator": generator_for(seed, "noise")}
    noisy = NOISES.build(noise, "noise", inputs=_Inputs(samples), **context)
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
        mapping: from class to look-alike, by name or number. CIFAR-10, CIFAR-100 and digits have a default.
    """
    usual = [pairs for count, pairs in _CONFUSIONS if len(classes) == count and {*pairs, *pairs.values()} <= {*classes}]
    if mapping == {} or (mapping is None and not usual):
        raise ConfigError("no look-alikes are known for these classes. Give them, as in {'cat': 'dog'}.", "mapping")
    target = torch.arange(len(classes))
    for source, look_alike in (usual[0] if mapping is None else mapping).items():
        target[_number_of(source, classes)] = _number_of(look_alike, classes)
    return _move(labels, target[labels], rate, generator)


@NOISES.register_module()
def instance(
    rate: Probability,
    labels: Tensor,
    classes: Sequence[str],
    generator: torch.Generator,
    inputs: Items,
    std: Positive = 0.1,
) -> Tensor:
    """Moves about `rate` of the labels, each to a class that depends on its image (Xia et al., 2020, arXiv 2006.07836).

    A sample's chance to move is drawn from a normal distribution that is cut to [0, 1]. It then goes by the softmax of
    a random linear map of its pixels, scaled to [0, 1]. Each class has its own map. Image files are read at 32×32.

    Args:
        std: of that distribution, whose centre is `rate`.
    """
    low, high = torch.special.ndtr(torch.tensor([-rate / std, (1 - rate) / std], dtype=torch.float64))
    chances = rate + std * torch.special.ndtri(
        low + (high - low) * torch.rand(len(labels), generator=generator).double()
    )
    moves, noisy = torch.rand(len(labels), generator=generator) < chances * (rate > 0), labels.clone()
    for label in range(len(classes)):
        if rows := (moves & (labels == label)).nonzero()[:, 0].tolist():
            vectors = _vectors([inputs[row] for row in rows])
            logits = vectors @ torch.randn(vectors.shape[1], len(classes), generator=generator)
            logits[:, label] = -torch.inf
            noisy[rows] = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    return noisy


def _vectors(inputs: list[Any]) -> Tensor:
    inputs = [to_tensor(each.resize(_THUMBNAIL)) if isinstance(each, Image.Image) else each for each in inputs]
    if not all(isinstance(each, Tensor) and each.shape == inputs[0].shape for each in inputs):
        raise ConfigError("'instance' needs images, or tensors of one shape. Use 'symmetric'.", "type")
    return to_float(torch.stack(inputs)).flatten(1).float()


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
