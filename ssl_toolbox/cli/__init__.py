"""Argument parsing and printing. Each command imports what it needs when it runs, so `--help` is instant."""

import argparse
import gc
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from ssl_toolbox.cli import comparing, deploying, distillation, faces, fitting, inspecting, listing, review, training
from ssl_toolbox.cli.options import with_own_remedies
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import Interrupted, ToolboxError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="ssl-toolbox", description="Train image models when labels are few, wrong, or both."
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (fitting, review, deploying, training, comparing, inspecting, distillation, faces, listing):
        module.add_commands(commands)
    options = parser.parse_args(arguments)
    gc.set_threshold(50_000)  # or a record for each image sets off one fruitless collection after another
    try:
        options.run(options)
    except ToolboxError as error:
        if os.environ.get("SSL_TOOLBOX_DEBUG"):
            raise
        _report(error, with_own_remedies(str(error), options))
        return error.exit_status
    except KeyboardInterrupt:
        _report(Interrupted("", signal.SIGINT), "stopped at once, without saving.")
        return 128 + signal.SIGINT
    return 0


def _report(error: ToolboxError, message: str) -> None:
    if launcher.local_rank():
        if isinstance(error, Interrupted):
            return
        # Usually every rank meets the same error. The launcher ends the others once the first has reported it.
        time.sleep(5)
    with suppress(OSError):
        print(message if isinstance(error, Interrupted) else f"error: {message}", file=sys.stderr)
