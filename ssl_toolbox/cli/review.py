"""`review`."""

import argparse
from typing import Any

from ssl_toolbox.cli.options import add_command


def add_commands(commands: Any) -> None:
    review = add_command(commands, "review", "check and give labels in the browser, while the model learns along")
    review.add_argument("folder", metavar="RUN", help="a folder that fit wrote")
    review.add_argument("--port", type=int, metavar="N", help="on loopback (default: 8642, or any free one)")
    review.add_argument("--no-browser", action="store_true", help="only print the address")
    review.set_defaults(run=_review)


def _review(options: argparse.Namespace) -> None:
    from ssl_toolbox.review.server import review

    review(options.folder, port=options.port, browser=not options.no_browser)
