"""What it costs `fit` to see whole pictures, resized to a square, rather than their central squares.

    python benchmarks/whole_pictures.py DATA_ROOT [--sets flowers scenes] [--sizes 112 140] [--tuning-images]

DATA_ROOT is what prepare_data.py writes. LabelMe's images are square, so they are read alike either way.
"""

import argparse
from pathlib import Path

import image_sets
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.data.features.extraction import extracted
from ssl_toolbox.data.features.reading import Reading
from ssl_toolbox.models.encoders.pretrained import DEFAULT_BACKBONE
from ssl_toolbox.project.recipe import encoder_for

DRAWS, TRAINING, FEW = 10, 700, 10


def labelled(root: Path, name: str, rows: slice) -> tuple[list[str], np.ndarray]:
    """Paths, with class numbers or, for the scenes, multi-hot rows."""
    if name != "scenes":
        paths, classes = image_sets.shuffled(root, name)
        return list(map(str, paths[rows])), np.unique(classes, return_inverse=True)[1][rows]
    table = pd.read_csv(root / "scenes_multilabel/labels_onehot.csv", index_col="path")
    table = table.iloc[np.random.default_rng(12345).permutation(len(table))[rows]]
    return [str(root / "scenes_multilabel" / path) for path in table.index], table.to_numpy()


def features(paths: list[str], size: int, squash_beyond: float | None) -> np.ndarray:
    encoder = encoder_for(DEFAULT_BACKBONE, size, len(paths), torch.device("cpu"))
    return extracted(paths, lambda: encoder, Reading(size, squash_beyond, None), may_reduce=False).values.numpy()


def score(values: np.ndarray, truth: np.ndarray, few: bool, seed: int) -> float:
    """Accuracy, or mAP for multi-hot rows."""
    rng = np.random.default_rng(seed)
    train, test = np.split(rng.permutation(len(truth)), [TRAINING])
    given = truth[train]
    if few:
        columns = given.T if truth.ndim == 2 else given == np.unique(given)[:, None]
        chosen = [rng.choice(np.flatnonzero(column), FEW, replace=False) for column in columns]
        given[~np.isin(np.arange(TRAINING), chosen)] = -1
    classifier = FeatureClassifier(image_sets.backbone().widths).fit(values[train], given)
    if truth.ndim == 2:
        return 100 * average_precision_score(truth[test], classifier.predict_proba(values[test]))
    return 100 * classifier.score(values[test], truth[test])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--sets", nargs="+", default=["flowers", "scenes"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[112, 140], help="of the whole pictures")
    parser.add_argument("--tuning-images", action="store_true", help="those that the defaults were chosen on")
    options = parser.parse_args()
    rows = slice(image_sets.SAMPLE_SIZE) if options.tuning_images else slice(-image_sets.SAMPLE_SIZE, None)
    print("| Set | Labels | Central square at 112 px |", *(f"Whole at {size} px |" for size in options.sizes))
    for name in options.sets:
        paths, truth = labelled(options.root, name, rows)
        views = [features(paths, image_sets.IMAGE_SIZE, None), *(features(paths, size, 1) for size in options.sizes)]
        for few in (True, False):
            cropped, *whole = np.array([[score(x, truth, few, seed + 1) for seed in range(DRAWS)] for x in views])
            changes = (f"{(each - cropped).mean():+.2f} ± {(each - cropped).std(ddof=1):.2f} |" for each in whole)
            labels = f"{FEW} a class" if few else "All"
            print(f"| {name} | {labels} | {cropped.mean():.1f} ± {cropped.std(ddof=1):.1f} |", *changes, flush=True)


if __name__ == "__main__":
    main()
