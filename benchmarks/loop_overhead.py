"""What the loop adds to a bare forward, backward and step of the same model.

    python benchmarks/loop_overhead.py DATA_ROOT [--rounds 5]

The bare step reuses one batch that is ready on the device, with the same layout, precision and optimizer. Ours is
`Loop.run` under `Classifier`: it also draws and augments each batch, guards against NaN, updates the EMA and logs.
Evaluating, saving and TensorBoard are left out, as their share depends on the intervals. The two take turns.
"""

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F

import ssl_toolbox
from ssl_toolbox.engine.checkpointing.record import Record
from ssl_toolbox.engine.checkpointing.run_folder import RunFolder
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.hardware.device import describe_device, select_device
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.engine.loop import Loop

STEPS_A_ROUND = {"cifar10/supervised": 6, "fast/cifar10": 50, "digits/supervised": 200}


def bare_steps(learner: Learner, count: int) -> Callable[[], None]:
    model, batch = copy.deepcopy(learner.experiment.model), next(learner.experiment.streams["labeled"])
    optimizer = ssl_toolbox.build_optimizer(learner.experiment.cfg["optimizer"], model)

    def run() -> None:
        for _ in range(count):
            with learner.precision.autocast():
                loss = F.cross_entropy(model(batch.views[0]).logits, batch.labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return run


def our_steps(learner: Learner, count: int, folder: Path) -> Callable[[], None]:
    def run() -> None:
        loop = Loop(learner, RunFolder(folder, keep=1), Record())
        loop.total = learner.step + count
        with mock.patch.object(loop, "_evaluate"), mock.patch.object(loop, "_save"):
            loop.run()

    return run


def seconds(work: Callable[[], None], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", help="the folder that holds cifar-10-batches-py")
    parser.add_argument("--rounds", type=int, default=5, help="after one to warm up")
    options, device = parser.parse_args(), select_device()
    print(f"{describe_device(device)}\n\n| Config | Bare step, ms | Our loop adds, median (range) |\n|---|---|---|")
    for name, count in STEPS_A_ROUND.items():
        overrides = "seed 1|train trainer dict(type=Classifier)|train total_steps 1000000|log progress False"
        overrides += "|log tensorboard False" + (f"|data root {options.root!r}" if "cifar" in name else "")
        learner = Learner(Experiment(ssl_toolbox.load_config(name, overrides), device))
        count *= 1 if device.type == "cpu" else 10
        with tempfile.TemporaryDirectory() as folder:
            both = bare_steps(learner, count), our_steps(learner, count, Path(folder))
            rounds = [[seconds(work, device) for work in both] for _ in range(options.rounds + 1)][1:]
        added, bare = [ours / bare - 1 for bare, ours in rounds], statistics.median(bare for bare, _ in rounds)
        spread = f"{min(added):.1%} to {max(added):.1%}"
        print(f"| {name} | {1000 * bare / count:.3g} | {statistics.median(added):.1%} ({spread}) |", flush=True)


if __name__ == "__main__":
    main()
