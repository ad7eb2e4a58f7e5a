"""A small multi-label data set, made of the bundled digits."""

import torch
import torch.nn.functional as F

from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.sources.digits import digits
from ssl_toolbox.data.sources.pipelines import default_pipelines


@DATASETS.register_module(name="DigitPairs")
def digit_pairs() -> Source:
    """Two of `Digits` side by side, labelled with the digits shown: 648 images to train on and 250 to test."""
    single = digits()
    pipelines = default_pipelines(
        mean=[0.305],
        std=[0.376],
        weak=[dict(type="RandomAffine", degrees=3, translate=[0.035, 0.07])],
        strong=[dict(type="RandomAffine", degrees=8, translate=[0.06, 0.125]), dict(type="Cutout", size=2)],
    )
    return Source(_paired(single.train), single.classes, test=single.test and _paired(single.test), pipelines=pipelines)


def _paired(samples: Samples) -> Samples:
    """No digit is used twice, so a labelled image gives away nothing of another."""
    half = len(samples) // 2
    images, present = samples.items[samples.rows], F.one_hot(samples.labels)  # type: ignore[index]
    left, right = slice(half), slice(half, 2 * half)
    labels = present[left] | present[right]
    return Samples(torch.cat([images[left], images[right]], 3), labels, truth=labels)
