"""How start-up, memory and the step grow with ten times the images.

    python benchmarks/scaling.py [--images 20000]

FlexMatch, whose memory has an entry for each image, runs on a list of small synthetic files, a tenth of them
labelled, and on a tensor. Each case has a process of its own, and memory is the host's, counted from after the
imports. The files are hard links to a few, so the disk plays no part.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from PIL import Image

import ssl_toolbox
from ssl_toolbox.data.sources.pipelines import benchmark_pipelines
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.hardware.device import describe_device, select_device
from ssl_toolbox.engine.learner import Learner


@ssl_toolbox.DATASETS.register_module()
def Noise(count: int) -> ssl_toolbox.Source:
    samples = ssl_toolbox.Samples(torch.randint(256, (count, 3, 32, 32), dtype=torch.uint8), torch.arange(count) % 10)
    return ssl_toolbox.Source(samples, list("0123456789"), pipelines=benchmark_pipelines(32, [0.5] * 3, [0.25] * 3))


def write_list(folder: Path, count: int) -> dict:
    folder.mkdir()
    for number in range(count):
        if number % 1000 == 0:  # hard links are quick to make, but a file can have only so many
            Image.effect_noise((32, 32), 50).convert("RGB").save(original := folder / f"{number}.jpg")
        else:
            os.link(original, folder / f"{number}.jpg")
    (folder / "list.txt").write_text("".join(f"{number}.jpg {number % 10}\n" for number in range(count)))
    return dict(type="ImageList", train=str(folder / "list.txt"), image_size=32)


def measure(data: dict) -> tuple[float, float, float]:
    import torch._dynamo

    cfg = dict(seed=1, data=data | dict(batch_size=32, mu=2), train=dict(trainer="FlexMatch"))
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    learner = Learner(Experiment(ssl_toolbox.load_config(cfg), select_device()))
    moments = [time.perf_counter()]
    for _ in range(100):
        learner.update()
        torch.get_device_module(learner.experiment.device).synchronize()
        moments.append(time.perf_counter())
    step = statistics.median(later - earlier for earlier, later in itertools.pairwise(moments))
    return moments[0] - started, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024, 1000 * step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=20_000, help="the smaller size")
    small = parser.parse_args().images
    print(f"{describe_device(select_device())}\n\n| Data | Images | Start-up, s | Memory, MiB | Step, ms |")
    print("|---" * 5 + "|")
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as scratch:
        for kind in ("files", "tensor"):
            for count in (small, 10 * small):
                data = (
                    write_list(Path(scratch, str(count)), count) if kind == "files" else dict(type="Noise", count=count)
                )
                start_up, memory, step = pool.submit(measure, data | dict(num_labeled=count // 10)).result()
                print(f"| {kind} | {count:,} | {start_up:.2f} | {memory:.0f} | {step:.0f} |", flush=True)


if __name__ == "__main__":
    main()
