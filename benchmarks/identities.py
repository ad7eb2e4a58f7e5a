"""The cost of identity data at scale, on synthetic files in a temporary folder. Memory is read as Linux gives it.

    python benchmarks/identities.py [records] [dop] [templates]

records    opens 1,000,000 records of one 112 px JPEG (0.9 GB), from a warm page cache, each time in a new process
dop        draws batches of 512 over 1,000,000 identities whose doppelgangers are all known
templates  reads and scores lists of IJB-C's size: 23,124 templates and 15,658,489 pairs, in 512 dimensions
"""

import argparse
import io
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ssl_toolbox import SAMPLERS, build_dataset, load_config
from ssl_toolbox.data.faces.template_lists import read_template_pairs
from ssl_toolbox.data.recordio.writer import identity_records, write_records
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.evaluation.verification.matching import pair_cosines, true_accept_rates
from ssl_toolbox.evaluation.verification.templates import pool_templates

MILLION = 1_000_000


def measure(title: str, work: Callable[[], Any]) -> Any:
    def megabytes(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6

    Path("/proc/self/clear_refs").write_text("5")  # restarts this process's record of its peak
    before, wall, cpu = megabytes("VmRSS"), time.perf_counter(), time.process_time()
    result = work()
    print(
        f"{title}: {time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU), "
        f"peak memory {megabytes('VmHWM') - before:.0f} MB above the {before:.0f} MB before",
        flush=True,
    )
    return result


def write(folder: Path, count: int, per_identity: int) -> str:
    folder.mkdir(exist_ok=True)
    Image.new("RGB", (112, 112), "grey").save(stream := io.BytesIO(), "JPEG")
    write_records(folder / "train.rec", identity_records((n // per_identity, stream.getvalue()) for n in range(count)))
    return str(folder)


def first_batch(data: dict[str, Any]) -> None:
    model = dict(type="small_cnn", widths=[8], embedding_dim=4)  # small, so that the figure is the data's
    cfg = load_config(dict(seed=1, data=data, model=model, train=dict(trainer="DOPMining")))
    experiment = Experiment(cfg, torch.device("cpu"))
    experiment.data.fingerprint()
    next(experiment.streams["labeled"])


def open_records(title: str, work: Callable[..., Any], small: str, **keys: Any) -> None:
    work(dict(type="RecordIO", root=small))  # the imports are not the file's cost
    measure(title, lambda: work(dict(type="RecordIO", **keys)))


def records(folder: Path) -> None:
    def apart(title: str, work: Callable[..., Any], **keys: Any) -> None:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(open_records, title, work, small, **keys).result()

    small, root = write(folder / "small", 100, 4), write(folder / "large", MILLION, 20)
    apart("Open 1,000,000 records of 50,000 identities", build_dataset, root=root)
    apart("The same, reading every image's label", build_dataset, root=root, scan_labels=True)
    apart("From the same file to a run's first DOP batch", first_batch, root=root)
    apart("Open 1,000,000 records of as many identities", build_dataset, root=write(folder / "large", MILLION, 1))


def dop(_folder: Path) -> None:
    labels = torch.arange(MILLION).repeat_interleave(5)
    sampler = SAMPLERS.build("dop", labels=labels, batch_size=512, seed=1)
    sampler.update(np.arange(0, len(labels), 5), np.random.default_rng(0).permutation(MILLION))
    times = []
    for number in range(1000):
        started = time.process_time()
        sampler.draw(number)
        times.append(1000 * (time.process_time() - started))
    median, slow = np.percentile(times, [50, 99])
    print(f"A DOP batch, in CPU time: median {median:.2f} ms, 99th percentile {slow:.2f} ms")


def templates(folder: Path) -> None:
    rng, gallery, count, images, pairs = np.random.default_rng(0), 3531, 23_124, 469_375, 15_658_489
    with (folder / "pairs.txt").open("w") as file:
        for first, part in enumerate(np.array_split(np.arange(pairs), gallery)):
            seconds = rng.choice(np.arange(gallery, count), len(part), replace=False).tolist()
            file.write("".join(f"{first} {second} {int(n < 5)}\n" for n, second in enumerate(seconds)))
    owners, media, features = np.arange(images) % count, rng.integers(5, size=images), torch.randn(images, 512)

    def score() -> np.ndarray:
        cosines = pair_cosines(pool_templates(features, owners, media), first_places, second_places)
        return true_accept_rates(-cosines, same, np.array([1e-6, 1e-4, 1e-3]))

    first_places, second_places, same = measure(
        "Read IJB-C's number of pairs", lambda: read_template_pairs(folder / "pairs.txt", np.arange(count), "")
    )
    measure("Pool and score them", score)


def main() -> None:
    parts = {part.__name__: part for part in (records, dop, templates)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all three")
    names = parser.parse_args().parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part '{unknown.pop()}'")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
