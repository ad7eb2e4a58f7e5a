"""`test`, an operating point and a new batch, on synthetic photos and a tiny backbone with random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.fitting import COLOURS, photo, save, table

import ssl_toolbox
from ssl_toolbox import ConfigError, DataError, RunFolderError, evaluate, fit, predict
from ssl_toolbox.cli import main


def test_other_data_may_have_new_classes_other_spellings_and_training_images(fitted, home, tmp_path):
    for n in range(6):
        save(tmp_path / f"data/007/{n}.png", "NA" if n == 0 else "007", 2000 + n)
        save(tmp_path / f"data/=BLÉ/{n}.png", "=blé", 2100 + n)
    Image.new("RGB", (24, 24), "white").save(_made(tmp_path / "data/<b>snow") / "0.png")
    shutil.copy(home / "photos/007/0-3.png", tmp_path / "data/007/seen.png")
    assert (
        main(["test", "--checkpoint", str(fitted), "--data", str(tmp_path / "data"), "--out", str(tmp_path / "o")]) == 0
    )
    metrics = json.loads((tmp_path / "o/metrics.json").read_text())
    card, page = metrics["scorecard"], (tmp_path / "o/test_report.html").read_text("utf-8")
    assert metrics["top1"] == pytest.approx(100 * 11 / 13)
    assert (card["confusion"]["007"], card["confusion"]["=blé"]) == ({"007": 5, "NA": 1}, {"=blé": 6})
    assert (card["classes"]["<b>snow"]["recall"]["value"], card["left_out"]) == (0, {"the model has learnt from": 1})
    assert (page.count('alt="Its heat map"'), "<b>snow" in page) == (2, False)


def _made(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def test_the_training_folder_is_refused_and_a_new_class_alone_is_scored(fitted, home, tmp_path):
    shutil.copytree(home / "photos/007", tmp_path / "seen/007")
    shutil.copytree(home / "test/007", tmp_path / "strange/7-Jan")
    with pytest.raises(DataError, match="every image is one that the model has learnt from"):
        evaluate(fitted, data=tmp_path / "seen")
    assert evaluate(fitted, data=tmp_path / "strange")["scorecard"]["confusion"] == {"7-Jan": {"007": 5}}


def test_renaming_a_class_is_no_gain(home, options, tmp_path):
    data, test = (shutil.copytree(home / name, tmp_path / name) for name in ("photos", "test"))
    fit(data, tmp_path / "out", test=test, **options)
    for folder in (data, test):
        (folder / "007").rename(folder / "red")
    assert fit(None, tmp_path / "out").findings.rounds[-1].lead.value == 0
    assert evaluate(tmp_path / "out", against=tmp_path / "out/earlier-1")["against"]["gain"]["value"] == 0
    backwards = evaluate(tmp_path / "out/earlier-1", data=home / "test", against=tmp_path / "out")
    assert backwards["against"]["gain"]["value"] == 0


def test_a_round_that_adds_a_class_gains_on_the_test_set(home, options, tmp_path):
    for name in ("007", "NA"):
        shutil.copytree(home / "photos" / name, tmp_path / "first" / name)
    shutil.copytree(home / "photos/=blé", tmp_path / "second/=blé")
    fit(tmp_path / "first", tmp_path / "out", **options)
    result = fit(None, tmp_path / "out", add=tmp_path / "second", test=home / "test", classes=["=blé"])
    fixed = {Path(each["path"]).parent.name for each in result.metrics["against"]["fixed"]}
    assert (result.findings.rounds[-1].lead.value, fixed) == (pytest.approx(100 / 3), {"=blé"})
    before = (result.out / "metrics.json").read_bytes()
    again = evaluate(result.out, out=result.out, against=result.out / "earlier-1")
    assert again["against"]["gain"] == pytest.approx(result.metrics["against"]["gain"])
    assert (result.out / "metrics.json").read_bytes() == before
    assert fit(None, result.out).metrics == result.metrics


def test_a_test_set_of_other_pictures_is_said_to_disagree(home, options, tmp_path):
    for n in range(20):
        save(tmp_path / f"test/007/{n}.png", "NA", 3000 + n)
    findings = fit(home / "photos", tmp_path / "out", test=tmp_path / "test", **options).findings
    assert any("test set's accuracy of 0.0% disagrees" in each for each in findings.notices)
    findings = fit(None, tmp_path / "out", negative="NA").findings
    assert any("test set's recall of" in each for each in findings.notices)


def test_two_trained_runs_are_compared_on_the_digits(tmp_path):
    runs = [
        ssl_toolbox.train("quickstart", tmp_path / f"{n}", overrides=f"train total_steps {n}", seed=1) for n in (1, 30)
    ]
    metrics = evaluate(runs[1].out, out=tmp_path / "o", against=runs[0].out)
    assert metrics["scorecard"]["accuracy"]["value"] == pytest.approx(runs[1].metrics["top1"])
    assert metrics["against"]["gain"]["value"] == pytest.approx(
        runs[1].metrics["top1"] - runs[0].metrics["top1"], abs=0.3
    )
    assert 'alt="Its heat map"' in (tmp_path / "o/test_report.html").read_text("utf-8")


@pytest.fixture(scope="module")
def line(home, options, tmp_path_factory):
    """Good parts and defects whose colours overlap, and fresh ones of each."""
    root, rng = tmp_path_factory.mktemp("line"), np.random.default_rng(0)
    for folder, name, count in [
        ("data/good", 0, 150),
        ("data/bad", 1, 70),
        ("data/unlabeled", 0, 30),
        ("new/good", 0, 100),
        ("new/bad", 1, 200),
    ]:
        for n in range(count):
            colour = rng.normal((110, 140, 128) if name else (140, 110, 128), 14)
            pixels = np.tile(rng.normal(colour, 40, (8, 8, 3)), (2, 2, 1)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(_made(root / folder) / f"{n}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_TOOLBOX_CACHE", str(root / "cache"))
        return root, fit(root / "data", root / "out", negative="Good", recall=0.95, test=root / "new", **options)


def test_every_way_to_the_model_applies_the_operating_point(line, tmp_path):
    import onnxruntime

    root, result = line
    paths, model = sorted((root / "new").glob("*/*.png")), ssl_toolbox.load(result.out)
    labels = [row["label"] for row in predict(result.out, paths).rows]
    caught = 100 * labels[:200].count("bad") / 200
    assert caught >= result.findings.operating_point.promised >= 95
    assert (model.probabilities(paths[:200])[:, 0] > 0.5).float().mean() < 0.9
    for metrics in (result.metrics, evaluate(result.out)):
        assert metrics["scorecard"]["recall"]["value"] == pytest.approx(caught)
        assert metrics["top1"] == pytest.approx((2 * caught + labels[200:].count("good")) / 3)
    pixels = np.stack([np.array(Image.open(path)) for path in paths])
    session = onnxruntime.InferenceSession(ssl_toolbox.export(result.out, tmp_path / "m.onnx"))
    assert [model.classes[each] for each in session.run(["logits"], {"input": pixels})[0].argmax(1)] == labels
    rows = [row for row in table(result.out / "predictions.csv") if row["label"]]
    assert [row["label"] for row in rows] == model.predict([result.out / row["path"] for row in rows])


def test_an_unknown_image_is_never_good(line):
    model, good = ssl_toolbox.load(line[1].out), line[0] / "new/good"
    assert model.predict(good).count("good") > 30
    model.calibration.ood_detector.remoteness.fill_(2)  # which makes every image unknown
    assert set(model.predict(good)) == {"bad"}


def test_a_student_gets_a_threshold_of_its_own(line, home, tmp_path):
    result = ssl_toolbox.distill(
        line[1].out, tmp_path, student=home / "net", overrides="train total_steps 5|amp use False"
    )
    point, student = result.metrics["distillation"]["operating_point"], ssl_toolbox.load(tmp_path)
    assert (point["positives"], point["labels_needed"]) == (pytest.approx(13, abs=2), 59 - point["positives"])
    assert student.predict(line[0] / "new/bad").count("bad") / 2 >= point["promised"]
    assert student.calibration.threshold == point["threshold"] != line[1].findings.operating_point.threshold


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"negative": "god"}, "no class 'god'"),
        ({"recall": 0.9}, "needs --negative"),
        ({"negative": "NA", "recall": 98}, "between 0 and 1"),
    ],
)
def test_a_wrong_operating_point_is_refused(home, options, tmp_path, given, message):
    with pytest.raises(ConfigError, match=message):
        fit(home / "photos", tmp_path, **given, **options)


def test_a_batch_is_said_to_drift_only_when_it_has(fitted, tmp_path):
    usual = [photo(name, 4000 + 20 * number + n) for number, name in enumerate(COLOURS) for n in range(20)]
    assert predict(fitted, usual).summary.drift == []
    darker = predict(fitted, [each.point(lambda level: level // 2) for each in usual]).summary
    assert "The images are darker than in training." in darker.drift
    assert "'007' from 3" in " ".join(predict(fitted, [photo("007", 5000 + n) for n in range(60)]).summary.drift)


def test_unknown_images_come_in_groups(fitted, tmp_path, monkeypatch):
    monkeypatch.setitem(COLOURS, "yellow", (250, 250, 0))
    monkeypatch.setitem(COLOURS, "purple", (250, 0, 250))
    images = [photo(name, n, 5) for name, count in (("yellow", 15), ("purple", 10)) for n in range(count)]
    summary = predict(fitted, images, report=tmp_path / "batch.html").summary
    assert [sorted(map(int, group)) for group in summary.unknown_groups] == [[*range(15)], [*range(15, 25)]]
    assert summary.drift[0].startswith("100% of the images are unlike any class")
    assert "Group 2: 10 images" in (tmp_path / "batch.html").read_text("utf-8")


def test_both_predict_calls_take_folders_files_and_images(fitted, home, tmp_path):
    inputs, expected = [home / "test/007", home / "test/NA/2-0.png", photo("=blé", 7)], ["007"] * 5 + ["NA", "=blé"]
    frame = predict(fitted, inputs, heat_maps=tmp_path / "maps").to_frame()
    assert frame["label"].tolist() == ssl_toolbox.load(fitted).predict(inputs) == expected
    assert (frame["path"].iloc[-1], len(list((tmp_path / "maps").iterdir()))) == ("6", 7)
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(ConfigError, match="not empty"):
        predict(fitted, inputs, heat_maps=tmp_path / "maps")
    with pytest.raises(RunFolderError, match="not written by this command"):
        predict(fitted, inputs, report=tmp_path / "mine.html")
