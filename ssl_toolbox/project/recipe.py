"""The configs of a project's models, chosen for the data and the hardware. No choice here looks at test data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.config.overrides import clauses_of
from ssl_toolbox.core.cores import usable_cores
from ssl_toolbox.core.errors import ConfigError, nearest
from ssl_toolbox.data.dataset import check_section
from ssl_toolbox.data.features.extraction import encoder_pipeline
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.models.encoders.joined import load_backbones
from ssl_toolbox.models.encoders.pretrained import DEFAULT_BACKBONE

# Each rung offers sizes for patches of 14 and of 16. Accuracy rises with size, and so does time, as its square.
SIZE_LADDER = ((224,), (154, 160), (112, 128))
OBLONG_LADDER = (*SIZE_LADDER[:2], (140, 144))  # any smaller, and squashing a photo costs accuracy
PIXELS_PER_CORE = 50_000_000  # about three minutes of a small vision transformer
COMPANION = "resnet18.a1_in1k"  # it sees texture and colour where DINOv2 sees objects, and is quick to tune
# Half the views shrink the picture and shift it. A crop would cut off whatever tells the class from near a side.
_SHRUNK = dict(degrees=0, scale=[0.8, 0.88], translate=[0.06, 0.06], interpolation="bilinear", fill=[124, 116, 104])
SHRINK = dict(type="RandomApply", transforms=[dict(type="RandomAffine", **_SHRUNK)], p=0.5)

# The overrides that the estimate allows for: the classifier reads them, or they do not shape the model.
_OF_ANY_RUN = ("seed", "custom_imports", "log", "train device", "train deterministic", "train tf32", "data num_workers")
_OF_FROZEN_MODEL = (
    *(*_OF_ANY_RUN, "evaluation evaluator"),
    *(f"train trainer {key}" for key in ("clean", "propagate", "neighbors", "hops", "lambda_u", "balance")),
    *(f"data {key}" for key in ("label_column", "group_column", "split_column", "sheet", "exact_labels", "encoding")),
    *(f"data {key}" for key in ("nested", "unsorted", "root", "unlabeled", "val", "test")),
    *(f"data {key}" for key in ("feature_precision", "pixel_range", "squash_beyond", "flip")),
)
_OF_FLAGS = tuple(
    f"model {key}" for key in ("type", "backbone", "image_size", "finetune", "depths", "blocks", "widths")
)
# These would give the model other images or labels than the project's.
_OF_LABELS = (
    *(f"data {key}" for key in ("type", "train", "more", "exclude", "drop_leaks", "multi_label", "classes")),
    *(f"data {key}" for key in ("label_map", "rename_classes", "corrections", "noise", "val_size", "imbalance")),
    *(f"data {key}" for key in ("long_tail", "unknown_classes", "num_labeled", "test_size")),
)


def backbones_for(backbone: str | list[str] | None, finetune: int | str) -> str | list[str]:
    backbone = backbone or DEFAULT_BACKBONE
    return [DEFAULT_BACKBONE, COMPANION] if (backbone, finetune) == (DEFAULT_BACKBONE, "auto") else backbone


def frozen_config(
    section: dict[str, Any], backbone: str | list[str], image_size: int | None, seed: int, overrides: str
) -> dict[str, Any]:
    """Overrides of training are left out. As a recipe, it has its trainer solve for the head and take an idle step."""
    model = {"type": "pretrained", "backbone": backbone, "image_size": image_size}
    outline = {
        "seed": seed,
        "data": section,
        "model": {"type": "probe"} if section["type"] == "Features" else model,
        "train": {"trainer": {"type": "Propagation", "solve": True}, "total_steps": 1, "eval_step": 1},
        "optimizer": {"type": "SGD", "lr": 0.0},
        "evaluation": {"report": "last"},  # the test set must not pick a checkpoint
        "log": {"progress": False, "tensorboard": False},
    }
    config = load_config(outline, "|".join(_among(overrides, _OF_FROZEN_MODEL)))
    check_section(config["data"])
    return config


def check_overrides(overrides: str, finetune: int | str, out: Path) -> None:
    """Refuses those under which the saved model would not be the one that the estimate describes."""
    for clause in _among(overrides, _OF_FLAGS):
        raise ConfigError(
            f"'{clause}' is no override here. Use --backbone, --image-size or --finetune.", "--other-args"
        )
    training = [] if finetune else _among(overrides, _OF_FROZEN_MODEL, inverted=True)
    for clause in [*_among(overrides, _OF_LABELS), *training]:
        meant = nearest(" ".join(clause.split()[:-1]), _OF_FROZEN_MODEL, cutoff=0.85)
        raise ConfigError(
            f"'{clause}' would make the saved model differ from the one that fit estimates. "
            + (f"Did you mean '{meant}'? " if meant else "")
            + f"To train with it, fit without it and then run `ssl-toolbox train --cfg {out / 'recipe.py'}`.",
            "--other-args",
        )


def encoder_for(
    backbone: str | list[str], image_size: int | None, count: int, device: torch.device, oblong: bool = False
) -> Encoder:
    """The backbone, read at four layers, by default at the largest size that `count` images afford.

    The choice goes by the number of cores, not by a timing, so that a second run finds the first one's features.
    """
    budget = PIXELS_PER_CORE * {"cpu": usable_cores(), "mps": 40}.get(device.type, 1000)
    ladder = OBLONG_LADDER if oblong else SIZE_LADDER
    rung: tuple[int, ...] = next((sizes for sizes in ladder if count * sizes[0] ** 2 <= budget), ladder[-1])
    if isinstance(backbone, list):  # their patches may differ, and all fit the smallest size
        rung = (*rung, SIZE_LADDER[-1][0])
    fitting = (encoder for size in rung if (encoder := at_size(backbone, size)))
    return ((image_size is None and next(fitting, None)) or load_backbones(backbone, image_size)).to(device)


def at_size(backbone: str | list[str], image_size: int, fetch_weights: bool = True) -> Encoder | None:
    """None if the backbone cannot take that size."""
    try:
        return load_backbones(backbone, image_size, fetch_weights)
    except ConfigError as error:
        if error.key != "image_size":
            raise
        return None


def training_pipelines(encoder: Encoder, flip: bool) -> dict[str, Any]:
    """The `data` keys with which a backbone trains on whole pictures, and is evaluated as its cached features are."""
    resize, normalize = evaluation = encoder_pipeline(encoder, 1)
    view = [resize, SHRINK, *[dict(type="RandomHorizontalFlip")] * flip, normalize]
    loading = {"eval_batch_size": 32, "num_workers": min(8, usable_cores() // 4)}
    return {"labeled_pipelines": [view], "unlabeled_pipelines": [view], "eval_pipeline": evaluation, **loading}


def training_overrides(overrides: str) -> str:
    """Those that are meant for fine-tuning."""
    others = (*_OF_FLAGS, *_OF_LABELS, *(set(_OF_FROZEN_MODEL) - set(_OF_ANY_RUN)))
    return "|".join(_among(overrides, others, inverted=True))


def check_training_data(section: Mapping[str, Any]) -> None:
    check_section(section)
    if section.get("preload"):
        raise ConfigError(
            "keeps only central squares, and this model sees whole pictures. Set it to False.", "data.preload"
        )


def _among(overrides: str, keys: tuple[str, ...], inverted: bool = False) -> list[str]:
    starts = tuple(f"{key} " for key in keys)
    return [each for each in clauses_of(overrides) if " ".join(each.split()).startswith(starts) != inverted]
