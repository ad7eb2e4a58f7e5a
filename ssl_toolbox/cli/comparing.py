"""`compare`."""

import argparse
import re
from typing import Any

from ssl_toolbox.cli.options import add_command, add_overrides, keywords_of, overrides_of


def add_commands(commands: Any) -> None:
    summary = "train several configs over seeds and tabulate the results"
    command = add_command(commands, "compare", summary, "Rerun to continue.")
    command.add_argument("configs", nargs="+", metavar="CONFIG", help="files or shipped names; NAME=CONFIG names a row")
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
    command.add_argument(
        "--grid-for",
        nargs="+",
        action="append",
        default=[],
        metavar=("CONFIG", "CLAUSES"),
        help="an axis for one config alone",
    )
    command.add_argument(
        "--columns",
        nargs="+",
        default=[],
        metavar="CLAUSES",
        help="alternative overrides that are the table's columns, such as '40 labels=data num_labeled 40'",
    )
    command.add_argument("--baseline", metavar="ROW", help="test the other rows against this one, paired by seed")
    command.add_argument("--name", default="results", help="of the table's files (default: results)")
    command.add_argument("--shard", type=_shard, default=(0, 1), metavar="I/N", help="run share I of N, from 0")
    command.add_argument("--metrics", nargs="+", default=[], metavar="NAME", help="figures (default: the main metric)")
    command.set_defaults(run=_compare)


def _compare(options: argparse.Namespace) -> None:
    from ssl_toolbox.core.errors import ConfigError, TrainingError
    from ssl_toolbox.experiments.compare import compare

    keywords = keywords_of(options, "seeds", "grid", "columns", "baseline", "name", "shard", "metrics")
    grid_for: dict[str, list[list[str]]] = {}
    for config, *axis in options.grid_for:
        if not axis:
            raise ConfigError(f"has no overrides after '{config}'. Give a config, and then its axis.", "--grid-for")
        grid_for.setdefault(config, []).append(axis)
    comparison = compare(options.configs, options.out, overrides=overrides_of(options), grid_for=grid_for, **keywords)
    print(f"{comparison.markdown()}\nThis table is {comparison.path}.")
    if failed := sum(len(row.failures) for row in comparison.rows):
        raise TrainingError(f"{failed} run(s) failed. The same command tries them again.")


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]+)/([0-9]+)", text)):
        raise argparse.ArgumentTypeError(f"'{text}' should be like 0/4")
    return int(match[1]), int(match[2])
