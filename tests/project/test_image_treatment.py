"""Deep and wide images get one treatment, from the cached features to the exported file."""

import base64
import io
import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from support.paths import ROOT

from ssl_toolbox import build_dataset, evaluate, fit, load_config, predict
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.deploy.graph_inputs import ImageInputs
from ssl_toolbox.models.encoders.loading import load_encoder
from ssl_toolbox.project.recipe import finetuning_recipe


def panorama(seed):
    """3:1, with 8-bit values in 16 bits. Only its left edge tells the class."""
    values = np.random.default_rng(seed).integers(90, 160, (20, 60), np.uint16)
    values[:, :18] = (5, 250)[seed % 2]
    return values


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    root = tmp_path_factory.mktemp("scans")
    for seed in range(28):
        folder = root / ("unlabeled" if seed < 4 else f"{'test' if seed < 10 else 'train'}/{'ab'[seed % 2]}")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(panorama(seed)).save(folder / f"{seed}.png")
    return root


def test_fit_predict_test_and_export_agree(scans, options, tmp_path):
    result = fit(scans, tmp_path, **options)
    described, paths = read_checkpoint(tmp_path)["preprocessing"], sorted(scans.glob("unlabeled/*"))
    assert (described["pixel_range"], result.metrics["top1"], evaluate(tmp_path)["top1"]) == ([0, 255], 100, 100)
    assert [row["label"] for row in predict(tmp_path, paths).rows] == list("abab")
    arrays = [panorama(seed) for seed in range(4)]
    for form in (arrays, map(Image.fromarray, arrays), np.uint8(arrays)):
        assert result.probabilities(form).equal(result.probabilities(paths))

    thumbnail = re.search(r"image/jpeg;base64,([^\"]+)", (tmp_path / "report.html").read_text())[1]
    assert np.max(Image.open(io.BytesIO(base64.b64decode(thumbnail)))) > 128

    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/deploy.md").read_text(), re.DOTALL)
    exec(code, program := {})
    metadata = json.loads(json.dumps(ImageInputs(described, ()).description))
    ours = Preprocessing(**described | {"pipeline": described["pipeline"][:-1]})(paths[:1], torch.device("cpu"))
    assert np.array_equal(program["prepare"](paths[0], metadata), (ours[0] * 255).round().permute(1, 2, 0))

    tuning = finetuning_recipe(load_config(tmp_path / "recipe.py"), load_encoder(options["backbone"], 16), 1, 20, "")
    assert build_dataset(tuning["data"]).preprocessing == described
    assert tuning["data"]["labeled_pipelines"][0][0] == described["pipeline"][0]


def test_the_range_stays_from_round_to_round(options, tmp_path, caplog):
    images, labels = [panorama(seed) for seed in range(8)], list("ab") * 4
    fit((images, labels), tmp_path, **options)
    fit(([each * 16 for each in images], labels), tmp_path, **options)
    assert read_checkpoint(tmp_path)["preprocessing"]["pixel_range"] == [0, 255]
    assert "these images would take 0 to 4095" in caplog.text


def test_only_images_that_are_read_differently_lose_their_cached_features(options, tmp_path):
    (tmp_path / "a").mkdir()
    values = panorama(100)
    for n, each in enumerate([np.uint8(values[:, :32]), np.uint8(values[:, :33]), np.uint8(values.T), values[:, :20]]):
        Image.fromarray(each).save(tmp_path / f"a/{n}.png")
    encoder, embedded = load_encoder(options["backbone"], 16), []
    crop, encoder.crop = encoder.crop, lambda image: embedded.append(image) or crop(image)

    def features(**keys):
        embedded.clear()
        section = {"type": "ImageFolder", "root": tmp_path, "cache_features": True, **keys}
        return build_dataset(section, encoder=lambda: encoder).splits["labeled"].items

    before = features()
    assert (features(squash_beyond=1.6, pixel_range="auto") == before).all(1).tolist() == [True, False, False, False]
    assert len(embedded) == 3
    features(squash_beyond=1.6, pixel_range=[0, 1023])
    assert len(embedded) == 1
    assert features().equal(before)
    assert not embedded
