"""How much sooner `fast/cifar10` reaches the accuracy that the plain recipe has after some minutes.

    python benchmarks/time_to_accuracy.py DATA_ROOT [--minutes 15] [--seeds 1 2 3]

Both train that config's network from scratch on 4,000 labels. The plain recipe keeps the paper's settings, with its
schedule fitted to the time, and runs once, on the first seed's labels. Ours is tuned for a short run, and runs to its
end on each seed: no look at the test set stops it. Times cover training alone, on both sides.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from plain_recipe import PlainRecipe

import ssl_toolbox
from ssl_toolbox.engine.hardware.device import describe_device, select_device


def plain(cfg: dict, seconds: float) -> tuple[float, float, int]:
    torch.backends.cudnn.benchmark = True
    recipe, steps, started = PlainRecipe(cfg, select_device()), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        recipe.step(elapsed / seconds)
        steps += 1
    return recipe.accuracy(), elapsed, steps


def ours(cfg: dict) -> tuple[float, float, int]:
    with tempfile.TemporaryDirectory() as out:
        metrics = ssl_toolbox.train(cfg, out, overrides="log progress False").metrics
    return metrics["top1"], metrics["seconds"], metrics["step"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", help="the folder that holds cifar-10-batches-py")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    configs = [ssl_toolbox.load_config("fast/cifar10", f"seed {n}|data root {options.root!r}") for n in options.seeds]
    print(f"{describe_device(select_device())}\n\n| Recipe | Seed | Steps | Seconds | Accuracy | Sooner |")
    print("|---" * 6 + "|")
    # A process for each run, so that the plain recipe does not inherit our allocator settings.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        target, allowed, steps = pool.submit(plain, configs[0], 60 * options.minutes).result()
        print(f"| plain | {options.seeds[0]} | {steps} | {allowed:.0f} | {target:.1f} | 1× |", flush=True)
        for cfg in configs:
            accuracy, seconds, steps = pool.submit(ours, cfg).result()
            sooner = f"{allowed / seconds:.1f}×" if accuracy >= target else "not reached"
            print(f"| fast/cifar10 | {cfg['seed']} | {steps} | {seconds:.0f} | {accuracy:.1f} | {sooner} |", flush=True)


if __name__ == "__main__":
    main()
