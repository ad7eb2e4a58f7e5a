import numpy as np
import pytest
from PIL import Image
from support.fitting import COLOURS, photo, table
from support.harness import tiny

from ssl_toolbox import CheckpointError, ConfigError, export, fit, load, predict, train
from ssl_toolbox.cli import main


@pytest.fixture(scope="module")
def new_images(tmp_path_factory):
    """120 like the classes, and then 10 of black and white stripes."""
    folder = tmp_path_factory.mktemp("new")
    for number in range(120):
        photo(list(COLOURS)[number % 3], 5000 + number).save(folder / f"{number:03}.png")
    for number in range(120, 130):
        stripes = (np.arange(24) + number) // (2 + number % 3) % 2 * 255
        Image.fromarray(np.tile(stripes.astype(np.uint8), (24, 1))).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


def test_unknown_images_get_no_label_and_the_columns_change_only_on_request(fitted, new_images, tmp_path):
    assert main(["predict", str(fitted), str(new_images[0].parent), "--abstain", "--out", str(tmp_path / "a.csv")]) == 0
    rows, plain = table(tmp_path / "a.csv"), predict(fitted, new_images).rows
    assert (list(rows[0]), list(plain[0])) == (["path", "label", "confidence", "unknown_score"], list(rows[0])[:3])
    assert all(row["label"] for row in plain)
    assert [row["label"] for row in rows[120:]] == [""] * 10
    assert sum(row["label"].lstrip("'") == name for row, name in zip(rows, [*COLOURS] * 40, strict=False)) >= 108
    assert all((float(row["unknown_score"]) > 0.5) == (not row["label"]) for row in rows)


def test_doubtful_images_get_no_label_from_any_model(new_images, tmp_path):
    run = train(tiny(train=dict(total_steps=1)), tmp_path).out
    bar = float(np.median([row["confidence"] for row in predict(run, new_images).rows]))
    rows = predict(run, new_images, min_confidence=bar, top=2).rows
    assert {(row["confidence"] >= bar, bool(row["label"]), bool(row["label_2"])) for row in rows} == {
        (1, 1, 1),
        (0, 0, 0),
    }
    with pytest.raises(CheckpointError, match="no unknown score"):
        predict(run, new_images, abstain=True)
    with pytest.raises(ConfigError, match="from 0 to 1"):
        predict(run, new_images, min_confidence=90)


def test_the_onnx_file_gives_the_same_scores(fitted, new_images, tmp_path):
    session = pytest.importorskip("onnxruntime").InferenceSession(export(fitted, tmp_path / "model.onnx"))
    pixels = np.stack(
        [Image.open(path).convert("RGB").resize((16, 16), Image.Resampling.BICUBIC) for path in new_images]
    )
    probabilities, scores = session.run(["probabilities", "unknown_score"], {"input": pixels})
    rows = predict(fitted, new_images, abstain=True).rows
    np.testing.assert_allclose(scores, [row["unknown_score"] for row in rows], atol=0.02)
    np.testing.assert_allclose(probabilities.max(1), [row["confidence"] for row in rows], atol=0.01)
    np.testing.assert_allclose(scores, load(fitted).unknown_scores(new_images), atol=0.02)


def test_the_report_tells_what_a_least_confidence_will_give(tmp_path):
    rng, classes = np.random.default_rng(0), np.arange(4600) % 2
    features = rng.normal(size=(4600, 8)) + np.eye(8)[0] * 2 * classes[:, None]  # at best 84% right
    result = fit((features[:600], classes[:600]), tmp_path, overrides="train trainer clean False")
    confidence, guesses = result.probabilities(features[600:]).max(1)
    everything, *others = result.metrics["coverage"]
    assert (everything["min_confidence"], everything["answered"], len(others) > 2) == (0, 100, True)
    for row in others:
        answered = (confidence >= row["min_confidence"]).numpy()
        assert row["answered"] == pytest.approx(100 * answered.mean(), abs=6)
        accuracy = 100 * (guesses.numpy() == classes[600:])[answered].mean()
        assert row["accuracy"]["low"] <= accuracy <= row["accuracy"]["high"]
        assert f"answers {row['answered']:.0f}%" in (tmp_path / "report.html").read_text("utf-8")


def test_the_rounds_own_table_has_the_score_that_predict_gives(fitted):
    rows = table(fitted / "predictions.csv")
    scores = load(fitted).unknown_scores([fitted / row["path"] for row in rows])
    np.testing.assert_allclose(scores, [float(row["unknown_score"]) for row in rows], atol=0.02)


def test_a_rare_class_is_chosen_at_its_true_probability_by_every_form_of_the_model(tmp_path):
    rng, classes = np.random.default_rng(0), (np.arange(23000) % 25 == 0).astype(int)
    features = (rng.normal(size=(23000, 8)) + np.eye(8)[0] * 2.5 * classes[:, None] + 3).astype(np.float32)
    run, new = fit((features[:3000], classes[:3000]), tmp_path).out, features[3000:]
    rare, probabilities = np.array(load(run).predict(new)) == "1", load(run).probabilities(new).numpy()
    assert rare[classes[3000:] == 1].mean() > 0.75
    assert probabilities[rare, 1].mean() == pytest.approx(classes[3000:][rare].mean(), abs=0.07)
    session = pytest.importorskip("onnxruntime").InferenceSession(export(run))
    logits, exported = session.run(["logits", "probabilities"], {"input": new})
    assert (logits.argmax(1) == rare).mean() > 0.999
    np.testing.assert_allclose(exported, probabilities, atol=1e-3)
