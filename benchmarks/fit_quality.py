"""`fit`'s classifier beside a probe, label spreading and cleanlab, on real images.

    python benchmarks/fit_quality.py DATA_ROOT OUT [--parts PART...] [--rerun ours]

DATA_ROOT is what prepare_data.py writes. It needs `pip install cleanlab`.

| Part       | Measures                                                                                 |
|------------|------------------------------------------------------------------------------------------|
| few        | accuracy from four labels a class                                                        |
| flipped    | accuracy and flagging with a fifth of the labels wrong                                   |
| chosen     | active learning: labels that `to_label` asked for, against random ones                   |
| ood        | out-of-distribution images: one set's images among another's unlabelled ones             |
| untidy     | imbalance, wrong labels, an unseen class and near-duplicates, all at once                |
| cifar10n   | people's wrong labels, on 10,000 images                                                  |
| small      | flagging among 10 and 20 labels a class, and noise that cannot be resolved               |
| intervals  | whether they hold for bursts, copies, few groups, unnamed classes and drift              |
| leaks      | which kinds of copy are found                                                            |
| skew       | confidence against precision at 95:5 and 99:1                                            |
| richer     | four labels a class, also on a long tail: without self-training, and with two backbones  |
| abstaining | how many images of a known class are refused                                             |
| digits     | accuracy from many labels                                                                |
| ablation   | the classifier without each of its stages                                                |
| refit      | the time to learn from 20 new answers; run it on an idle machine                         |
| scale      | fit_scale.py, whose reading is not stored                                                |

Calibration and intervals are reported over those of the first three parts that ran, and for CIFAR-10N.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd
from fit_study import tables
from fit_study.study import METHODS, Study

PARTS = ("few", "flipped", "chosen", "ood", "untidy", "cifar10n", "small", "intervals", "leaks", "skew")
PARTS += ("richer", "abstaining", "digits", "ablation", "refit", "scale")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path, help="keeps each run's figures, so that none is repeated")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, metavar="PART")
    parser.add_argument(
        "--rerun", nargs="+", choices=METHODS, default=(), help="repeat these methods' runs in the parts"
    )
    parser.add_argument("--draws", type=int, default=10, help="seeds 1 to this; at most 3 for pairs of sets and untidy")
    options = parser.parse_args()
    study, runs = Study(options.root.absolute(), options.out.absolute(), options.draws, options.rerun), {}
    for part in (part for part in options.parts if part != "scale"):
        runs[part] = pd.DataFrame(getattr(study, part)())
        print(f"## {part}\n\n{getattr(tables, part)(runs[part])}", end="", flush=True)
    for parts in (PARTS[:3], ["cifar10n"]):
        if ran := [part for part in parts if part in runs]:
            pooled = pd.concat(runs[part] for part in ran)
            print(f"## Calibration and intervals: {', '.join(ran)}\n\n{tables.calibration(pooled)}", end="", flush=True)
    if "scale" in options.parts:
        subprocess.run([sys.executable, Path(__file__).with_name("fit_scale.py")], check=True)


if __name__ == "__main__":
    main()
