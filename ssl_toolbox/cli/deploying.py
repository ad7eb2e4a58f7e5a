"""`predict` and `export`."""

import argparse
import collections
from typing import Any

from ssl_toolbox.cli.options import (
    CHECKPOINT_HELP,
    IMAGES_HELP,
    REPLACING_CONFIG_HELP,
    ROWS_HELP,
    add_command,
    keywords_of,
)
from ssl_toolbox.cli.printing import print_rows
from ssl_toolbox.core.distributed import launcher


def add_commands(commands: Any) -> None:
    predict = _add_model_command(commands, "predict", "label images with a trained model")
    predict.add_argument("images", nargs="+", metavar="IMAGES", help=IMAGES_HELP)
    predict.add_argument("--out", metavar="FILE.csv", help=ROWS_HELP)
    predict.add_argument("--top", type=int, default=1, metavar="K", help="give the K best classes")
    predict.add_argument(
        "--abstain", action="store_true", help="add unknown_score, and give out-of-distribution images no label"
    )
    predict.add_argument("--min-confidence", type=float, default=0.0, metavar="P", help="give no label below P")
    predict.add_argument("--heat-maps", metavar="DIR", help="a new folder for pictures of where the model looks")
    predict.add_argument("--report", metavar="FILE.html", help="a page on the batch's drift and its unknown images")
    predict.set_defaults(run=_predict)

    export = _add_model_command(commands, "export", "write a trained model as one ONNX file")
    export.add_argument("--out", metavar="FILE.onnx", help="the file to write (default: beside the checkpoint)")
    export.add_argument("--int8", action="store_true", help="quantise it, unless that changes too many answers")
    export.add_argument("--images", nargs="+", help="to calibrate and check int8 on (default: the run's own)")
    export.add_argument("--max-changed", type=float, metavar="PERCENT", help="of answers, by int8 (default: 3)")
    export.set_defaults(run=_export)


def _add_model_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    command = add_command(commands, name, summary)
    command.add_argument("checkpoint", metavar="CHECKPOINT", help=CHECKPOINT_HELP)
    command.add_argument("--cfg", help=REPLACING_CONFIG_HELP)
    return command


def _predict(options: argparse.Namespace) -> None:
    from ssl_toolbox.deploy.predict import Wanted, collect, prediction_stream

    wanted = Wanted(options.top, options.abstain, options.min_confidence, options.heat_maps, options.report)
    given = (options.checkpoint, options.images, options.out, options.cfg, wanted)
    with prediction_stream(*given, device="auto", distributed=True) as (stream, target):
        rows = iter(stream)
        if target:
            collect(stream, target)
            return
        if launcher.is_first() or launcher.is_acting_alone():
            print_rows(stream.header, rows)
        if launcher.is_one_of_several():  # they keep in step, even if the reader has had enough
            collections.deque(rows, maxlen=0)


def _export(options: argparse.Namespace) -> None:
    from ssl_toolbox.deploy.export import export

    export(options.checkpoint, options.out, **keywords_of(options, "cfg", "int8", "images", "max_changed"))
