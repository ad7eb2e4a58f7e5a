"""`fit` with and without `--finetune lora` on EuroSAT: 2,000 labels, a fifth of them flipped, and 1,000 test images.

python benchmarks/lora_quality.py DATA_ROOT OUT
"""

import argparse
import csv
import time
from pathlib import Path

import image_sets
import numpy as np
import torch

import ssl_toolbox
from ssl_toolbox.probe.intervals import paired_gain

LABELS, FLIPPED = 2000, 400


def flipped(classes: np.ndarray, seed: int) -> np.ndarray:
    names, numbers = np.unique(classes, return_inverse=True)
    rng = np.random.default_rng(seed)
    rows = rng.choice(len(numbers), FLIPPED, replace=False)
    numbers[rows] = (numbers[rows] + rng.integers(1, len(names), FLIPPED)) % len(names)
    return names[numbers]


def measure(
    labels: Path, out: Path, finetune: int | str, seed: int, test: list[Path], truth: list[str]
) -> torch.Tensor:
    """Prints a row of the table, and returns which test images the saved model gets right."""
    started = time.process_time()
    result = ssl_toolbox.fit(labels, out, image_size=image_sets.IMAGE_SIZE, finetune=finetune, seed=seed)
    minutes, model = (time.process_time() - started) / 60, ssl_toolbox.load(result.checkpoint)
    replies = [model.run(batch) for batch in model.batches(test, 8)]
    confidence, predictions = torch.cat([reply.logits for reply in replies]).softmax(1).max(1)
    unknown = torch.cat([reply.unknown_scores for reply in replies]) > 0.5
    hits = predictions == torch.tensor([model.classes.index(name) for name in truth])
    cells = [
        f"{hits.double().mean():.1%}",
        "{:.1f}% ({:.1f} to {:.1f})".format(*result.findings.estimate.accuracy),
        f"{confidence.mean():.1%}",
        f"{unknown.double().mean():.1%}",
        f"{minutes:.1f}",
    ]
    print(f"| {finetune or 'frozen'} | {' | '.join(cells)} |", flush=True)
    if tuning := result.findings.tuning:
        print("\nReported gain: {:+.1f} points ({:+.1f} to {:+.1f}).".format(*tuning.gain), f"Kept: {tuning.kept}.")
    return hits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    paths, classes = image_sets.shuffled(options.root.absolute(), "eurosat")
    options.out.mkdir(parents=True, exist_ok=True)
    with (labels := options.out / "labels.csv").open("w", newline="") as file:
        rows = zip(paths[:LABELS], flipped(classes[:LABELS], options.seed), strict=True)
        csv.writer(file).writerows([("path", "label"), *rows])

    print("| Model | Test accuracy | Reported | Mean confidence | Called unknown | CPU minutes |\n" + "|---" * 6 + "|")
    test = (paths[LABELS:].tolist(), classes[LABELS:].tolist())
    frozen = measure(labels, options.out / "frozen", 0, options.seed, *test)
    tuned = measure(labels, options.out / "lora", "lora", options.seed, *test)
    before, after = int((~frozen).sum()), int((~tuned).sum())
    gain = paired_gain(tuned, frozen, torch.zeros(len(tuned), dtype=torch.long), torch.arange(len(tuned)))
    print(f"Test errors: {before}, then {after}: {1 - after / before:.0%} are removed.")
    print("Test gain: {:+.1f} points ({:+.1f} to {:+.1f}).".format(*(100 * each for each in gain)))


if __name__ == "__main__":
    main()
