"""`fit --finetune` beside the frozen model, USB's FixMatch and labels alone, on real images.

    python benchmarks/finetuning.py DATA_ROOT OUT TASK... [--methods METHOD...] [--seeds N...] [--minutes N]

A task is eurosat, flowers, labelme, steel or long_tail, with 4 labels a class and a fifth of the images for the test;
or flipped, which is 2,000 EuroSAT labels of which 400 are wrong, and 1,000 test images. A method is frozen, pair (the
two frozen backbones that auto starts from), auto or lora; or usb or labels, which need `make build/usb` and
PYTHONPATH=build/usb. Each run adds a line to OUT/runs.jsonl, and `finetuning_curves.py` draws them.
Point SSL_TOOLBOX_CACHE at an empty folder to have the features computed within the minutes.
"""

import argparse
import csv
import itertools
import json
import time
from pathlib import Path
from typing import Any

import image_sets
import numpy as np
import torch

import ssl_toolbox
from ssl_toolbox.deploy.image_files import ImageBatches
from ssl_toolbox.deploy.running import outputs_for
from ssl_toolbox.project.recipe import backbones_for

TASKS, METHODS = (*image_sets.FOLDERS, "long_tail", "flipped"), ("frozen", "pair", "auto", "lora", "usb", "labels")
PER_CLASS, LONG_TAIL = 4, 10
Listed = list[tuple[Path, str]]


def draw(root: Path, task: str, seed: int) -> tuple[Listed, Listed]:
    """The training images, with "" for no label, and the test images. The seed decides the split and the labels."""
    paths, classes = image_sets.shuffled(root, task if task in image_sets.FOLDERS else "eurosat")
    rng, (names, numbers) = np.random.default_rng(seed), np.unique(classes, return_inverse=True)
    if task == "flipped":
        wrong = rng.choice(2000, 400, replace=False)
        numbers[wrong] = (numbers[wrong] + rng.integers(1, len(names), len(wrong))) % len(names)
        listed = list(zip(paths, names[numbers], strict=True))
        return listed[:2000], listed[2000:]
    rows = rng.permutation(np.arange(len(paths))[-image_sets.SAMPLE_SIZE * (task not in ("eurosat", "long_tail")) :])
    if task == "long_tail":
        kept = LONG_TAIL ** -(rng.permutation(len(names)) / (len(names) - 1))
        rows = rows[rng.random(len(rows)) < kept[numbers[rows]]]
    test, train = np.split(rows, [len(rows) // 5])
    labeled = {row for name in names for row in train[classes[train] == name][:PER_CLASS]}
    return [(paths[row], classes[row] * (row in labeled)) for row in train], [
        (paths[row], classes[row]) for row in test
    ]


def fitted(train: Listed, test: Listed, home: Path, seed: int, **options: Any) -> dict[str, Any]:
    """The minutes are those of `fit`. The test images are only shown to the saved model afterwards."""
    home.mkdir(parents=True)
    with (home / "images.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *train])
    started = time.monotonic()
    result = ssl_toolbox.fit(home / "images.csv", home / "run", seed=seed, **options)
    minutes, findings = (time.monotonic() - started) / 60, result.findings
    model = ssl_toolbox.load(result.out)
    batches = ImageBatches([str(path) for path, _ in test], model.preprocessing, "Testing")
    probabilities, logits, _, unknown = map(
        torch.cat, zip(*(each for _, each in outputs_for(batches, model)), strict=True)
    )
    errors = sum(answer != name for answer, (_, name) in zip(model.names_of(logits), test, strict=True))
    wrong = {str(path) for path, name in train if name and "eurosat" in path.parts and name != path.parent.name}
    flagged = {each.path for each in findings.issues}
    return {
        "accuracy": 100 - 100 * errors / len(test),
        "errors": errors,
        "minutes": minutes,
        "estimate": findings.estimate and findings.estimate.accuracy,
        "confidence": 100 * float(probabilities.amax(1).mean()),
        "unknown": 100 * float((unknown > 0.5).float().mean()),
        "flagging_f1": 200 * len(wrong & flagged) / (len(wrong) + len(flagged)) if wrong else None,
        "tuning": result.metrics["tuning"],
        "recipe": findings.recipe,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["pair", "auto"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--image-size", type=int, help="for fit; by default its own choice")
    parser.add_argument("--other-args", default="", help="for fit's fine-tuning")
    parser.add_argument("--rate", type=float, default=2e-4, help="for USB")
    options = parser.parse_args()
    for task, seed, method in itertools.product(options.tasks, options.seeds, options.methods):
        train, test = draw(options.root.absolute(), task, seed)
        if method in ("usb", "labels"):
            from usb_pretrained import curve

            figures = {"curve": curve(train, test, method == "usb", options.minutes, options.rate, seed)}
        else:
            tuning = {"finetune": method, "minutes": options.minutes, "overrides": options.other_args}
            chosen = {"frozen": {}, "pair": {"backbone": backbones_for(None, "auto")}}.get(method, tuning)
            home = options.out.absolute() / f"{task}-{seed}-{method}-{time.time():.0f}"
            figures = fitted(train, test, home, seed, image_size=options.image_size, **chosen)
        print(line := json.dumps({"task": task, "seed": seed, "method": method, **figures}), flush=True)
        options.out.mkdir(parents=True, exist_ok=True)
        with (options.out / "runs.jsonl").open("a") as file:
            print(line, file=file)


if __name__ == "__main__":
    main()
