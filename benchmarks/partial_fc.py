"""A step of the head alone on synthetic embeddings: forward, backward, gradient norm and SGD with momentum.

    python benchmarks/partial_fc.py [--classes 1000000] [--batch 256] [--keep-memory]

Each variant runs in processes of its own, with two threads in all. Memory is the growth of a process's peak resident
size from before the head is built. The full head needs some 15 GB at the default sizes, and twice that with
--keep-memory, which holds on to freed blocks as a training run on a CPU does.
"""

import argparse
import resource
import statistics
import time

import torch
import torch.nn.functional as F

from ssl_toolbox import HEADS, build_optimizer
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.sharding import sharding
from ssl_toolbox.engine.gradients import Gradients
from ssl_toolbox.engine.hardware.device import describe_device, keep_freed_memory
from ssl_toolbox.testing import Ranks

DIMENSIONS, STEPS, MARGIN = 512, 4, dict(type="CosFace", m=0.4)
SAMPLED = dict(type="PartialFC", margin=MARGIN, rate=0.1)
VARIANTS = {"The full head": (MARGIN, 1), "Rate 0.1": (SAMPLED, 1), "Rate 0.1, on two ranks": (SAMPLED, 2)}


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measure(spec: dict, classes: int, batch: int, keep_memory: bool) -> tuple[list[float], float]:
    ranks, before, seconds = collectives.world_size(), peak_gigabytes(), []
    torch.set_num_threads(2 // ranks)
    if keep_memory:
        keep_freed_memory()
    with sharding():
        head = HEADS.build(spec, in_features=DIMENSIONS, num_classes=classes)
    optimizer = build_optimizer(dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=5e-4), head)
    gradients = Gradients(head, list(head.parameters()))
    for _ in range(STEPS + 1):
        features = torch.randn(batch // ranks, DIMENSIONS, requires_grad=True)
        labels, started = torch.randint(classes, (batch // ranks,)), time.perf_counter()
        if spec == SAMPLED:
            F.cross_entropy(head(features, labels)[0], 0 * labels).backward()
        else:
            F.cross_entropy(head(features, labels), labels).backward()
        gradients.average_shards(share_overflow=False)
        gradients.total_norm()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - started)
    return seconds[1:], peak_gigabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--classes", type=int, default=1_000_000)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--keep-memory", action="store_true")
    options = parser.parse_args()
    print(describe_device(torch.device("cpu")))
    print("| Head | Seconds, median (range) | Speed-up | GB for each process |\n" + "|---" * 4 + "|")
    medians = []
    for name, (spec, count) in VARIANTS.items():
        with Ranks(count, measure, spec, options.classes, options.batch, options.keep_memory) as ranks:
            (seconds, _), *_ = results = ranks.results(timeout=1800)
        medians.append(statistics.median(seconds))
        timing = f"{medians[-1]:.2f} ({min(seconds):.2f}–{max(seconds):.2f}) | {medians[0] / medians[-1]:.1f}×"
        print(f"| {name} | {timing} | {max(memory for _, memory in results):.1f} |", flush=True)


if __name__ == "__main__":
    main()
