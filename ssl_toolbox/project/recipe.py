"""Choosing a config for the data and the hardware. No choice here looks at test data."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.cores import usable_cores
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.data.features.extraction import encoder_pipeline
from ssl_toolbox.engine.checkpointing.same_run import config_changes
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.models.encoders.loading import load_encoder
from ssl_toolbox.optim import build_optimizer, build_scheduler
from ssl_toolbox.probe.classifier import FeatureClassifier
from ssl_toolbox.probe.multi_label import SetSolution
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.trainers import build_trainer
from ssl_toolbox.trainers.propagation import Propagation

if TYPE_CHECKING:
    from ssl_toolbox.project.survey import Survey

# Each rung offers sizes for patches of 14 and of 16. Accuracy rises with size, and so does time, as its square.
SIZE_LADDER = ((224,), (154, 160), (112, 128))
PIXELS_PER_CORE = 50_000_000  # about three minutes of a small vision transformer
FINETUNE_EPOCHS, FINETUNE_BATCH = 5, 16
LORA_RANK, LORA_RATE = 16, 5e-4
_CLASSIFIER_KEYS = ("clean", "propagate", "neighbors", "hops", "lambda_u", "balance")
# The keys that the estimate allows for: the classifier reads them, or they do not shape the model.
_COVERED = re.compile(
    r"seed|evaluation\..*|train\.(device|deterministic)|data\.(?!(global_)?batch_size$|mu$|expand_labels$|.*pipelin).*"
    rf"|train\.trainer\.({'|'.join(_CLASSIFIER_KEYS)})"
)


def draft_recipe(section: dict[str, Any], seed: int, finetuning: bool, overrides: str) -> dict[str, Any]:
    """A recipe's outline under the overrides, which tells how to read the data and shows their mistakes early."""
    outline = {"seed": seed, "data": section, "model": {"type": "probe"}, "train": {"trainer": "Propagation"}}
    draft = load_config(outline | {"optimizer": "AdamW" if finetuning else {}}, overrides)
    for key in ("type", "backbone", "image_size", "finetune", "depths", "blocks", "widths"):
        if draft["model"].get(key) != {"type": "probe"}.get(key):
            raise ConfigError("cannot be overridden here. Use --backbone, --image-size or --finetune.", f"model.{key}")
    build_trainer(draft["train"]["trainer"])
    ungrouped = {key: value for key, value in draft["optimizer"].items() if key != "lr_multipliers"}
    build_scheduler(
        draft["scheduler"], build_optimizer(ungrouped, torch.nn.Linear(1, 1)), draft["train"]["total_steps"]
    )
    return draft


def encoder_for(backbone: str, image_size: int | None, count: int, device: torch.device) -> Encoder:
    """The backbone, read at four layers."""
    encoder = _at_affordable_size(backbone, image_size, count, device)
    encoder.read_layers(encoder.usual_layers())
    return encoder


def _at_affordable_size(backbone: str, image_size: int | None, count: int, device: torch.device) -> Encoder:
    """At the largest size that `count` images afford.

    The choice goes by the number of cores, not by a timing, so that a second run finds the first one's features.
    """
    if image_size is not None:
        return load_encoder(backbone, image_size)
    budget = PIXELS_PER_CORE * {"cpu": usable_cores(), "mps": 40}.get(device.type, 1000)
    rung = next((sizes for sizes in SIZE_LADDER if count * sizes[0] ** 2 <= budget), SIZE_LADDER[-1])
    for size in rung:
        try:
            return load_encoder(backbone, size)
        except ConfigError as error:
            if error.key != "image_size":
                raise
    return load_encoder(backbone)


def classifier_for(draft: Mapping[str, Any]) -> FeatureClassifier:
    """The one that the recipe's trainer would use."""
    trainer = build_trainer(draft["train"]["trainer"])
    return (trainer if isinstance(trainer, Propagation) else Propagation()).classifier(draft["seed"])


def final_recipe(
    found: "Survey", solution: Solution | SetSolution | None, seed: int, overrides: str
) -> tuple[dict[str, Any], list[str]]:
    """The recipe on frozen features, and those of its overridden keys that make its model other than the `solution`."""
    solved = _solved_recipe(found, seed)
    if solution is None:
        return load_config(solved, overrides), []
    if _uncovered(solved, overrides):
        recipe = _descending_recipe(solved, len(solution.rows), solution.num_classes)
        return load_config(recipe, overrides), _uncovered(recipe, overrides) or _uncovered(solved, overrides)
    return load_config(_without_idle_blocks(solved, solution), overrides), []


def tuned_and_frozen_recipes(
    found: "Survey", solution: Solution | SetSolution, seed: int, finetune: int | str, overrides: str, held_out: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """That which fine-tunes, and that of the `solution` itself, which takes no override of the training."""
    assert found.encoder is not None
    solved = _solved_recipe(found, seed)
    frozen = _without_idle_blocks(solved, solution)
    start, guessing = frozen if finetune == "lora" else solved, not found.samples.is_labeled.all()
    outline = finetuning_recipe(start, found.encoder, finetune, len(found.samples) - held_out, guessing)
    tuned, frozen = load_config(outline, overrides), load_config(frozen)
    tuned["data"].pop("feature_precision", None)  # an override of it is for the frozen features
    frozen["data"] = {key: value for key, value in frozen["data"].items() if "pipelin" not in key}
    frozen["evaluation"] = tuned["evaluation"]
    frozen["train"] |= {key: tuned["train"][key] for key in ("device", "deterministic")}
    if (trainer := tuned["train"]["trainer"])["type"] == "Propagation":
        frozen["train"]["trainer"] |= {key: trainer[key] for key in _CLASSIFIER_KEYS if key in trainer}
    return tuned, frozen


def _without_idle_blocks(solved: Mapping[str, Any], solution: Solution | SetSolution) -> dict[str, Any]:
    model = solved["model"]
    if solution.layers_used < len(model.get("depths", ())):
        model = {**model, "blocks": model["depths"][solution.layers_used - 1]}
    return {**solved, "model": model}


def _solved_recipe(found: "Survey", seed: int) -> dict[str, Any]:
    return {
        "seed": seed,
        **found.config,
        # The trainer solves for the head, so one step at a rate of zero only saves it.
        "train": {"trainer": {"type": "Propagation", "solve": True}, "total_steps": 1, "eval_step": 1},
        "optimizer": {"type": "SGD", "lr": 0.0},
        "evaluation": {"report": "last"},  # the test set must not pick a checkpoint
        "log": {"progress": False, "tensorboard": False},
    }


def _uncovered(recipe: Mapping[str, Any], overrides: str) -> list[str]:
    changed = config_changes(load_config(recipe), load_config(recipe, overrides))
    return [key for key in changed if not _COVERED.fullmatch(key)]


def _descending_recipe(solved: Mapping[str, Any], num_labeled: int, num_classes: int) -> dict[str, Any]:
    """Goes on from the solution by gradient descent, which is what overrides of the training are about."""
    steps = min(1500, max(200, num_labeled // 50, num_classes // 2))
    decay = float(f"{min(1e-2, 4 / num_labeled):.2g}")
    return {
        **solved,
        "data": {"batch_size": 256, "mu": 1, **solved["data"]},
        "train": {**solved["train"], "total_steps": steps, "eval_step": steps},
        "optimizer": {"type": "SGD", "lr": 0.5, "momentum": 0.9, "nesterov": True, "weight_decay": decay},
        "log": {**solved["log"], "interval": max(1, steps // 40)},
    }


def finetuning_recipe(
    frozen: Mapping[str, Any], encoder: Encoder, blocks: int | str, count: int, guessing: bool = True
) -> dict[str, Any]:
    """The same method on `count` augmented images. With `guessing`, each step also takes a batch of unlabelled ones."""
    size, evaluation = encoder.image_size, encoder_pipeline(encoder, frozen["data"].get("squash_beyond"))
    least_area = 0.7 if blocks == "lora" else 0.5
    crop = dict(type="RandomResizedCrop", size=size, scale=[least_area, 1.0], interpolation="bicubic")
    squash = [step for step in evaluation if step["type"] == "SquashElongated"]
    view = [*squash, crop, dict(type="RandomHorizontalFlip"), evaluation[-1]]
    steps = max(100, FINETUNE_EPOCHS * count // ((1 + guessing) * FINETUNE_BATCH))
    model, rates = {**frozen["model"], "finetune": blocks}, dict(lr=2e-3, lr_multipliers={"encoder.": 0.01})
    if blocks == "lora":
        model, rates = model | {"lora": {"rank": LORA_RANK}}, dict(lr=LORA_RATE)
    data = {**frozen["data"], "cache_features": False, "batch_size": FINETUNE_BATCH, "mu": 1, "eval_batch_size": 32}
    data.pop("squash_beyond", None)  # the pipelines do that now
    data.pop("feature_precision", None)
    data |= {"num_workers": min(8, usable_cores() // 4), "eval_pipeline": evaluation}
    return {
        **frozen,
        "data": data | {"labeled_pipelines": [view], "unlabeled_pipelines": [view]},
        "model": model,
        "train": {**frozen["train"], "total_steps": steps, "eval_step": steps, "clip_grad_norm": 1.0},
        "optimizer": dict(type="AdamW", no_decay=["vectors"], **rates),
        "scheduler": dict(type="cosine", num_warmup_steps=steps // 10),
        "amp": {"dtype": "auto"},
        "log": {"interval": max(1, steps // 40)},
    }
