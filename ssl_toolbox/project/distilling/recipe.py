"""The config that trains a student."""

from pathlib import Path
from typing import Any

from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.models.encoders.loading import load_encoder
from ssl_toolbox.project.distilling.split import DistillationSplit
from ssl_toolbox.project.recipe import check_training_data, training_pipelines
from ssl_toolbox.project.settings import backbone_name
from ssl_toolbox.project.teaching import TAUGHT, TEACHER_CACHE

SCORED = "held_out.csv"
EPOCHS, FEWEST_STEPS, BATCH = 15, 200, 64


def student_outline(name: str, image_size: int | None, teacher: Predictor, flip: bool) -> dict[str, Any]:
    """The `model` section and the pipelines. The student sees whole pictures, in its own statistics."""
    name = backbone_name(name)
    try:
        encoder = load_encoder(name, teacher.config["model"]["image_size"] if image_size is None else image_size)
    except ConfigError as error:
        raise ConfigError(error.problem, "--image-size" if error.key == "image_size" else "--student") from error
    data = training_pipelines(encoder, flip)
    if teacher.preprocessing.pixel_range:
        data["pixel_range"] = list(teacher.preprocessing.pixel_range)
    if teacher.multi_label:
        data["multi_label"] = True
    model = {"type": "pretrained", "backbone": name, "image_size": encoder.image_size, "finetune": "all"}
    return {"model": model, "data": data | {"classes": teacher.classes}}


def usual_steps(split: DistillationSplit) -> int:
    return max(FEWEST_STEPS, EPOCHS * len(split.taught) // BATCH)


def student_recipe(
    outline: dict[str, Any], split: DistillationSplit, out: Path, steps: int, seed: int, overrides: str
) -> dict[str, Any]:
    """It names only files in `out` and the images, so it outlives the teacher's run."""
    labeled_share = sum(map(bool, split.taught.values())) / len(split.taught)
    mu = 7 if labeled_share < 0.25 else 1
    data = {
        "type": "ImageList",
        "train": str(out / TAUGHT),
        "test": str(out / SCORED) if split.scored else None,
        "exact_labels": True,
        "check_images": False,
        "global_batch_size": BATCH if labeled_share == 1 else BATCH // (1 + mu),
        "mu": mu,
    }
    trainer = dict(type="KD", cache=str(out / TEACHER_CACHE), T=2.0, alpha=0.75)
    recipe: dict[str, Any] = {
        "seed": seed,
        "model": outline["model"],
        "data": data | outline["data"],
        "train": {"trainer": trainer, "total_steps": steps, "eval_step": steps, "clip_grad_norm": 1.0},
        "optimizer": dict(
            type="AdamW", lr=1e-2, weight_decay=0.01, no_decay=["vectors"], lr_multipliers={"encoder.": 0.03}
        ),
        "scheduler": dict(type="cosine", num_warmup_steps=steps // 10),
        "amp": {"dtype": "auto"},
        "evaluation": {"report": "last"},  # the test images must not pick a checkpoint
        "ckpt": {"minutes": 5.0, "keep": 1},
        "log": {"interval": max(1, steps // 20), "tensorboard": False},
    }
    recipe = load_config(recipe, overrides)
    check_training_data(recipe["data"])
    return recipe
