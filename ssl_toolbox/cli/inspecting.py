"""`find-lr`, `dump` and `count`: looking into a model and its training."""

import argparse
import json
from dataclasses import asdict
from typing import Any

from ssl_toolbox.cli.options import (
    CHECKPOINT_HELP,
    CONFIG_HELP,
    PRETRAINED_HELP,
    REPLACING_CONFIG_HELP,
    add_command,
    add_overrides,
    keywords_of,
    overrides_of,
)
from ssl_toolbox.core.distributed import launcher


def add_commands(commands: Any) -> None:
    finder = add_command(commands, "find-lr", "plot the loss against a rising learning rate, and suggest one")
    finder.add_argument("--cfg", required=True, help=CONFIG_HELP)
    finder.add_argument("--out", help="the folder for the plot and the table (default: a new one under result/)")
    finder.add_argument("--start", type=float, default=1e-5, metavar="LR", help="the first rate (default: 1e-5)")
    finder.add_argument("--end", type=float, default=100.0, metavar="LR", help="the last rate (default: 100)")
    finder.add_argument("--steps", type=int, metavar="N", help="updates (default: an epoch, within 200 to 1000)")
    finder.add_argument("--seed", type=int, help="replaces the config's seed")
    finder.add_argument("--pretrained", metavar="FILE", help=PRETRAINED_HELP)
    finder.set_defaults(run=_find_lr)

    dump = add_command(commands, "dump", "write each sample's embedding, loss and gradient to HDF5")
    dump.add_argument("checkpoint", metavar="CHECKPOINT", help=CHECKPOINT_HELP)
    dump.add_argument("--out", required=True, metavar="FILE.h5", help="the file to write")
    dump.add_argument("--split", default="labeled", help="labeled (the default), unlabeled, val or test")
    dump.add_argument("--dtype", default="float16", choices=["float16", "float32"], help="(default: float16)")
    dump.add_argument("--cfg", help=REPLACING_CONFIG_HELP)
    dump.set_defaults(run=_dump)

    for command in (finder, dump):
        add_overrides(command)

    count = add_command(commands, "count", "count a model's parameters and FLOPs")
    count.add_argument("--cfg", help=CONFIG_HELP)
    count.add_argument("--checkpoint", help=CHECKPOINT_HELP)
    count.add_argument(
        "--input-shape", type=int, nargs="+", metavar="N", help="such as 3 112 112 (default: the data's)"
    )
    count.add_argument("--num-classes", type=int, metavar="N", help="with --input-shape, the data is not read")
    add_overrides(count)
    count.add_argument("--json", action="store_true", help="print the figures as JSON")
    count.set_defaults(run=_count)


def _find_lr(options: argparse.Namespace) -> None:
    from ssl_toolbox.experiments.lr_finder import find_lr

    keywords = keywords_of(options, "start", "end", "steps", "seed", "pretrained")
    sweep = find_lr(options.cfg, options.out, overrides=overrides_of(options), **keywords)
    if sweep.suggestion is not None and launcher.is_first():
        print(f"{sweep.suggestion:g}")


def _dump(options: argparse.Namespace) -> None:
    from ssl_toolbox.experiments.feature_dump import dump

    keywords = keywords_of(options, "split", "dtype", "cfg")
    dump(options.checkpoint, options.out, overrides=overrides_of(options), **keywords)


def _count(options: argparse.Namespace) -> None:
    from ssl_toolbox.experiments.count import count

    sizes = keywords_of(options, "input_shape", "num_classes")
    counts = count(options.cfg, options.checkpoint, overrides=overrides_of(options), **sizes)
    if options.json:
        print(json.dumps(asdict(counts)))
        return
    print(f"One input of {'x'.join(map(str, counts.input_shape))}, {counts.num_classes:,} classes.")
    print(f"{'':10}{'parameters':>15}{'FLOPs':>19}")
    for name, parameters, flops in (
        ("backbone", counts.backbone_parameters, counts.backbone_flops),
        ("heads", counts.parameters - counts.backbone_parameters, counts.flops - counts.backbone_flops),
        ("total", counts.parameters, counts.flops),
    ):
        print(f"{name:10}{parameters:>15,}{flops:>19,}")
    print("A multiply-add counts as two FLOPs.")
