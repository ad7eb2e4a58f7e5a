"""Finding a user's images and their features: the part that `fit` and `audit` share."""

import itertools
import logging
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import ConfigError, DataError, counted, first_few
from ssl_toolbox.data.dataset import Data, build_dataset, listing
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.data.tables.rows import join_labels
from ssl_toolbox.engine.hardware.device import select_device
from ssl_toolbox.models.encoders.adapters import adaptable_layers, import_peft
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.models.encoders.pretrained import DEFAULT_BACKBONE
from ssl_toolbox.project.findings import LabelIssue
from ssl_toolbox.project.label_texts import as_texts
from ssl_toolbox.project.recipe import encoder_for

logger = logging.getLogger(__name__)


@dataclass
class Survey:
    """Every training sample with its features, and the `data` and `model` sections that give them again."""

    data: Data
    samples: Samples
    encoder: Encoder | None
    config: dict[str, Any]

    @cached_property
    def features(self) -> Tensor:
        return features_of(self.samples)

    @cached_property
    def names(self) -> list[str]:
        """Each sample's absolute path, or its row number."""
        return [self.samples.name(position) for position in range(len(self.samples))]

    @cached_property
    def answers(self) -> tuple[Tensor, list[str]]:
        """Each sample's label, as a position among texts: the classes, and with multi-label data, their sets."""
        labels, texts = self.samples.labels, list(self.data.classes)
        return as_texts(labels, self.data.classes, texts) if self.data.multi_label else labels, texts

    @property
    def confirmed(self) -> Tensor:
        return self.samples.extras.get("confirmed", torch.zeros(len(self.samples), dtype=torch.bool))


@dataclass
class _Backbone:
    """Gives the encoder. It travels as its name, from which another rank loads its own."""

    encoder: Encoder
    name: str
    device: torch.device

    def __call__(self) -> Encoder:
        return self.encoder

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_on_own_device, self.name, self.encoder.image_size, self.device.type)


def _on_own_device(name: str, image_size: int, kind: str) -> Encoder:
    device = select_device(kind)
    return encoder_for(name, image_size, 0, device).to(device)


def survey(
    section: dict[str, Any],
    backbone: str | None,
    image_size: int | None,
    seed: int,
    device: torch.device,
    finetune: int | str = 0,
) -> Survey:
    """Says what the data holds, then computes or fetches its features."""
    if finetune not in ("all", "lora") and not (isinstance(finetune, bool) or str(finetune).isdecimal()):
        raise ConfigError(f"got {finetune!r}, but it should be a number of blocks, 'all' or 'lora'.", "--finetune")
    has_images = section["type"] != "Features"
    if section.get("preload") and section.get("squash_beyond"):
        logger.warning("With preload, wide images lose their edges, and deep ones are not scaled to the data's range.")
        section = {**section, "squash_beyond": None, "pixel_range": None}
    data = listing(section, seed)
    if section.get("pixel_range"):
        section = {**section, "pixel_range": data.preprocessing.get("pixel_range")}
    listed = training_samples(data)
    count, named = len(listed), _labeled_classes(data)
    _announce(data, listed)
    if not has_images:
        if backbone or image_size or finetune:
            raise DataError("the data is feature vectors already, so it takes no backbone, image size or fine-tuning.")
        model: dict[str, Any] = {"type": "probe", "widths": [len(listed.item(0))]}
        return Survey(data, listed, None, {"data": section, "model": model})

    name = (
        str(Path(backbone).expanduser().absolute()) if backbone and Path(backbone).expanduser().is_dir() else backbone
    )
    name = name or DEFAULT_BACKBONE
    encoder = encoder_for(name, image_size, count, device).to(device)
    model = {"type": "pretrained", "backbone": name, "image_size": encoder.image_size}
    model["depths"] = encoder.layers
    logger.info("Backbone: %s, pretrained, at %d px on %s.", model["backbone"], encoder.image_size, device.type.upper())
    section = {"feature_precision": "auto", **section, "cache_features": True}
    if finetune == "lora":
        import_peft()
        adaptable_layers(encoder, encoder.blocks)  # which refuses a backbone that has none
    elif finetune != "all" and int(finetune) > len(encoder.blocks):
        raise ConfigError(f"is {finetune}, but the backbone has {len(encoder.blocks)} blocks. Use 'all'.", "--finetune")
    data = build_dataset(section, seed, encoder=_Backbone(encoder, name, device), needs_labels=False)
    if empty := sorted(named - _labeled_classes(data)):
        raise DataError(f"no image of the class {first_few(empty)} is readable. Replace its files, or remove them.")
    return Survey(data, training_samples(data), encoder, {"data": section, "model": model})


def features_of(samples: Samples) -> Tensor:
    items: Any = samples.items
    return items if samples.rows.equal(torch.arange(len(items))) else items[samples.rows]


def label_issues(
    samples: Samples, classes: list[str], flagged: Tensor, suggested: Tensor, scores: Tensor
) -> list[LabelIssue]:
    """The flagged samples, worst first."""
    worst_first = scores.argsort(descending=True, stable=True)
    return [
        LabelIssue(samples.name(n), classes[samples.labels[n]], classes[suggested[n]], float(scores[n]))
        for n in worst_first[flagged[worst_first]].tolist()
    ]


def training_samples(data: Data) -> Samples:
    """The pool with its labels, if it holds the labelled samples; otherwise those alone."""
    labeled, pool = data.splits.get("labeled"), data.splits["unlabeled"]
    if labeled is None:
        return pool
    if pool.items is not labeled.items:
        return labeled

    def for_pool(values: Tensor) -> Tensor:
        by_row = torch.full((len(pool.items), *values.shape[1:]), NO_LABEL)
        return by_row.index_put_((labeled.rows,), values)[pool.rows]

    samples = pool.relabeled(for_pool(labeled.labels))
    samples.extras |= {name: for_pool(labeled.extras[name]) for name in ("votes", "voters") if name in labeled.extras}
    return samples


def class_sizes(labels: Tensor, count: int) -> Tensor:
    """How many samples have each class, from class numbers or multi-hot rows."""
    return (labels == 1).sum(0) if labels.ndim == 2 else labels[labels != NO_LABEL].bincount(minlength=count)


def _labeled_classes(data: Data) -> set[str]:
    return set(itertools.compress(data.classes, class_sizes(training_samples(data).labels, len(data.classes)).tolist()))


def _announce(data: Data, samples: Samples) -> None:
    labels, classes = samples.labels[samples.is_labeled], data.classes
    if len(labels) == len(samples) and len(labels.unique(dim=0)) < 2:
        raise DataError(
            f"the data has only the class '{join_labels(_labeled_classes(data))}'. Label images of at least two "
            "classes, or give the folder that holds the unsorted images themselves."
        )
    sizes = zip(classes, class_sizes(labels, len(classes)).tolist(), strict=True)
    listed = f" ({first_few(f'{name} {size:,}' for name, size in sizes)})" if classes else ""
    test = "".join(
        f"; {len(data.splits[name]):,} set aside as '{name}'" for name in ("val", "test") if name in data.splits
    )
    logger.info(
        "Found %s in %s%s, and %s unlabelled%s.",
        *(counted(len(labels), "labelled sample"), counted(len(classes), "class", "classes"), listed),
        *(f"{len(samples) - len(labels):,}", test),
    )
