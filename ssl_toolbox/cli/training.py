"""`train` and `test`."""

import argparse
import json
from typing import Any

from ssl_toolbox.cli.options import (
    CHECKPOINT_HELP,
    CONFIG_HELP,
    PRETRAINED_HELP,
    REPLACING_CONFIG_HELP,
    add_command,
    add_overrides,
    keywords_of,
)
from ssl_toolbox.core.distributed import launcher


def add_commands(commands: Any) -> None:
    train = add_command(commands, "train", "train as a config says")
    train.add_argument("--cfg", required=True, help=CONFIG_HELP)
    train.add_argument("--out", help="the run folder (default: a new one under result/)")
    train.add_argument("--seed", type=int, help="replaces the config's seed")
    train.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        type=_flag_or_path,
        metavar="CHECKPOINT",
        help="continue a checkpoint; alone, continue the run in --out, or start if there is none",
    )
    train.add_argument("--pretrained", metavar="FILE", help=PRETRAINED_HELP)
    train.add_argument("--fp16", action="store_true", help="train in fp16, with loss scaling")
    train.add_argument("--use_BN", nargs="?", const=True, type=_flag, metavar="BOOL", help="SyncBatchNorm across GPUs")
    train.add_argument("--no-progress", action="store_true", help="no progress bar or training lines")
    train.set_defaults(run=_train)

    test = add_command(commands, "test", "evaluate a checkpoint")
    test.add_argument("--checkpoint", required=True, help=CHECKPOINT_HELP)
    test.add_argument("--cfg", help=REPLACING_CONFIG_HELP)
    test.add_argument("--out", help="a folder for the figures, plots and a report")
    test.add_argument("--data", metavar="DATA", help="a labelled folder or table (default: the run's own test set)")
    test.add_argument("--against", metavar="CHECKPOINT", help="another model to compare with, on the same images")
    test.set_defaults(run=_test)

    for command in (train, test):
        command.add_argument("--gpu-id", type=int, metavar="N", help="the GPU of a single process")
        add_overrides(command)
        # torch.distributed.launch passes this, and also sets LOCAL_RANK, which is what we read.
        command.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)


def _train(options: argparse.Namespace) -> None:
    from ssl_toolbox.core.config.files import find_config, read_config

    flags = {
        "amp use True|amp dtype fp16|amp opt_level None": options.fp16,
        f"train sync_bn {options.use_BN}": options.use_BN is not None,
        "log progress False": options.no_progress,
    }
    overrides = "|".join([_overrides(options), *(clause for clause, given in flags.items() if given)])
    read_config(find_config(options.cfg))  # a config that does not load is reported before torch is imported

    from ssl_toolbox.experiments.training import train

    train(options.cfg, options.out, overrides=overrides, **keywords_of(options, "seed", "resume", "pretrained"))


def _test(options: argparse.Namespace) -> None:
    from ssl_toolbox.deploy.testing import evaluate

    metrics = evaluate(
        options.checkpoint,
        options.cfg,
        options.out,
        overrides=_overrides(options),
        **keywords_of(options, "data", "against"),
    )
    metrics.pop("scorecard", None)  # which the log and the files hold
    if "against" in metrics:
        metrics["against"] |= {name: len(metrics["against"][name]) for name in ("fixed", "broken")}
    if launcher.is_first():
        print(json.dumps(metrics))


def _overrides(options: argparse.Namespace) -> str:
    clauses = list(options.other_args)
    if options.gpu_id is not None:
        import torch

        # SemiCLS scripts pass its default, 0, on any machine.
        if options.gpu_id or torch.cuda.is_available():
            clauses.append(f"train device cuda:{options.gpu_id}")
    return "|".join(clauses)


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "1", "yes", "false", "0", "no"):
        raise argparse.ArgumentTypeError(f"'{text}' should be True or False")
    return text.lower() in ("true", "1", "yes")


def _flag_or_path(text: str) -> bool | str:
    return _flag(text) if text.lower() in ("true", "false") else text
