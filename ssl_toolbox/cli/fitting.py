"""`fit`, `export-data` and `audit`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from ssl_toolbox.cli.options import READING, add_command, add_overrides, add_reading, keywords_of, overrides_of
from ssl_toolbox.core.errors import UserError


def add_commands(commands: Any) -> None:
    fit = add_command(
        commands, "fit", "from your own images to a model, the labels to fix and the images to label next"
    )
    fit.add_argument("data", metavar="DATA", nargs="?", help="a folder of class folders or unsorted images, or a list")
    fit.add_argument("--out", required=True, help="the project's folder, which keeps every setting for later rounds")
    fit.add_argument("--test", metavar="DATA", help="labelled images that only score the finished model")
    fit.add_argument("--unlabeled", metavar="DATA", help="a folder or list of images without labels")
    fit.add_argument("--add", action="append", metavar="DATA", help="a further batch of images, with or without labels")
    fit.add_argument(
        "--add-unlabeled", action="append", metavar="DATA", help="a further batch whose folders are no classes"
    )
    fit.add_argument("--remove", action="append", metavar="PATH", help="a batch, the test set or a folder to leave out")
    fit.add_argument(
        "--finetune",
        type=_blocks,
        nargs="?",
        const="auto",
        metavar="auto|N|all|lora",
        help="also tune a backbone: what fits the time (the default), its last N blocks, all, or adapters",
    )
    fit.add_argument(
        "--minutes", type=float, metavar="N", help="how long a round with --finetune takes (default: 15 for auto)"
    )
    fit.add_argument("--negative", metavar="CLASS", help="the class that raises no alarm, such as good; '' clears it")
    fit.add_argument("--recall", type=float, metavar="R", help="to promise for all other classes (default: 0.95)")
    fit.add_argument(
        "--try-backbones", nargs="+", metavar="NAME[:PX]", help="fit nothing, but compare these on the labelled images"
    )
    add_overrides(fit, "overrides that join the earlier ones; '' clears those")
    fit.set_defaults(run=_fit)

    export = add_command(commands, "export-data", "write the cleaned data set of a fit")
    export.add_argument("folder", metavar="RUN", help="a folder that fit wrote")
    export.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    export.add_argument(
        "--layout", choices=["folders", "huggingface"], default="folders", help="class folders, or a metadata.csv"
    )
    export.add_argument("--copy", action="store_true", help="copy the images, rather than link to them")
    export.add_argument(
        "--include", nargs="+", choices=["predicted", "suspect"], default=[], help="labels that are left out otherwise"
    )
    export.set_defaults(run=_export_data)

    audit = add_command(
        commands, "audit", "find a data set's wrong labels, leaks and poor images, or a run's wrong labels"
    )
    audit.add_argument(
        "data", metavar="DATA|RUN", help="a folder of class folders, a list, a .rec file, a run folder or a checkpoint"
    )
    audit.add_argument(
        "--out",
        default="label_issues.csv",
        help="a folder for a report and every issue, or a .csv file for the labels alone",
    )
    audit.add_argument("--method", choices=["dynamics", "features"], help="for a run (default: its training dynamics)")
    audit.add_argument("--fill", choices=["relabel", "drop"], help="answer every row, for use as data.corrections")
    audit.add_argument("--cfg", help="the config of a run with plugins")
    add_overrides(audit, "overrides for the data")
    audit.set_defaults(run=_audit)

    for command in (fit, audit):
        command.add_argument("--corrections", nargs="+", default=[], metavar="CSV", help="filled-in review files")
        what = "a timm or Hugging Face name, or a folder" + "; or several" * (command is fit)
        command.add_argument(
            "--backbone", nargs="+" if command is fit else None, help=f"{what} (default: DINOv2-small)"
        )
        command.add_argument("--image-size", type=int, metavar="PX", help="default: chosen for the data and hardware")
        command.add_argument("--seed", type=int, help="default: 0")
        command.add_argument("--classes", nargs="+", metavar="NAME", help="new classes, or those with unclear names")
        add_reading(command)


def _fit(options: argparse.Namespace) -> None:
    if options.data is None and (last := (options.backbone or [])[1:][-1:]) and _is_data(Path(last[0]).expanduser()):
        options.data = options.backbone.pop()  # as in `fit --backbone NAME DATA`
    keywords = keywords_of(options, "test", "unlabeled") | _shared(options)
    keywords |= keywords_of(options, "add", "add_unlabeled", "remove")
    if options.try_backbones and options.finetune:
        raise UserError("--try-backbones compares frozen backbones. Remove --finetune until you have chosen one.")
    if options.try_backbones:
        from ssl_toolbox.project.backbone_trial import try_backbones

        try_backbones(options.data, options.out, options.try_backbones, **keywords)
        return
    from ssl_toolbox.project.fit import fit

    ask = _ask if sys.stdin and sys.stdin.isatty() else None
    fit(
        options.data,
        options.out,
        ask=ask,
        **keywords_of(options, "finetune", "minutes", "negative", "recall"),
        **keywords,
    )


def _is_data(path: Path) -> bool:
    return path.exists() and not (path / "config.json").exists() and not path.name.endswith(".pth.tar")


def _ask(question: str) -> bool:
    replies = {"y": True, "yes": True, "n": False, "no": False}
    while True:
        print(f"{question} [y/n] ", end="", file=sys.stderr, flush=True)
        if not (reply := sys.stdin.readline()):
            raise UserError("the question got no answer, so nothing has changed.")
        if reply.strip().lower() in replies:
            return replies[reply.strip().lower()]


def _export_data(options: argparse.Namespace) -> None:
    from ssl_toolbox.project.data_export import export_data

    export_data(options.folder, options.out, **keywords_of(options, "layout", "copy", "include"))


def _audit(options: argparse.Namespace) -> None:
    from ssl_toolbox.project.auditing.audit import audit

    audit(options.data, options.out, **keywords_of(options, "method", "fill", "cfg"), **_shared(options))


def _shared(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were given. A project keeps its own for the others."""
    keywords = keywords_of(options, "corrections", "backbone", "image_size", "seed", "classes", *READING)
    keywords["overrides"] = overrides_of(options) if options.other_args else None
    return {name: value for name, value in keywords.items() if value is not None}


def _blocks(text: str) -> int | str:
    if text not in ("auto", "all", "lora") and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' should be auto, a number of blocks, all, or lora")
    return int(text) if text.isdecimal() else text
