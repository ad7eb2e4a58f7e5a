"""Deep and wide images get one treatment, from the cached features to the exported file."""

import base64
import io
import itertools
import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from support.paths import ROOT

from ssl_toolbox import ConfigError, DataError, build_dataset, distill, evaluate, fit, load_config, predict
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.deploy.graph_inputs import ImageInputs
from ssl_toolbox.models.encoders.loading import load_encoder
from ssl_toolbox.project.recipe import training_pipelines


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

    fit(out=tmp_path, finetune=1, overrides="train total_steps 1|amp use False")
    tuning = load_config(tmp_path / "tuned_backbone/recipe.py")
    assert build_dataset(tuning["data"]).preprocessing == described == read_checkpoint(tmp_path)["preprocessing"]
    assert tuning["data"]["labeled_pipelines"][0][0] == described["pipeline"][0]


def test_the_range_stays_from_round_to_round_and_images_beyond_it_are_refused(options, tmp_path):
    images, labels = [panorama(seed) for seed in range(8)], list("ab") * 4
    fit((images, labels), tmp_path, **options)
    fit(out=tmp_path, add=([panorama(8) // 4], ["a"]))
    assert read_checkpoint(tmp_path)["preprocessing"]["pixel_range"] == [0, 255]
    with pytest.raises(DataError, match=r"the new images have values from \d+ to 4000") as refusal:
        fit(out=tmp_path, add=(deeper := ([panorama(9) * 16], ["b"])))
    fit(out=tmp_path, add=deeper, overrides=str(refusal.value).split("'")[1])
    assert read_checkpoint(tmp_path)["preprocessing"]["pixel_range"] == [0, 4000]


@pytest.mark.parametrize("sides", [(30, 20), (20, 21), (20, 20), (20, 90)])
def test_every_view_holds_all_four_corners(options, sides):
    image = Image.new("RGB", sides, "green")
    for corner in itertools.product(*((0, side - side // 8) for side in sides)):
        image.paste("red", (*corner, corner[0] + sides[0] // 8, corner[1] + sides[1] // 8))
    pipelines = training_pipelines(load_encoder(options["backbone"], 64), flip=True)
    for specs in (*pipelines["labeled_pipelines"], *pipelines["unlabeled_pipelines"], pipelines["eval_pipeline"]):
        views = Preprocessing(specs[:-1], "RGB", None)([image] * 20, torch.device("cpu"))
        assert {ndimage.label(view[0] > 0.8)[1] for view in views} == {4}


@pytest.mark.parametrize(("sides", "size"), [((16, 16), 112), ((24, 16), 144)])
def test_oblong_images_never_get_the_smallest_size(options, tmp_path, monkeypatch, sides, size):
    monkeypatch.setattr("ssl_toolbox.project.recipe.PIXELS_PER_CORE", 0)
    fit(([Image.new("L", sides, 30 * n) for n in range(4)], list("aabb")), tmp_path, backbone=options["backbone"])
    assert read_checkpoint(tmp_path)["config"]["model"]["image_size"] == size


def halves(root, seeds, of_class):
    """Noisy pictures, in which `of_class` lights a part."""
    for seed in seeds:
        values = np.random.default_rng(seed).integers(0, 80, (16, 16, 3), np.uint8)
        values[of_class[seed % len(of_class)]] += 170
        (folder := root / str(seed % len(of_class))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / f"{seed}.png")
    return root


RED, GREEN, LEFT, RIGHT = np.s_[..., 0], np.s_[..., 1], np.s_[:, :4], np.s_[:, -4:]


@pytest.mark.parametrize(
    ("classes", "overrides", "mirrors"),
    [([RED, GREEN], "", True), ([RED, GREEN], "|data flip False", False), ([RED, GREEN, LEFT, RIGHT], "", False)],
)
def test_training_mirrors_only_where_that_is_harmless_and_allowed(options, tmp_path, classes, overrides, mirrors):
    short, data = "train total_steps 2|amp use False", halves(tmp_path / "data", range(9 * len(classes)), classes)
    fit(data, tmp_path / "frozen", overrides=overrides[1:], **options)
    distill(tmp_path / "frozen", tmp_path / "student", student=options["backbone"], overrides=short)
    fit(data, tmp_path / "tuned", finetune=1, overrides=f"{short}|train eval_step 2{overrides}", **options)
    for run in ("student", "tuned/tuned_backbone"):
        pipelines = load_config(tmp_path / run / "recipe.py")["data"]["labeled_pipelines"]
        assert ("RandomHorizontalFlip" in str(pipelines)) == mirrors
    assert ("RandomRotation" in str(pipelines)) == mirrors


def test_a_class_that_is_one_group_does_not_forbid_mirrors(options, tmp_path):
    files = sorted(halves(tmp_path / "data", range(27), [RED, GREEN, np.s_[..., 2]]).glob("*/*"))
    rows = (f"{file},c{file.parent.name},{'one' if file.parent.name == '2' else file.stem}" for file in files)
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group", *rows]))
    fit(tmp_path / "list.csv", tmp_path / "out", finetune=1, overrides="train total_steps 1|amp use False", **options)
    assert "RandomHorizontalFlip" in (tmp_path / "out/tuned_backbone/recipe.py").read_text()


def test_preload_is_refused_since_it_would_crop(options, tmp_path):
    with pytest.raises(ConfigError, match="central squares"):
        fit(
            halves(tmp_path / "data", range(8), [RED, GREEN]),
            tmp_path / "out",
            finetune=1,
            overrides="data preload True",
            **options,
        )


def test_a_score_states_what_it_lacks_and_a_broken_test_set_is_refused(options, tmp_path):
    data, test = (
        halves(tmp_path / "data", range(60), [RED, GREEN]),
        halves(tmp_path / "test", range(60, 72), [RED, GREEN]),
    )
    (test / "0/60.png").write_bytes((test / "0/60.png").read_bytes()[:200])
    out = tmp_path / "out"
    assert fit(data, out, test=test, **options).metrics["unscored"] == evaluate(out)["unscored"] == 1
    assert "without 1 image that cannot be read" in (out / "report.html").read_text("utf-8")
    student = distill(out, tmp_path / "student", student=options["backbone"], overrides="train total_steps 2")
    assert student.metrics["distillation"]["unscored"] == 1
    (test / "1/61.png").write_bytes(b"")
    for command in (lambda: fit(out=out), lambda: evaluate(out), lambda: predict(out, test)):
        with pytest.raises(DataError, match="2 of 12 images are unreadable"):
            command()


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

    before = features(pixel_range=None)
    assert (features(squash_beyond=1.6, pixel_range="auto") == before).all(1).tolist() == [True, False, False, False]
    assert len(embedded) == 3
    features(squash_beyond=1.6, pixel_range=[0, 1023])
    assert len(embedded) == 1
    assert (features(squash_beyond=1, pixel_range=None) == before).all(1).tolist() == [False, False, False, True]
    assert features(pixel_range=None).equal(before)
    assert not embedded
