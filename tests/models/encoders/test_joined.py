"""Several backbones as one: each gets the pixels that it takes, and keeps its own cached features."""

import json
import shutil

import pytest
import torch
from support.fitting import COLOURS, photo, save, save_backbone

import ssl_toolbox
from ssl_toolbox import ConfigError, build_model
from ssl_toolbox.cli import main
from ssl_toolbox.models.encoders.joined import JoinedEncoder, load_backbones, rebuild_backbones


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """The same weights under two normalisations."""
    home = tmp_path_factory.mktemp("joined")
    save_backbone(home / "one")
    settings = dict(size=16, image_mean=[0.1, 0.2, 0.3], image_std=[0.3, 0.2, 0.4])
    (shutil.copytree(home / "one", home / "other") / "preprocessor_config.json").write_text(json.dumps(settings))
    return [str(home / "one"), str(home / "other")]


@torch.no_grad()
def test_layers_alternate_and_end_in_the_first_backbones_output(names):
    joined = load_backbones(names)
    crops = torch.stack([joined.crop(photo("NA", seed)) for seed in range(3)])
    first, second = (load_backbones(name).embed_crops(crops).chunk(2, 1) for name in names)
    assert not torch.allclose(first[1], second[1], atol=0.01)
    assert torch.allclose(
        joined.embed_crops(crops), torch.cat([second[0], first[0], second[1], first[1]], 1), atol=1e-4
    )


def test_fit_takes_several_and_computes_only_the_new_ones_features(names, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path / "cache"))
    caplog.set_level("INFO", "ssl_toolbox")
    for number, name in enumerate(COLOURS):
        for n in range(5):
            save(tmp_path / f"photos/class{number}/{n}.png", name, 5 * number + n)
    flags = ["--out", str(tmp_path / "out"), "--image-size", "16"]
    assert main(["fit", "--backbone", names[0], str(tmp_path / "photos"), *flags]) == 0
    assert main(["fit", "--backbone", *names, *flags]) == 0
    assert caplog.text.count("Computing features of 15") == 2
    model = ssl_toolbox.load(tmp_path / "out")
    assert len(model.network.widths) == 4
    assert model.predict([photo(name, 99) for name in COLOURS]) == ["class0", "class1", "class2"]


def test_several_cannot_be_fine_tuned_in_a_config(names):
    with pytest.raises(ConfigError, match="no finetune"):
        build_model(dict(type="pretrained", backbone=names, finetune="all"), num_classes=2)


@torch.no_grad()
def test_a_member_averaged_over_all_turns_cannot_tell_them_apart(names):
    first, other = map(load_backbones, names)
    other.views = [0, 1, 2, 3]
    images, joined = torch.randn(2, 3, 16, 16), JoinedEncoder([first, other])
    rebuilt = rebuild_backbones(joined.architecture)
    rebuilt.load_state_dict(joined.state_dict())
    averaged, plain = (joined(images) - rebuilt(images.rot90(1, (2, 3)))).chunk(4, 1)[2:]
    assert averaged.abs().max() < 1e-4 < plain.abs().max()
    assert torch.allclose(joined.join([part(images) for part in joined.parts()]), joined(images), atol=1e-5)
