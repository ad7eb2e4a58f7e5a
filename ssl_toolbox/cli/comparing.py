"""`compare`."""

import argparse
import re
from typing import Any

from ssl_toolbox.cli.options import add_command, add_overrides, keywords_of, overrides_of


def add_commands(commands: Any) -> None:
    summary = "train several configs over seeds and tabulate the results"
    command = add_command(commands, "compare", summary, "Rerun to continue.")
    command.add_argument("configs", nargs="+", metavar="CONFIG", help="config files or shipped configs' names")
    command.add_argument("--out", required=True, help="the folder for the runs and the tables")
    command.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="N")
    add_overrides(command, "overrides for every run")
    command.add_argument(
        "--grid",
        nargs="+",
        action="append",
        default=[],
        metavar="CLAUSES",
        help="alternative overrides, such as 'data num_labeled 40' 'data num_labeled 250'; repeat for more axes",
    )
    command.add_argument("--shard", type=_shard, default=(0, 1), metavar="I/N", help="run share I of N, from 0")
    command.add_argument("--metrics", nargs="+", default=[], metavar="NAME", help="columns (default: the main metric)")
    command.set_defaults(run=_compare)


def _compare(options: argparse.Namespace) -> None:
    from ssl_toolbox.core.errors import TrainingError
    from ssl_toolbox.experiments.compare import compare

    keywords = keywords_of(options, "seeds", "grid", "shard", "metrics")
    comparison = compare(options.configs, options.out, overrides=overrides_of(options), **keywords)
    print(comparison.markdown())
    if failed := sum(len(row.failures) for row in comparison.rows):
        raise TrainingError(f"{failed} run(s) failed. The same command tries them again.")


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]+)/([0-9]+)", text)):
        raise argparse.ArgumentTypeError(f"'{text}' should be like 0/4")
    return int(match[1]), int(match[2])
