import shutil

import pytest
from PIL import Image
from support.fitting import COLOURS, WRONG, save, save_backbone

from ssl_toolbox.cli import main


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("fit")
    save_backbone(home / "net")
    seeds = iter(range(1000))
    for number, name in enumerate(COLOURS):
        for count, folder in ((20, f"photos/{name}"), (10, "photos/unlabeled"), (5, f"test/{name}")):
            for n in range(count):
                save(home / folder / f"{number}-{n}.png", name, next(seeds))
    for path, name in WRONG.items():
        save(home / "photos" / path, name, next(seeds))
    (home / "photos/NA/broken.jpg").write_bytes(b"not an image")
    shutil.copy(home / "photos/NA/2-0.png", home / "photos/NA/copy.png")
    Image.open(home / "photos/NA/2-1.png").point(lambda level: level + 1).save(home / "test/NA/leak.png")
    return home


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path_factory.getbasetemp() / "features"))


@pytest.fixture(scope="session")
def options(home):
    return dict(backbone=str(home / "net"), image_size=16)


@pytest.fixture(scope="session")
def fitted(home, tmp_path_factory):
    before = {path: path.read_bytes() for path in (home / "photos").rglob("*.*")}
    flags = ["--test", home / "test", "--out", home / "out", "--backbone", home / "net", "--image-size", 16]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path_factory.getbasetemp() / "features"))
        assert main(["fit", *map(str, [home / "photos", *flags])]) == 0
    assert {path: path.read_bytes() for path in (home / "photos").rglob("*.*")} == before
    return home / "out"
