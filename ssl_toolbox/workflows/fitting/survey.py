"""Finding a user's images and their features: the part that `fit` and `audit` share."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import ConfigError, DataError, first_few
from ssl_toolbox.data.dataset import Data, build_dataset
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.labeling.classifier import FeatureClassifier
from ssl_toolbox.labeling.solution import Solution
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.models.encoders.pretrained import DEFAULT_BACKBONE
from ssl_toolbox.workflows.fitting.findings import LabelIssue
from ssl_toolbox.workflows.fitting.recipe import encoder_for

logger = logging.getLogger(__name__)


@dataclass
class Survey:
    """Every training sample with its features, and the `data` and `model` sections that give them again."""

    data: Data
    samples: Samples
    encoder: Encoder | None
    config: dict[str, Any]

    @property
    def features(self) -> Tensor:
        return features_of(self.samples)

    def fit(self, classifier: FeatureClassifier) -> Solution:
        extras, widths = self.samples.extras, self.encoder.widths if self.encoder else None
        known = (self.samples.labels, extras.get("group"), extras.get("confirmed"), range(len(self.data.classes)))
        return classifier.set_params(widths=widths).fit(self.features, *known).solution_

    def issues(self, solution: Solution) -> list[LabelIssue]:
        verdicts, order = solution.verdicts, solution.rows.argsort()
        columns = (each[order] for each in (verdicts.flagged, verdicts.suggested, verdicts.wrong))
        return label_issues(self.samples.subset(solution.rows[order]), self.data.classes, *columns)


def survey(
    section: dict[str, Any],
    backbone: str | None,
    image_size: int | None,
    seed: int,
    device: torch.device,
    finetune: int | str = 0,
) -> Survey:
    """Says what the data holds, then computes or fetches its features."""
    has_images = section["type"] != "Features"
    unchecked = {"check_images": False} if section["type"] in ("ImageFolder", "ImageList") else {}
    data = build_dataset({**section, **unchecked, "cache_features": False}, seed)
    count = len(_training_samples(data))
    _announce(data, count)
    if not has_images:
        if backbone or image_size or finetune:
            raise DataError("the data is feature vectors already, so it takes no backbone, image size or fine-tuning.")
        model: dict[str, Any] = {"type": "probe", "widths": [len(data.splits["labeled"].item(0))]}
        return Survey(data, _training_samples(data), None, {"data": section, "model": model})

    name = (
        str(Path(backbone).expanduser().absolute()) if backbone and Path(backbone).expanduser().is_dir() else backbone
    )
    encoder = encoder_for(name or DEFAULT_BACKBONE, image_size, count, device).to(device)
    model = {"type": "pretrained", "backbone": name or DEFAULT_BACKBONE, "image_size": encoder.image_size}
    model["depths"] = encoder.depths
    logger.info("Backbone: %s, pretrained, at %d px on %s.", model["backbone"], encoder.image_size, device.type.upper())
    section = {**section, "cache_features": True}
    if finetune != "all" and int(finetune) > len(encoder.blocks):
        raise ConfigError(f"is {finetune}, but the backbone has {len(encoder.blocks)} blocks. Use 'all'.", "--finetune")
    data = build_dataset(section, seed, encoder=lambda: encoder)
    present = set(data.splits["labeled"].labels.tolist())
    if empty := [name for number, name in enumerate(data.classes) if number not in present]:
        raise DataError(f"no image of the class {first_few(empty)} is readable. Replace its files, or remove them.")
    return Survey(data, _training_samples(data), encoder, {"data": section, "model": model})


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


def _training_samples(data: Data) -> Samples:
    """The pool with its labels, if it holds the labelled samples; otherwise those alone."""
    labeled, pool = data.splits["labeled"], data.splits["unlabeled"]
    if pool.items is not labeled.items:
        return labeled
    label_of_row = torch.full((len(pool.items),), NO_LABEL).index_put((labeled.rows,), labeled.labels)
    return pool.relabeled(label_of_row[pool.rows])


def _announce(data: Data, count: int) -> None:
    labeled, classes = data.splits["labeled"], data.classes
    if len(classes) < 2:
        raise DataError(f"the data has only the class '{classes[0]}'. Label images of at least two classes.")
    sizes = zip(classes, torch.bincount(labeled.labels, minlength=len(classes)).tolist(), strict=True)
    test = "".join(
        f"; {len(data.splits[name]):,} held out as '{name}'" for name in ("val", "test") if name in data.splits
    )
    logger.info(
        "Found %s labelled samples in %d classes (%s), and %s unlabelled%s.",
        *(f"{len(labeled):,}", len(classes), first_few(f"{name} {size:,}" for name, size in sizes)),
        *(f"{count - len(labeled):,}", test),
    )
