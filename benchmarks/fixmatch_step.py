"""Times a FixMatch step of `cifar10/fixmatch` (WRN-28-2, batch 64 + 448) beside the plain recipe and USB.

    python benchmarks/fixmatch_step.py DATA_ROOT|--synthetic [--only VARIANT...]

Each variant lives in its own process, so that allocator settings and peak memory are its own, and they take turns, so
that a busy machine slows all alike. USB takes part if `semilearn` can be imported; `make benchmark` sees to that.
Compiling takes minutes on a CPU, so there it takes part only when named.
The floor is a step's arithmetic at the rate that this device multiplies large matrices in the same precision.
"""

import argparse
import importlib.util
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch
from plain_recipe import PlainRecipe
from torch.utils.flop_counter import FlopCounterMode
from usb_recipe import usb_step

import ssl_toolbox
from ssl_toolbox.data.sources.pipelines import benchmark_pipelines
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.hardware.device import describe_device, select_device
from ssl_toolbox.engine.hardware.kernels import configured_kernels
from ssl_toolbox.engine.hardware.precision import DTYPES, fastest_precision
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.trainers.parts.thresholds import Policy, WeakPredictions

StepMaker = Callable[[dict, torch.device], Callable[[], None]]


@ssl_toolbox.DATASETS.register_module(name="SyntheticCIFAR10")
def synthetic_cifar10() -> ssl_toolbox.Source:
    """Random pixels in CIFAR-10's shape and number, under its augmentation, for a machine without the data."""
    pixels = torch.randint(256, (50_000, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    samples = ssl_toolbox.Samples(pixels, torch.arange(len(pixels)) % 10)
    return ssl_toolbox.Source(samples, list("0123456789"), pipelines=benchmark_pipelines(32, [0.5] * 3, [0.25] * 3))


class MostConfident(Policy):
    """Stands in for a trained model's mask: an untrained one would reject everything, and make skipping look better."""

    def __init__(self, mask_rate: float) -> None:
        super().__init__()
        self.mask_rate = mask_rate

    def forward(self, predictions: WeakPredictions, step: ssl_toolbox.Step) -> torch.Tensor:
        ranks = predictions.probabilities.amax(1).argsort(descending=True).argsort()
        return (ranks < self.mask_rate * len(ranks)).float()


def our_step(overrides: str, cfg: dict, device: torch.device, mask_rate: float = 0.8) -> Callable[[], None]:
    learner = Learner(Experiment(ssl_toolbox.load_config(cfg, overrides), select_device(device.type)))
    learner.experiment.trainer.policy = MostConfident(mask_rate)
    return learner.update


class Variant(NamedTuple):
    make: StepMaker
    reduced_precision: bool = False
    learnt_from: int = 64 + 448 + 448  # images that pass forward and backward
    only_seen: int = 0


SKIP = "train trainer skip_rejected True"
VARIANTS = {
    "plain": Variant(lambda cfg, device: PlainRecipe(cfg, device).step),
    "usb": Variant(usb_step),
    "same-mathematics": Variant(partial(our_step, "amp use False|train trainer separate_weak_pass False")),
    "recipe": Variant(partial(our_step, ""), True, 64 + 448, 448),
    "skipping": Variant(partial(our_step, SKIP), True, 64 + 392, 448),
    "skipping-compiled": Variant(partial(our_step, f"{SKIP}|train compile True"), True, 64 + 392, 448),
}


def seconds_each(work: Callable[[], object], device: torch.device) -> float:
    """A GPU gets many calls in a row, as it works while the host prepares the next."""
    calls, started = 1 if device.type == "cpu" else 50, time.perf_counter()
    for _ in range(calls):
        work()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - started) / calls


def serve(name: str, cfg: dict, device: torch.device, line: Connection) -> None:
    step = VARIANTS[name].make(cfg, device)
    with configured_kernels(cfg["train"] | {"tf32": True}):  # on a GPU, plain torch code has TF32 convolutions too
        while line.recv():
            seconds = seconds_each(step, device)
            host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            line.send((seconds, torch.cuda.max_memory_allocated() if device.type == "cuda" else host_peak))


def take_turns(names: list[str], cfg: dict, device: torch.device, rounds: int) -> dict[str, list[tuple[float, int]]]:
    context, lines = multiprocessing.get_context("spawn"), {}
    for name in names:
        lines[name], theirs = context.Pipe()
        context.Process(target=serve, args=(name, cfg, device, theirs)).start()
        theirs.close()
    readings: dict[str, list[tuple[float, int]]] = {name: [] for name in names}
    try:
        for _ in range(rounds + 1):
            for name, line in lines.items():
                line.send(True)
                readings[name].append(line.recv())
    finally:
        for line in lines.values():
            with suppress(OSError):
                line.send(False)
        for process in multiprocessing.active_children():
            process.join()  # their exit would slow whatever is timed next
    return readings


def multiplication_rate(precision: str, device: torch.device) -> float:
    side = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device).to(DTYPES[precision])
    return 2 * side**3 / min(seconds_each(lambda: matrix @ matrix, device) for _ in range(8))


def forward_flops(cfg: dict) -> int:
    with FlopCounterMode(display=False) as counter:
        ssl_toolbox.build_model(cfg["model"], num_classes=10).eval()(torch.zeros(1, 3, 32, 32))
    return counter.get_total_flops()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    images = parser.add_mutually_exclusive_group(required=True)
    images.add_argument("root", nargs="?", help="the folder that holds cifar-10-batches-py, or to download it to")
    images.add_argument("--synthetic", action="store_true", help="use random pixels instead")
    parser.add_argument("--rounds", type=int, default=3, help="timings of each variant, after one to warm up")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, help="the first is what the others are compared with")
    options = parser.parse_args()
    cfg, device = ssl_toolbox.load_config("cifar10/fixmatch", "seed 1"), select_device()
    del cfg["data"]["root"]
    cfg["data"] |= {"type": "SyntheticCIFAR10"} if options.synthetic else {"root": options.root}
    ssl_toolbox.build_dataset(cfg["data"])  # downloads once
    left_out = {"usb": not importlib.util.find_spec("semilearn"), "skipping-compiled": device.type == "cpu"}
    names = options.only or [name for name in VARIANTS if not left_out.get(name)]

    readings = take_turns(names, cfg, device, options.rounds)
    reduced, flops = fastest_precision(device), forward_flops(cfg)
    with configured_kernels(cfg["train"] | {"tf32": True}):
        rates = {precision: multiplication_rate(precision, device) for precision in ("fp32", reduced)}
    speeds = ", ".join(f"{rate / 1e9:,.0f} GFLOP/s in {precision}" for precision, rate in rates.items())
    print(f"{describe_device(device)}: {speeds}; torch {torch.__version__}")
    print(f"Images: {'synthetic (random pixels)' if options.synthetic else 'CIFAR-10'}\n")
    print("| Step | Seconds, median (range) | Speed-up | Peak memory | Share of the floor | First step |")
    print("|---" * 6 + "|")
    baseline = statistics.median(seconds for seconds, _ in readings[names[0]][1:])
    for name, ((first, _), *timed) in readings.items():
        variant, times = VARIANTS[name], [seconds for seconds, _ in timed]
        median, rate = statistics.median(times), rates[reduced if variant.reduced_precision else "fp32"]
        floor = flops * (3 * variant.learnt_from + variant.only_seen) / rate
        print(
            f"| {name} | {median:.3g} ({min(times):.3g}–{max(times):.3g}) | {baseline / median:.2f}× | "
            f"{timed[-1][1] / 2**30:.2f} GiB | {floor / median:.0%} | {first:.3g} s |"
        )


if __name__ == "__main__":
    main()
