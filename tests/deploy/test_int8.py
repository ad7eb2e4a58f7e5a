import json
import logging
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support.fitting import COLOURS, save
from support.harness import tiny

from ssl_toolbox import CheckpointError, ConfigError, DataError, export, load, train
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint, write_checkpoint
from ssl_toolbox.deploy import export as exporting
from ssl_toolbox.deploy.calibrating import calibrate
from ssl_toolbox.deploy.example_inputs import example_batches

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

VIT = dict(img_size=24, patch_size=8, embed_dim=16, depth=1, num_heads=2)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("int8") / "photos"
    for number in range(36):
        name = list(COLOURS)[number % 3]
        save(root / name / f"{number}.png", name, number)
    return root


def trained(photos, out, model):
    pipeline = [dict(type="Normalize", mean=[0.5] * 3, std=[0.25] * 3)]
    data = dict(type="ImageFolder", root=str(photos), batch_size=12, labeled_pipelines=[pipeline])
    cfg = tiny(train=dict(total_steps=20, eval_step=20, trainer=dict(type="Classifier")))
    cfg |= dict(model=model, data=data | dict(eval_pipeline=pipeline), ema=dict(use=False))
    checkpoint = train(cfg | dict(optimizer=dict(type="AdamW", lr=0.02)), out).checkpoint
    predictor = load(checkpoint)
    calibration = calibrate(predictor.network, predictor.batches(sorted(photos.glob("*/*.png"))))
    write_checkpoint(checkpoint, read_checkpoint(checkpoint) | calibration)
    return out


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        (dict(type="small_cnn", widths=[8]), {"Conv"}),
        (dict(type="timm", name="vit_tiny_patch16_224", options=VIT), {"Conv", "MatMul"}),
    ],
)
def test_the_trunk_is_in_int8_and_the_answers_stay(model, layers, photos, tmp_path):
    run, handlers = trained(photos, tmp_path / "run", model), list(logging.getLogger().handlers)
    assert main(["export", str(run), "--int8", "--max-changed", "20"]) == 0
    assert logging.getLogger().handlers == handlers
    assert not (run / "model.onnx").exists()
    graph = onnx.load(file := run / "model.int8.onnx").graph
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    in_int8 = {
        node.output[0]
        for node in graph.node
        if node.op_type == "DequantizeLinear" and node.input[0] in stored and stored[node.input[0]].dtype == np.int8
    }
    assert layers <= {node.op_type for node in graph.node if in_int8.intersection(node.input)}
    predictor, paths = load(run), sorted(photos.glob("*/*.png"))
    head, references = predictor.network.find_head().weight, predictor.calibration.ood_detector.references
    for exact in (head.numpy(), references.numpy()):
        assert any(np.array_equal(each, exact) or np.array_equal(each.T, exact) for each in stored.values())

    session = onnxruntime.InferenceSession(file)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(COLOURS)
    given = {"input": np.stack([Image.open(path) for path in paths])}
    probabilities, scores = session.run(["probabilities", "unknown_score"], given)
    np.testing.assert_allclose(probabilities, predictor.probabilities(paths), atol=0.05)
    assert [predictor.classes[row.argmax()] for row in probabilities] == [path.parent.name for path in paths]
    assert scores.shape == (36,)


def test_changed_answers_and_lost_images_are_refused(photos, tmp_path, monkeypatch):
    moved = shutil.copytree(photos, tmp_path / "photos")
    run = trained(moved, tmp_path / "run", dict(type="small_cnn", widths=[8]))
    shutil.rmtree(moved)
    with pytest.raises(DataError, match=r"cannot be read.*--images"):
        export(run, int8=True)
    with pytest.raises(DataError, match="there are 6 and 6"):
        export(run, int8=True, images=photos / "NA")
    with pytest.raises(ConfigError, match="--images: is for --int8"):
        export(run, images=photos)

    def with_classes_shifted(model, calibration):
        broken = onnx.load_from_string(model)
        for each in broken.graph.initializer:
            if "head" in each.name:
                each.CopyFrom(onnx.numpy_helper.from_array(np.roll(onnx.numpy_helper.to_array(each), 1, 0), each.name))
        return broken

    monkeypatch.setattr(exporting, "quantized", with_classes_shifted)
    with pytest.raises(CheckpointError, match=r"label of 18 of 18 samples \(100.0%; 82.4% to 100.0%\).*limit is 3%"):
        export(run, int8=True, images=photos)
    assert not list(run.glob("*onnx*"))


def test_no_sample_both_calibrates_and_checks(photos):
    def fingerprints(images):
        return torch.tensor([[hash(image.tobytes()) for image in images]])

    config = dict(seed=0, data=dict(type="ImageFolder", root=str(photos), val_size=6))
    calibration, check = (
        torch.cat(part).flatten().tolist() for part in example_batches(config, None, fingerprints, True)
    )
    assert (len(calibration), len(check), len({*calibration, *check})) == (18, 18, 36)
