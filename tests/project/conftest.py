import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.fitting import COLOURS, WRONG, save

from ssl_toolbox.cli import main


def redraw(file):
    """A seeded model's weights vary with the libraries' versions, and with them which photos count as near copies."""
    rng, weights = np.random.default_rng(4), dict(sorted(load_file(file).items()))
    drawn = {name: rng.normal(0, 0.1, each.shape).astype(each.dtype) for name, each in weights.items() if each.ndim > 1}
    save_file(weights | drawn, file, {"format": "pt"})


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    import transformers

    home = tmp_path_factory.mktemp("fit")
    config = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=16, patch_size=8)
    transformers.Dinov2Model(transformers.Dinov2Config(**config)).save_pretrained(home / "net")
    redraw(home / "net/model.safetensors")
    (home / "net/preprocessor_config.json").write_text(json.dumps(dict(size=16, image_mean=[0.5] * 3)))
    seeds = iter(range(1000))
    for number, name in enumerate(COLOURS):
        for count, folder in ((20, f"photos/{name}"), (10, "photos/unlabeled"), (5, f"test/{name}")):
            for n in range(count):
                save(home / folder / f"{number}-{n}.png", name, next(seeds))
    for path, name in WRONG.items():
        save(home / "photos" / path, name, next(seeds))
    (home / "photos/NA/broken.jpg").write_bytes(b"not an image")
    shutil.copy(home / "photos/NA/2-0.png", home / "photos/NA/copy.png")
    shutil.copy(home / "photos/NA/2-1.png", home / "test/NA/leak.png")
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
