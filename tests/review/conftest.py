import shutil
import threading
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import sync_playwright
from support.browser import QUIET, chromium
from support.fitting import COLOURS, WRONG, save, save_backbone
from support.review_page import seen
from support.reviewing import Tab
from werkzeug.test import Client

from ssl_toolbox import fit
from ssl_toolbox.review.guard import Guard
from ssl_toolbox.review.routes import application
from ssl_toolbox.review.server import Server, listening
from ssl_toolbox.review.session import open_session


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Photos with two wrong labels and a copy, fitted into "run"; and unsorted ones, into "first"."""
    base = tmp_path_factory.mktemp("review")
    save_backbone(base / "net")
    home, seeds = base / "project", iter(range(1000))
    for number, name in enumerate(COLOURS):
        for count, folder, mark in ((20, f"photos/{name}", "g"), (20, "photos/unlabeled", "u"), (30, "unsorted", "u")):
            for n in range(count):
                save(home / folder / f"{mark}{number}-{n:02}.png", name, next(seeds))
    for path, name in WRONG.items():
        save(home / "photos" / path, name, next(seeds))
    shutil.copy(home / "photos/NA/g2-00.png", home / "photos/NA/twin.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_TOOLBOX_CACHE", str(base / "features"))
        for photos, out in (("photos", "run"), ("unsorted", "first")):
            fit(home / photos, home / out, backbone=str(base / "net"), image_size=16)
    return home


@pytest.fixture
def run(project, tmp_path, monkeypatch):
    """A copy of the project, which is also how it comes to have moved."""
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(project.parent / "features"))
    return shutil.copytree(project, tmp_path / "project") / "run"


@pytest.fixture
def served():
    @contextmanager
    def serve(run):
        with open_session(run) as session:
            guard = Guard(application(session))
            yield session, *(Tab(Client(guard), guard.token, name) for name in ("one", "other"))

    return serve


@pytest.fixture(scope="module")
def browser():
    path = chromium()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a tab, in which no script may fail, break the policy, or ask another server for anything."""
    context, complaints = browser.new_context(viewport={"width": 1280, "height": 1000}, reduced_motion="reduce"), []

    def open_tab(address):
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
        page.on("request", lambda request: request.url.startswith(address) or complaints.append(request.url))
        page.goto(address)
        seen(page)
        return page

    yield open_tab
    context.close()
    assert complaints == []


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(run, port=0):
            server = Server(stack.enter_context(open_session(run)), listening(port))
            threading.Thread(target=server.run, daemon=True).start()
            stack.callback(server.stop)
            return server.address

        yield start


@pytest.fixture
def fitted(project, run, tmp_path):
    """Fits other data with the same backbone, and gives the folder."""

    def fit_to(data, **options):
        return fit(data, tmp_path / "other", backbone=str(project.parent / "net"), image_size=16, **options).out

    return fit_to
