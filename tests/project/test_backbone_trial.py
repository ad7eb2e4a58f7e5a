import shutil

import pytest
import safetensors.torch
import torch
from support.fitting import COLOURS, save, table

from ssl_toolbox import ConfigError, DataError, try_backbones
from ssl_toolbox.cli import main
from ssl_toolbox.models.encoders.interface import Encoder


@pytest.fixture(scope="module")
def colour_blind(home, tmp_path_factory):
    """The classes differ in hue alone, and this backbone weighs the three channels alike."""
    folder = shutil.copytree(home / "net", tmp_path_factory.mktemp("blind") / "net")
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    (patches,) = (values for values in weights.values() if values.ndim == 4)
    patches.copy_(patches[:, :1].clone().expand_as(patches))
    (folder / "preprocessor_config.json").write_text('{"size": 16, "do_normalize": false}')
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def test_only_labelled_images_are_embedded_and_the_better_backbone_is_named(
    home, colour_blind, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path / "cache"))
    for number in range(150):
        name = list(COLOURS)[number % 3]
        save(tmp_path / "photos" / (name if number < 120 else "unlabeled") / f"{number}.png", name, number)
    (tmp_path / "photos/NA/broken.png").touch()
    seen, embed = set(), Encoder.embed_crops
    monkeypatch.setattr(
        Encoder,
        "embed_crops",
        lambda self, crops: (seen.update(crop.numpy().tobytes() for crop in crops if crop.any()), embed(self, crops))[
            1
        ],
    )
    flags = [
        "--out",
        tmp_path / "out",
        "--backbone",
        colour_blind,
        "--image-size",
        16,
        "--try-backbones",
        home / "net",
        f"{colour_blind}:16",
    ]
    assert main(["fit", *map(str, [tmp_path / "photos", *flags])]) == 0
    assert len(seen) == 120
    first, better, same = table(tmp_path / "out/backbones.csv")
    assert (first["gain"], better["image_size"], float(same["gain"])) == ("", "16", 0)
    assert float(first["accuracy"]) < 60 < 90 < float(better["accuracy"])
    assert float(better["gain_low"]) > 20
    assert float(better["seconds"]) >= 0
    assert f"--backbone {home / 'net'} --image-size 16" in capsys.readouterr().err
    assert not (tmp_path / "out/checkpoint.pth.tar").exists()


def test_mistakes_show_before_any_image_is_embedded(home, options, tmp_path, monkeypatch):
    monkeypatch.setattr(Encoder, "embed_crops", None)
    with pytest.raises(ConfigError, match=r"--try-backbones.*net:15.*patches of 8"):
        try_backbones(home / "photos", tmp_path, [f"{home / 'net'}:15"], **options)
    with pytest.raises(DataError, match="labels in two classes"):
        try_backbones(home / "photos/unlabeled", tmp_path, [str(home / "net")], **options)
    with pytest.raises(DataError, match="feature vectors"):
        try_backbones((torch.eye(4), [0, 1, 0, 1]), tmp_path, [str(home / "net")])
