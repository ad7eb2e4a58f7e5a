"""Times a weak and a strong view of a batch on one core: batched, against one PIL image at a time.

    python benchmarks/augmentation.py [--rounds 15]

The two alternate within one run and are timed in CPU time, so a busy machine slows both alike. The images are
synthetic noise.
"""

import argparse
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import PIL
import pil_recipe
import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms

from ssl_toolbox.core.config.bounds import Spec
from ssl_toolbox.core.seeds import seed_globals
from ssl_toolbox.data.pipeline import Pipeline

PerImage = Callable[[Image.Image], Tensor]


def cifar_views() -> tuple[list[list[Spec]], list[PerImage]]:
    shift: list[Spec] = ["RandomHorizontalFlip", dict(type="RandomCrop", size=32, padding=4, padding_mode="reflect")]
    normalize: list[Spec] = ["ToTensor", dict(type="Normalize", mean=pil_recipe.MEAN, std=pil_recipe.STD)]
    strong = [*shift, dict(type="RandAugmentMC", n=2, m=10), *normalize]
    return [shift + normalize, strong], [pil_recipe.weak, pil_recipe.strong]


def digit_views() -> tuple[list[list[Spec]], list[PerImage]]:
    shift = dict(type="RandomCrop", size=8, padding=1)
    crop, to_tensor = transforms.RandomCrop(8, padding=1), transforms.ToTensor()
    return (
        [[shift], [shift, dict(type="RandAugmentMC", n=2, m=10, cutout=2)]],
        [lambda image: to_tensor(crop(image)), lambda image: to_tensor(pil_recipe.rand_augment(crop(image), cutout=2))],
    )


def compare(shape: tuple[int, ...], specs: list[list[Spec]], references: Sequence[PerImage], rounds: int) -> str:
    images = torch.randint(256, shape, dtype=torch.uint8)
    pipelines, generator = [Pipeline(view, stacked=True) for view in specs], torch.Generator().manual_seed(0)
    pil_images = [transforms.functional.to_pil_image(image) for image in images]

    def batched() -> list[Tensor]:
        return [pipeline.finish(images, generator) for pipeline in pipelines]

    def per_image() -> list[Tensor]:
        return [torch.stack([view(image) for image in pil_images]) for view in references]

    timings = [(milliseconds(batched), milliseconds(per_image)) for _ in range(rounds + 1)][1:]  # the first warms up
    ours, theirs = (statistics.median(column) for column in zip(*timings, strict=True))
    ratios = [slow / fast for fast, slow in timings]
    return (
        f"{'×'.join(map(str, shape)):>12}  batched {ours:6.2f} ms  PIL {theirs:6.2f} ms  "
        f"ratio {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
    )


def milliseconds(work: Callable[[], object], repeats: int = 3) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) * 1000 / repeats


def processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(":")[2].strip() if names else platform.processor() or platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    seed_globals(0)
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"{processor()} ({capability}), 1 thread, torch {torch.__version__}, Pillow {PIL.__version__}")
    print(f"CPU time for a weak and a strong view; median of {rounds} rounds, and the range of the ratio")
    for count in (448, 64):
        print(compare((count, 3, 32, 32), *cifar_views(), rounds))
    for count in (128, 32):
        print(compare((count, 1, 8, 8), *digit_views(), rounds))


if __name__ == "__main__":
    main()
