"""Face verification on LFW's DevTest pairs, and a face bank on ORL.

    python benchmarks/faces.py OUT [--seeds 1 2 3]

Run it from a folder whose data/ holds what prepare_data.py writes. Rerun it to continue.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import ssl_toolbox
from ssl_toolbox.core.checkpoint import read_checkpoint

QUIET = "log progress False|log tensorboard False"
# An untrained network's BatchNorm knows nothing of the data, which alone would make it look worse than it is.
STATISTICS_ONLY = "optimizer lr 1e-30|scheduler constant|train total_steps 40|evaluation at_start True"
ORL = Path("data/orl_faces")
FARS = (0.01,)  # the default, for which so few people give their strictest threshold
TURNS = 4

Figures = dict[str, float]


def trained(config: str, out: Path, seed: int, overrides: str = "") -> Figures:
    if not (out / "metrics.json").exists():
        ssl_toolbox.train(config, out, seed=seed, resume=True, overrides=f"{QUIET}|{overrides}")
    return json.loads((out / "metrics.json").read_text())


def verification(metrics: Figures) -> Figures:
    return {name: value for name, value in metrics.items() if name.endswith(("/accuracy", "/tar_at_0.01"))}


def bank_rates(run: Path, people: list[str]) -> Figures:
    """Photos 1 to 5 are enrolled and 6 to 10 identified. Each quarter of the people takes a turn as the strangers."""
    hits, tries = Counter[str](), Counter[str]()

    def count(name: str, outcomes: list[bool] | list[float]) -> None:
        hits[name] += sum(outcomes)
        tries[name] += len(outcomes)

    for turn in range(TURNS):
        strangers = people[turn::TURNS]
        known = [person for person in people if person not in strangers]
        probes = photos(known, range(6, 11))
        with tempfile.TemporaryDirectory() as scratch:
            folder, bank = Path(scratch, "people"), Path(scratch, "people.bank")
            for photo in photos(known, range(1, 6)):
                (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(photo, folder / photo.parent.name)
            for far in FARS:
                ssl_toolbox.enroll(run, folder, bank)
                identifier = ssl_toolbox.Identifier(bank)
                matches = list(zip(identifier(probes), (photo.parent.name for photo in probes), strict=True))
                count("nearest is right", [match.nearest == person for match, person in matches])
                count(f"identified at {far}", [match.name == person for match, person in matches])
                count(f"misnamed at {far}", [match.name not in (person, None) for match, person in matches])
                rejected = [match.name is None for match in identifier(photos(strangers, range(1, 11)))]
                count(f"rejected at {far}", rejected)
                reported = ssl_toolbox.read_bank(bank).false_accepts()
                count(f"interval holds at {far}", [reported.low <= 1 - statistics.mean(rejected) <= reported.high])
                count(f"reported to expect at {far}", [reported.expect])
                count(f"reported upper end at {far}", [reported.high])
    return {name: 100 * hits[name] / tries[name] for name in tries}


def photos(people: list[str], numbers: range) -> list[Path]:
    return [ORL / person / f"{number}.png" for person in people for number in numbers]


def measure(out: Path, seed: int) -> dict[str, Figures]:
    untrained, lfw, orl = (out / name / f"seed{seed}" for name in ("untrained", "lfw", "orl"))
    everyone = [f"s{number}" for number in range(1, 41)]
    unseen = [person for person in everyone if not Path("data/orl/train", person).exists()]
    with_statistics = trained("faces/lfw", untrained, seed, STATISTICS_ONLY)
    return {
        "LFW, untrained": verification(read_checkpoint(untrained)["history"][0]),
        "LFW, untrained but for BatchNorm's statistics": verification(with_statistics),
        "LFW, trained": verification(trained("faces/lfw", lfw, seed)),
        "ORL's unseen people, faces/orl": {"accuracy": trained("faces/orl", orl, seed)["accuracy"]},
        "Bank of ORL, untrained but for BatchNorm's statistics": bank_rates(untrained, everyone),
        "Bank of ORL, faces/lfw": bank_rates(lfw, everyone),
        "Bank of ORL's unseen people, faces/orl": bank_rates(orl, unseen),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="the folder for the runs")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    results: dict[tuple[str, str], list[float]] = defaultdict(list)
    for seed in args.seeds:
        for row, figures in measure(args.out, seed).items():
            for name, value in figures.items():
                results[row, name].append(value)
    for (row, name), values in results.items():
        spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        print(f"{row}: {name} {statistics.mean(values):.1f}{spread}  ({', '.join(f'{value:.1f}' for value in values)})")


if __name__ == "__main__":
    main()
