"""What extraction in bf16 does to the features, to `fit`'s accuracy and to the time.

python benchmarks/bf16_features.py DATA_ROOT
"""

import argparse
from pathlib import Path

import image_sets
import numpy as np
import torch

from ssl_toolbox import FeatureClassifier
from ssl_toolbox.data.features.embedding import embed_all, in_bf16, relative_error
from ssl_toolbox.data.features.extraction import seconds_per_image

DRAWS, LABELS_PER_CLASS = 10, 10


def accuracy(classifier: FeatureClassifier, features: np.ndarray, images: image_sets.ImageSet, seed: int) -> float:
    """On the images that have no label."""
    rng, labels = np.random.default_rng(seed), np.full(len(images), -1)
    for each in np.unique(images.truth):
        labels[rng.choice(np.flatnonzero(images.truth == each), LABELS_PER_CLASS, replace=False)] = each
    predictions = classifier.fit(features, labels).predict(features)
    return 100 * float((predictions == images.truth)[labels < 0].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    root, encoder = parser.parse_args().root, image_sets.backbone()
    reduced = in_bf16(encoder.embed_crops, torch.device("cpu"))
    ratios = [seconds_per_image(encoder, encoder.embed_crops) / seconds_per_image(encoder, reduced) for _ in range(7)]
    print(f"bf16 is {np.median(ratios):.1f} times as fast ({min(ratios):.1f} to {max(ratios):.1f}).\n", flush=True)
    print("| Set | Error of the worst layer | Accuracy in fp32 | Change in bf16 |\n|---|---|---|---|")
    for name in image_sets.FOLDERS:
        images = image_sets.sample(root, name)
        crops = [encoder.crop(image_sets.READING.load(str(path))) for path in images.paths]
        features = embed_all(crops, reduced, encoder.inference_batch_size(), encoder.inference_lanes())
        error = relative_error(torch.from_numpy(images.features), torch.from_numpy(features), images.widths)
        classifier = FeatureClassifier(images.widths)
        exact, loose = np.array(
            [[accuracy(classifier, x, images, n) for n in range(DRAWS)] for x in (images.features, features)]
        )
        change = loose - exact
        print(
            f"| {name} | {error:.1%} | {exact.mean():.1f} | {change.mean():+.2f} ± {change.std(ddof=1):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
