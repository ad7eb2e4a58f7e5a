"""The `review` workflow: serve a session on loopback until it is stopped."""

import logging
import os
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import UserError
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.review.guard import Guard
from ssl_toolbox.review.session import Session, open_session

logger = logging.getLogger(__name__)

USUAL_PORT = 8642
_HOST = "127.0.0.1"
_LARGEST_REQUEST = 2**20


def review(folder: str | Path, *, port: int | None = None, browser: bool = True) -> None:
    """Serves a page on which to check and give the labels of a `fit` folder. It returns after Ctrl-C.

    Args:
        port: by default 8642, or any free one if that is taken.
        browser: open the page, where there is a screen.
    """
    with transcript(), listening(port) as listener, open_session(Path(folder).expanduser()) as session:
        server = Server(session, listener)
        number = listener.getsockname()[1]
        # Printed, as whatever is logged ends up in the folder's log file.
        print(f"Review at {server.address}", flush=True)
        logger.info("From another machine, first: ssh -L %d:%s:%d %s", number, _HOST, number, socket.gethostname())
        logger.info("Each answer is written to disk at once. Ctrl-C ends the review.")
        with _opened(server.address) if browser and _has_screen() else nullcontext():
            server.run()
        if (state := session.state())["unsaved"] and not state["saving"]:
            logger.info("Your answers are kept, but the saved model lacks them. Save in the page, or run fit again.")


class Server:
    def __init__(self, session: Session, listener: socket.socket) -> None:
        from waitress import create_server, wasyncore

        from ssl_toolbox.review.routes import application  # Flask is slow to import

        guard = Guard(application(session))
        self.address = f"http://{_HOST}:{listener.getsockname()[1]}/{guard.token}/"
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a grid's thumbnails always queue
        self._sockets: dict[int, Any] = {}
        self._close_sockets = lambda: wasyncore.close_all(self._sockets)
        self._server = create_server(
            guard,
            map=self._sockets,
            sockets=[listener],
            threads=8,
            max_request_body_size=_LARGEST_REQUEST,
            # Or it would spill to a temporary file, which a full disk refuses.
            inbuf_overflow=_LARGEST_REQUEST,
            outbuf_overflow=2**25,
        )

    def run(self) -> None:
        """Until Ctrl-C, or `stop`."""
        try:
            self._server.run()
        finally:
            self._server.task_dispatcher.shutdown()
            self._close_sockets()

    def stop(self) -> None:
        """From another thread."""
        self._server.trigger.pull_trigger(self._close_sockets)


def listening(port: int | None) -> socket.socket:
    if port is not None and not 0 <= port <= 65535:
        raise UserError(f"there is no port {port}. Choose one up to 65535.")
    try:
        return socket.create_server((_HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:  # it is taken or, on Windows, reserved
            return listening(0)
        reason = str(error.strerror).partition(" (while attempting")[0]
        raise UserError(f"cannot listen on port {port}: {reason}. Choose another --port.") from error


def _has_screen() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


@contextmanager
def _opened(address: str) -> Iterator[None]:
    """By way of a private file, as every user can read a browser's command line."""
    with tempfile.TemporaryDirectory(prefix="ssl-toolbox-review-") as private:
        page = Path(private, "review.html")
        redirect = f'<!doctype html><meta http-equiv="refresh" content="0;url={address}"><title>Review</title>'
        page.write_text(redirect, encoding="utf-8")
        threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        yield
