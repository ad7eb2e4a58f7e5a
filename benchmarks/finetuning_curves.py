"""Draws accuracy against minutes from the runs.jsonl of `finetuning.py`, with a line for each method and seed.

python benchmarks/finetuning_curves.py RUNS.jsonl PLOT.png [--feature-minutes N]
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

NAMES = {"fit": "fit: frozen, then tuned", "usb": "USB's FixMatch", "labels": "Labels alone, in USB"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("plot", type=Path)
    parser.add_argument("--feature-minutes", type=float, default=0, help="added for fit, if its features were cached")
    options, curves = parser.parse_args(), defaultdict(list)
    for run in map(json.loads, options.runs.read_text().splitlines()):
        if run["task"] == "eurosat" and "curve" in run:
            curves[run["method"], run["seed"]] = run["curve"]
        elif run["task"] == "eurosat":
            curves["fit", run["seed"]].append((run["minutes"] + options.feature_minutes, run["accuracy"]))
    axes = (figure := Figure((6.4, 3.4), layout="constrained")).subplots()
    for colour, (method, name) in enumerate(NAMES.items()):
        for number, points in enumerate(own for (kind, _), own in curves.items() if kind == method):
            axes.plot(*zip(*sorted(points), strict=True), f"C{colour}.-", label=None if number else name)
    axes.set(xlabel="Minutes on two cores", ylabel="Test accuracy on EuroSAT (%)", xlim=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
