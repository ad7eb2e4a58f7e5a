"""Choosing a config for the data and the hardware. No choice here looks at test data."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from ssl_toolbox.core.config import load_config
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.data.features.extraction import encoder_pipeline
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.models.encoders.loading import load_encoder
from ssl_toolbox.optim import build_optimizer, build_scheduler
from ssl_toolbox.trainers import build_trainer

# Each rung offers sizes for patches of 14 and of 16. Accuracy rises with size, and so does time, as its square.
SIZE_LADDER = ((224,), (154, 160), (112, 128))
PIXELS_PER_CORE = 50_000_000  # about three minutes of a small vision transformer
FINETUNE_EPOCHS, FINETUNE_BATCH = 5, 16


def draft_recipe(section: dict[str, Any], seed: int, finetuning: bool, overrides: str) -> dict[str, Any]:
    """A recipe's outline under the overrides, which tells how to read the data and shows their mistakes early."""
    outline = {"seed": seed, "data": section, "model": {"type": "probe"}, "train": {"trainer": "Propagation"}}
    draft = load_config(outline | {"optimizer": "AdamW" if finetuning else {}}, overrides)
    for key in ("type", "backbone", "image_size", "finetune"):
        if draft["model"].get(key) != {"type": "probe"}.get(key):
            raise ConfigError("cannot be overridden here. Use --backbone, --image-size or --finetune.", f"model.{key}")
    build_trainer(draft["train"]["trainer"])
    ungrouped = {key: value for key, value in draft["optimizer"].items() if key != "lr_multipliers"}
    build_scheduler(
        draft["scheduler"], build_optimizer(ungrouped, torch.nn.Linear(1, 1)), draft["train"]["total_steps"]
    )
    return draft


def encoder_for(backbone: str, image_size: int | None, count: int, device: torch.device) -> Encoder:
    """The backbone at the largest size that `count` images afford.

    The choice goes by the number of cores, not by a timing, so that a second run finds the first one's features.
    """
    if image_size is not None:
        return load_encoder(backbone, image_size)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    budget = PIXELS_PER_CORE * {"cpu": cores, "mps": 40}.get(device.type, 1000)
    rung = next((sizes for sizes in SIZE_LADDER if count * sizes[0] ** 2 <= budget), SIZE_LADDER[-1])
    for size in rung:
        try:
            return load_encoder(backbone, size)
        except ConfigError as error:
            if error.key != "image_size":
                raise
    return load_encoder(backbone)


def frozen_recipe(base: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """`base` names the data and the backbone; `chosen` is the training that cross-validation settled on."""
    recipe = {**chosen, **base}
    for section in ("data", "model"):
        recipe[section] = {**chosen.get(section, {}), **base[section]}
    # One evaluation, at the end: the test set must not pick a checkpoint.
    steps = recipe["train"]["total_steps"]
    recipe["train"] = {**base.get("train", {}), **chosen["train"], "eval_step": steps}
    recipe["evaluation"] = {"report": "last"}
    recipe["log"] = {"interval": max(1, steps // 40), "progress": False, "tensorboard": False}
    return recipe


def finetuning_recipe(frozen: Mapping[str, Any], encoder: Encoder, blocks: int | str, count: int) -> dict[str, Any]:
    """The same method on augmented images, with the backbone learning a hundred times more slowly than the head."""
    size, evaluation = encoder.image_size, encoder_pipeline(encoder)
    crop = dict(type="RandomResizedCrop", size=size, scale=[0.5, 1.0], interpolation="bicubic")
    view = [crop, dict(type="RandomHorizontalFlip"), evaluation[-1]]
    steps = max(100, FINETUNE_EPOCHS * count // (2 * FINETUNE_BATCH))
    data = {**frozen["data"], "cache_features": False, "batch_size": FINETUNE_BATCH, "mu": 1, "eval_batch_size": 32}
    data |= {"num_workers": min(8, (os.cpu_count() or 1) // 4), "eval_pipeline": evaluation}
    return {
        **frozen,
        "data": data | {"labeled_pipelines": [view], "unlabeled_pipelines": [view]},
        "model": {**frozen["model"], "finetune": blocks},
        "train": {**frozen["train"], "total_steps": steps, "eval_step": steps, "clip_grad_norm": 1.0},
        "optimizer": dict(type="AdamW", lr=2e-3, no_decay=["vectors"], lr_multipliers={"encoder.": 0.01}),
        "scheduler": dict(type="cosine", num_warmup_steps=steps // 10),
        "amp": {"dtype": "auto"},
        "log": {"interval": max(1, steps // 40)},
    }
