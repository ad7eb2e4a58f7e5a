"""What keeps other sites and the machine's other users out.

The secret is the first part of every path. A cookie would not do, as browsers send it to every port of a host. It is
new at each start, since whoever takes the port of a stopped server learns the old one from the open tab.
"""

import re
import secrets
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

# A tunnel changes the port, so only the name counts.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'"
_ALWAYS = "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
PAGE_POLICY = f"{_POLICY}; require-trusted-types-for 'script'; {_ALWAYS}"
REPORT_POLICY = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox; {_ALWAYS}"
_HEADERS = {
    "Content-Security-Policy": PAGE_POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_REFUSAL = b"Open the whole address that `ssl-toolbox review` printed. It changes each time the command starts.\n"


class Guard:
    """Wraps the application, which sees the paths without the secret and so cannot log it."""

    def __init__(self, application: WSGIApplication) -> None:
        self._application, self.token = application, secrets.token_urlsafe(18)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            own = {name.lower() for name, _ in headers}
            defaults = [(name, value) for name, value in _HEADERS.items() if name.lower() not in own]
            return start_response(status, headers + defaults, *error)

        token, slash, rest = environ.get("PATH_INFO", "").removeprefix("/").partition("/")
        host = environ.get("HTTP_HOST", "")
        is_ours = _LOOPBACK.fullmatch(host) and environ.get("HTTP_ORIGIN") in (None, f"http://{host}")
        if not secrets.compare_digest(token.encode(), self.token.encode()) or not is_ours:
            start("403 Forbidden", [("Content-Type", "text/plain")])
            return [_REFUSAL]
        if not slash:
            start("307 Temporary Redirect", [("Location", f"/{self.token}/")])
            return []
        return self._application(environ | {"PATH_INFO": f"/{rest}", "SCRIPT_NAME": ""}, start)
