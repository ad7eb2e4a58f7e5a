"""GHM and focal loss where easy samples outnumber hard ones: one Fashion-MNIST class against the rest, at 1:300.

    python benchmarks/rare_positives.py DATA_ROOT OUT

Each method's grid is searched with seed 0, by average precision on a validation set of 6,000 images. Its best setting
then runs on seeds 1 to 3, and is scored on the test set, where a tenth of the images are positive. Rerun it to go on.
"""

import argparse
import itertools
import json
import re
import statistics
from pathlib import Path

from sklearn.metrics import average_precision_score
from torch import Tensor

import ssl_toolbox
from ssl_toolbox import EVALUATORS, Batch, Output, Samples
from ssl_toolbox.evaluation.classification import Classification

POSITIVE, RATES = "Dress", (0.02, 0.1, 0.3)
METHODS = {
    "Cross-entropy": [{}],
    "Logit adjustment": [dict(loss_x="logit_adjusted")],
    "Focal loss": [dict(loss_x=dict(type="focal", alpha=[alpha, alpha])) for alpha in (1, 10)],
    "GHM": [dict(reweight=dict(type="GHM", max_ratio=ratio)) for ratio in (10, 100)],
}


@EVALUATORS.register_module()
class Ranking(Classification):
    def collect(self, output: Output, batch: Batch) -> dict[str, Tensor]:
        return super().collect(output, batch) | {"odds": output.logits[:, 1] - output.logits[:, 0]}

    def compute(self, rows: dict[str, Tensor], samples: Samples) -> dict[str, float]:
        return super().compute(rows, samples) | {"AP": 100 * average_precision_score(samples.labels, rows["odds"])}


def run(root: Path, out: Path, keys: dict, rate: float, seed: int) -> dict:
    folder = out / re.sub(r"[^\w.]+", "_", f"{keys} {rate} {seed}")
    if (folder / "metrics.json").exists():
        return json.loads((folder / "metrics.json").read_text())
    cfg = ssl_toolbox.load_config("fashion_mnist/supervised", f"optimizer lr {rate}|log progress False")
    classes = ssl_toolbox.build_dataset(dict(type="FashionMNIST", root=root)).classes
    names = {name: "positive" if name == POSITIVE else "negative" for name in classes}
    cfg["data"].update(
        root=root, rename_classes=names, num_labeled=None, val_size=6000, imbalance=300 / 9, batch_size=128
    )
    cfg["train"]["trainer"].update(keys)
    cfg["evaluation"]["evaluator"] = "Ranking"
    return ssl_toolbox.train(cfg, folder, seed=seed, resume=True).metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    print("| Method | Average precision | Balanced accuracy | Chosen |\n" + "|---" * 4 + "|")
    for name, variants in METHODS.items():
        grid = itertools.product(variants, RATES)
        best = max(grid, key=lambda setting: run(options.root, options.out, *setting, 0)["best"]["AP"])
        runs = [run(options.root, options.out, *best, seed) for seed in (1, 2, 3)]
        columns = ([metrics[figure] for metrics in runs] for figure in ("AP", "balanced_accuracy"))
        cells = (f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}" for values in columns)
        print(f"| {name} | {' | '.join(cells)} | {best} |", flush=True)


if __name__ == "__main__":
    main()
