import json
import re
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support.harness import tiny
from support.paths import CLOUDS_CONFIG, DOCS

from ssl_toolbox import CheckpointError, ConfigError, load, train
from ssl_toolbox.core.checkpoint import read_checkpoint, write_checkpoint
from ssl_toolbox.core.versions import is_exporting
from ssl_toolbox.deploy.export import export

onnxruntime = pytest.importorskip("onnxruntime")

NORMALIZE = dict(type="Normalize", mean=[0.5, 0.4, 0.3], std=[0.2, 0.25, 0.3])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for number in range(8):
        path = root / ("猫", "007")[number % 2] / f"{number}.png"
        path.parent.mkdir(exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(4, 4, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((23 + 3 * number, 41 - 2 * number)).save(path)
    return root


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    cfg = tiny(train=dict(total_steps=4, trainer=dict(type="Classifier")), model=dict(widths=[4]))
    pipeline = [dict(type="Resize", size=14, interpolation="bicubic"), dict(type="CenterCrop", size=12), NORMALIZE]
    cfg["data"] = dict(type="ImageFolder", root=str(photos), batch_size=4, num_workers=0)
    cfg["data"] |= dict(labeled_pipelines=[pipeline], eval_pipeline=pipeline)
    return train(cfg, tmp_path_factory.mktemp("export") / "run").out


def with_pipeline(run, path, pipeline):
    stored = read_checkpoint(run)
    stored["preprocessing"]["pipeline"] = pipeline
    write_checkpoint(path, stored)
    return path


def opened(file):
    session = onnxruntime.InferenceSession(file)
    return session, json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])


def assert_the_manual_program_agrees(file, checkpoint, photos):
    program, paths = {}, sorted(photos.glob("*/*.png"))
    exec(re.search(r"```python\n(.*?)```", (DOCS / "guides/deploy.md").read_text(), re.DOTALL)[1], program)
    predictor, (session, preprocessing) = load(checkpoint), opened(file)
    labels, confidences = zip(*program["classify"](file, paths), strict=True)
    assert list(labels) == predictor.predict(paths)
    np.testing.assert_allclose(confidences, predictor.probabilities(paths).amax(1), atol=1e-5)
    batch = np.stack([program["prepare"](path, preprocessing) for path in paths])
    features = session.run(["features"], {"input": batch})[0]
    np.testing.assert_allclose(features, predictor.outputs(paths).features, atol=1e-5)


def test_a_program_without_the_package_gets_the_same_answers(run, photos):
    before = set(run.iterdir())
    file = export(run)
    assert set(run.iterdir()) - before == {file} == {run / "model.onnx"}
    assert_the_manual_program_agrees(file, run, photos)
    assert opened(file)[1] == {
        "dtype": "uint8",
        "shape": [None, 12, 12, 3],
        "layout": "NHWC",
        "color": "RGB",
        "steps": [
            {"op": "resize_shorter_side", "size": 14, "interpolation": "bicubic"},
            {"op": "center_crop", "height": 12, "width": 12},
        ],
        "in_graph": {"divide_by": 255, "mean": NORMALIZE["mean"], "std": NORMALIZE["std"]},
    }
    assert b"network.py" not in file.read_bytes()


def test_a_grey_ensemble_with_margin_heads(photos, tmp_path):
    trainer, head = dict(type="CoTeaching", noise_rate=0.2), dict(type="ArcFace", s=8, m=0.3)
    cfg = tiny(train=dict(trainer=trainer), model=dict(widths=[4], head=head), evaluation=dict(network="ensemble"))
    checkpoint = train(cfg, tmp_path / "run").checkpoint
    assert len(load(checkpoint).network.members) == 2
    assert_the_manual_program_agrees(export(checkpoint, tmp_path / "two.onnx"), checkpoint, photos)


def test_the_input_shape_comes_from_the_pipeline_and_bgr_stays_inside(run, photos, tmp_path):
    bgr = dict(type="mmcv.Normalize", mean=[120, 100, 80], std=[50, 60, 70], to_rgb=False)
    pipeline = [dict(type="Compose", transforms=[dict(type="Resize", size=[10, 16]), bgr])]
    stored = read_checkpoint(with_pipeline(run, checkpoint := tmp_path / "v1.2.pth.tar", pipeline))
    stored["model_context"]["input_shape"] = (768,)  # as after training on cached features
    write_checkpoint(checkpoint, stored)
    assert export(checkpoint) == tmp_path / "v1.2.onnx"
    assert_the_manual_program_agrees(tmp_path / "v1.2.onnx", checkpoint, photos)


def test_a_pipeline_that_goes_on_in_floats_stays_outside(run, photos, tmp_path, warnings_logged):
    checkpoint = with_pipeline(run, tmp_path / "floats.pth", [NORMALIZE, dict(type="CenterCrop", size=12)])
    session, preprocessing = opened(export(checkpoint))
    assert (preprocessing["dtype"], preprocessing["layout"]) == ("float32", "NCHW")
    assert "in_graph" not in preprocessing
    assert preprocessing["steps"][0] == {"op": "transform", "config": NORMALIZE}
    assert "must reproduce these transforms: Normalize" in warnings_logged()
    pixels = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    given = ((pixels / 255 - NORMALIZE["mean"]) / NORMALIZE["std"]).transpose(2, 0, 1)[None].astype(np.float32)
    logits = session.run(["logits"], {"input": given})[0]
    np.testing.assert_allclose(logits, load(checkpoint).outputs([pixels]).logits, atol=1e-5)


def test_a_plugin_model_of_other_data(tmp_path):
    run = train(CLOUDS_CONFIG, tmp_path / "run", overrides="train total_steps 4").out
    session, preprocessing = opened(export(run, cfg=CLOUDS_CONFIG))
    assert preprocessing == {"dtype": "float32", "shape": [None, 16, 3], "steps": []}
    clouds = torch.randn(5, 16, 3, generator=torch.Generator().manual_seed(0))
    probabilities = session.run(["probabilities"], {"input": clouds.numpy()})[0]
    np.testing.assert_allclose(probabilities, load(run, CLOUDS_CONFIG).probabilities(clouds), atol=1e-5)


def test_a_file_that_disagrees_replaces_nothing(run, tmp_path, monkeypatch):
    from ssl_toolbox.models.heads.basic import Linear

    forward = Linear.forward
    monkeypatch.setattr(Linear, "forward", lambda *given: forward(*given) + float(is_exporting()))
    (out := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(CheckpointError, match="logits differ"):
        export(run, out)
    assert out.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [out]


def test_mistakes_name_their_remedy(run, monkeypatch):
    with pytest.raises(ConfigError, match=r"ends in \.onnx"):
        export(run, run / "checkpoint.pth.tar")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ConfigError, match=r"needs onnxscript\. Run: pip install 'ssl_toolbox\[onnx\]'"):
        export(run)
