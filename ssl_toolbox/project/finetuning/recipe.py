"""The config that tunes a backbone: which one, how much of it, on what views and at what rates."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.data.features.extraction import encoder_pipeline, seconds_per_image
from ssl_toolbox.models.encoders.adapters import adaptable_layers, import_peft
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.optim import build_optimizer, build_scheduler
from ssl_toolbox.project.collection import Collection
from ssl_toolbox.project.recipe import SHRINK, at_size, check_training_data, training_overrides, training_pipelines
from ssl_toolbox.project.teaching import TAUGHT, TEACHER_CACHE
from ssl_toolbox.trainers import build_trainer

BATCH = 32
_SIZES, _SMALL = (224, 160, 154, 128, 112, 96, 84, 80, 70, 64, 56), 64
_HEAD_RATE, _LORA_RATE, _BATCH_NORM_RATE, _OTHER_RATE = 5e-3, 5e-4, 4e-4, 2e-5


@dataclass(frozen=True)
class Choice:
    """The `model` section, and the frozen encoder of the same backbone."""

    model: dict[str, Any]
    encoder: Encoder


def as_asked(collection: Collection, finetune: int | str) -> Choice:
    """The first backbone, at its size. It refuses what cannot be tuned."""
    encoder = collection.encoder.backbones()[0]
    if finetune == "lora":
        import_peft()
        adaptable_layers(encoder, encoder.blocks)  # which refuses a backbone that has none
    elif finetune not in ("all", "auto") and not str(finetune).isdecimal():
        raise ConfigError(f"got {finetune!r}, but it should be 'auto', a number, 'all' or 'lora'.", "--finetune")
    elif finetune not in ("all", "auto") and not 0 < (finetune := int(finetune)) <= len(encoder.blocks):
        raise ConfigError(f"is {finetune}, but the backbone has {len(encoder.blocks)} blocks. Use 'all'.", "--finetune")
    model = {"type": "pretrained", "backbone": collection.backbone_names[0], "image_size": encoder.image_size}
    return Choice(model | {"finetune": "all" if finetune == "auto" else finetune}, encoder)


def affordable(collection: Collection, seconds: float) -> Choice:
    """All of the first backbone, if a pass over an image takes no longer than this.

    Otherwise the fastest backbone, without its last quarter, and on smaller images. Many passes of a small network
    teach more than a few of a large one.
    """
    encoders = collection.encoder.backbones()
    costs = [seconds_per_image(each, each.embed_crops) for each in encoders]
    if costs[0] <= seconds:
        return as_asked(collection, "all")
    cost, name, encoder = min(zip(costs, collection.backbone_names, encoders, strict=True), key=lambda each: each[0])
    count, blocks = len(encoder.blocks), encoder.layers[-2:][0]
    largest = min(encoder.image_size, max(_SMALL, encoder.image_size * (seconds / cost * count / blocks) ** 0.5))
    size = next((size for size in _SIZES if size <= largest and at_size(name, size, False)), encoder.image_size)
    model = {"type": "pretrained", "backbone": name, "image_size": size, "finetune": blocks - blocks // 3}
    return Choice(model | {"depths": sorted({blocks, count}), "blocks": blocks}, encoder)


def outline_of(choice: Choice, collection: Collection, labeled_share: float, flip: bool, turn: bool) -> dict[str, Any]:
    """All of the recipe but its files and its length."""
    encoder, size = choice.encoder, choice.model["image_size"]
    *framing, normalize = encoder_pipeline(encoder, collection.section["squash_beyond"])
    square = dict(type="Resize", size=[size, size], interpolation="bicubic")
    framing += [square] * (size != encoder.image_size)  # in two stages, as the joined backbones will resize
    quarter_turn = dict(type="RandomApply", transforms=[dict(type="RandomRotation", degrees=[90, 90])], p=0.5)
    half_turn = dict(type="RandomApply", transforms=[dict(type="RandomRotation", degrees=[180, 180])], p=0.5)
    weak = [*framing, *[dict(type="RandomHorizontalFlip")] * flip, *[quarter_turn, half_turn] * turn]
    jitter = dict(type="ColorJitter", brightness=0.15, contrast=0.15, saturation=0.15)
    strong = [*weak, SHRINK, jitter, normalize]
    batch_size = next((size for size in (4, 8) if labeled_share * BATCH <= size), BATCH // 2)
    data = training_pipelines(encoder, flip) | {
        "labeled_pipelines": [strong],
        "unlabeled_pipelines": [[*weak, normalize], strong],
        "eval_pipeline": [*framing, normalize],
        "batch_size": batch_size,
        "mu": BATCH // batch_size - 1,
        "multi_label": collection.multi_label,
        "pixel_range": collection.pixel_range and list(collection.pixel_range),
    }
    has_batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in encoder.modules())
    rate = _LORA_RATE if choice.model["finetune"] == "lora" else _BATCH_NORM_RATE if has_batch_norm else _OTHER_RATE
    optimizer = dict(type="AdamW", lr=_HEAD_RATE, lr_multipliers={"encoder.": rate / _HEAD_RATE}, no_decay=["vectors"])
    return {"model": choice.model, "data": data, "optimizer": optimizer}


def tuning_recipe(outline: Mapping[str, Any], home: Path, steps: int, seed: int, overrides: str) -> dict[str, Any]:
    """It names only files in `home` and the images."""
    trainer = dict(type="FixMatch", threshold=0.7, T=0.5, lambda_u=min(3, outline["data"]["mu"]))
    trainer |= dict(separate_weak_pass=True, warm_start={"cache": str(home / TEACHER_CACHE)})
    files = {"type": "ImageList", "train": str(home / TAUGHT), "exact_labels": True, "class_numbers": False}
    config = {
        **outline,
        "seed": seed,
        "data": files | {"check_images": False} | outline["data"],
        "train": {"trainer": trainer, "total_steps": steps, "eval_step": steps, "clip_grad_norm": 1.0},
        "scheduler": dict(type="cosine", num_warmup_steps=steps // 10),
        "amp": {"dtype": "auto"},
        "ckpt": {"minutes": 2.0, "keep": 1},
        "log": {"interval": max(1, steps // 20)},
    }
    return load_config(config, training_overrides(overrides))


def check_tuning(collection: Collection, finetune: int | str, overrides: str) -> None:
    """Refuses what would only fail once the features are computed."""
    recipe = tuning_recipe(
        outline_of(as_asked(collection, finetune), collection, 1, False, False), Path(), 1, 0, overrides
    )
    check_training_data(recipe["data"])
    build_trainer(recipe["train"]["trainer"])
    ungrouped = {
        key: value for key, value in recipe["optimizer"].items() if key not in ("lr_multipliers", "layer_decay")
    }
    build_scheduler(
        recipe["scheduler"], build_optimizer(ungrouped, torch.nn.Linear(1, 1)), recipe["train"]["total_steps"]
    )
