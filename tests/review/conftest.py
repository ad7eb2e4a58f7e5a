import shutil
from contextlib import contextmanager

import pytest
from support.fitting import COLOURS, WRONG, save, save_backbone
from support.reviewing import Tab
from werkzeug.test import Client

from ssl_toolbox import fit
from ssl_toolbox.review.guard import Guard
from ssl_toolbox.review.routes import application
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
