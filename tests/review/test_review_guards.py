import io
import socket
import stat
import threading
from pathlib import Path
from urllib.parse import urlparse

import pytest
from PIL import Image

from ssl_toolbox import UserError, review
from ssl_toolbox.review import server

PATHS = ("", "static/main.js", "image/0/small", "api/state?tab=one", "api/page?queue=next", "api/details/0", "report")


def test_every_request_needs_the_token_and_sets_no_cookie(run, served):
    with served(run) as (_, tab, _):
        for path in PATHS:
            with tab.client.get(tab.base + path) as reply:
                assert reply.status_code == 200
                assert "Set-Cookie" not in reply.headers
                assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
                assert "script-src 'unsafe" not in reply.headers["Content-Security-Policy"]
            for base in ("/", "//", "/é/", tab.base[:-2] + "/", tab.base[:-1] + "x/"):
                assert tab.client.get(base + path).status_code == 403
        assert tab.client.post("/api/save", json={}).status_code == 403
        assert tab.client.get(tab.base[:-1]).location == tab.base


def test_a_tunnels_port_passes_and_other_sites_do_not(run, served):
    with served(run) as (_, tab, _):

        def status(host, origin):
            headers = {"Host": host, "Origin": origin}
            return tab.client.post(f"{tab.base}api/unskip", headers=headers, json={"tab": "one"}).status_code

        assert status("localhost:9000", "http://localhost:9000") == 200
        assert status("[::1]:1", "http://[::1]:1") == 200
        assert status("localhost:9000", "http://localhost:9001") == 403
        assert status("localhost:9000", "null") == 403
        assert status("localhost.example:9000", "http://localhost.example:9000") == 403


def test_only_the_runs_images_are_served_and_never_their_own_bytes(run, served):
    with served(run) as (_, tab, _):
        tile = tab.tile("wrong0.png")
        assert Image.open(io.BytesIO(tab.get(f"image/{tile['id']}/large").data)).format == "JPEG"
        (run.parent / "photos/007/wrong0.png").write_text("a secret, where the image was")
        paths = (f"image/{tile['id']}/large", "image/9999/small", "image/-1/small", "image/0/../../recipe.py")
        for path in (*paths, "static/../guard.py", "static/..%2Fguard.py", "recipe.py"):
            assert tab.get(path).status_code == 404


def test_it_listens_on_loopback_and_names_a_taken_port(run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UserError, match=f"cannot listen on port {port}.*--port"):
            review(run, port=port)
        monkeypatch.setattr(server, "USUAL_PORT", port)
        with server.listening(None) as other:
            assert other.getsockname()[0] == "127.0.0.1"


def test_the_token_reaches_neither_a_command_line_nor_the_log(run, monkeypatch, capsys, caplog):
    seen, opened = {}, threading.Event()

    def open_browser(address):
        page = Path(urlparse(address).path)
        seen.update(address=address, text=page.read_text(), mode=stat.S_IMODE(page.parent.stat().st_mode), page=page)
        opened.set()

    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setattr(server.webbrowser, "open", open_browser)
    serve = server.Server.run
    monkeypatch.setattr(server.Server, "run", lambda self: (opened.wait(60), self.stop(), serve(self)))
    review(run, port=0)
    address = capsys.readouterr().out.split()[-1]
    assert address in seen["text"]
    assert address.split("/")[-2] not in seen["address"] + caplog.text
    assert (seen["mode"], seen["page"].exists()) == (0o700, False)
