"""`enroll`, `identify`, `unenroll` and `pack`."""

import argparse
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

_THRESHOLD = "the squared distance, up to 4, from which an image is a stranger's"


def add_commands(commands: Any) -> None:
    enroll = add_command(commands, "enroll", "add people to a face bank, or start one")
    enroll.add_argument("checkpoint", metavar="CHECKPOINT", help=CHECKPOINT_HELP)
    enroll.add_argument("folder", metavar="FOLDER", help="holds a folder of images for each person")
    enroll.add_argument("--out", required=True, metavar="BANK", help="the bank; one that exists keeps its people")
    enroll.add_argument("--threshold", type=float, metavar="D", help=_THRESHOLD)
    enroll.add_argument(
        "--far",
        type=float,
        metavar="RATE",
        help="instead, calibrate the threshold to accept this share of strangers (default for a new bank: 0.01)",
    )
    enroll.add_argument("--strangers", metavar="FOLDER", help="faces of other people, to calibrate the threshold on")
    enroll.add_argument(
        "--flip", action=argparse.BooleanOptionalAction, help="average with mirror images, as a new bank does"
    )
    enroll.add_argument("--cfg", help=REPLACING_CONFIG_HELP)
    enroll.set_defaults(run=_enroll)

    identify = add_command(commands, "identify", "name the people in images, with a face bank")
    identify.add_argument("bank", metavar="BANK")
    identify.add_argument("images", nargs="+", metavar="IMAGES", help=IMAGES_HELP)
    identify.add_argument("--out", metavar="FILE.csv", help=ROWS_HELP)
    identify.add_argument("--threshold", type=float, metavar="D", help=f"{_THRESHOLD} (default: the bank's)")
    identify.add_argument("--checkpoint", help="the model that made the bank, if it has moved")
    identify.add_argument("--cfg", help=REPLACING_CONFIG_HELP)
    identify.set_defaults(run=_identify)

    unenroll = add_command(commands, "unenroll", "remove people from a face bank")
    unenroll.add_argument("bank", metavar="BANK")
    unenroll.add_argument("names", nargs="+", metavar="NAME")
    unenroll.set_defaults(run=_unenroll)

    pack = add_command(commands, "pack", "pack labelled images into one RecordIO file")
    pack.add_argument("source", metavar="DATA", help="a folder of class folders, a list, or a landmark list")
    pack.add_argument("--out", required=True, metavar="DIR", help="the folder for train.rec and its index")
    pack.add_argument("--root", metavar="DIR", help="the folder that a list's paths start from")
    pack.add_argument("--nested", action="store_true", help="every folder that holds images is a class")
    pack.add_argument("--align", action=argparse.BooleanOptionalAction, help="align each face by its five landmarks")
    pack.add_argument("--size", type=int, metavar="PX", help="store squares of this side (aligned faces: 112)")
    pack.add_argument("--lossless", action="store_true", help="store aligned or resized images as PNG, not JPEG")
    pack.set_defaults(run=_pack)


def _enroll(options: argparse.Namespace) -> None:
    from ssl_toolbox.faces.enroll import enroll

    given = keywords_of(options, "threshold", "far", "strangers", "flip", "cfg")
    enroll(options.checkpoint, options.folder, options.out, **given)


def _identify(options: argparse.Namespace) -> None:
    from ssl_toolbox.engine.logging.transcript import transcript
    from ssl_toolbox.faces.identify import MatchStream, identify

    given = keywords_of(options, "checkpoint", "threshold", "cfg")
    if options.out is not None:
        identify(options.bank, options.images, options.out, **given)
        return
    with transcript():
        stream = MatchStream(options.bank, options.images, **given)
        print_rows(stream.header, stream)


def _unenroll(options: argparse.Namespace) -> None:
    from ssl_toolbox.faces.enroll import unenroll

    unenroll(options.bank, options.names)


def _pack(options: argparse.Namespace) -> None:
    from ssl_toolbox.faces.pack import pack

    pack(options.source, options.out, **keywords_of(options, "root", "nested", "align", "size", "lossless"))
