"""Rounds of `fit` in one folder: what is estimated is saved, nothing is lost, and the project can move."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from support.fitting import fill, table
from support.paths import FIXTURES

import ssl_toolbox
from ssl_toolbox import CheckpointError, ConfigError, DataError, FeatureClassifier, RunFolderError, fit
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.project import folder
from ssl_toolbox.testing.contract import first_difference


def clusters(count=90, seed=0, apart=5.0):
    truth = np.arange(count) % 3
    return (np.random.default_rng(seed).normal(size=(count, 12)) + apart * np.eye(12)[truth]).astype("f4"), truth


@pytest.fixture
def half_labeled():
    features, truth = clusters()
    return features, np.where(np.arange(90) < 45, truth, -1)


def contents(out):
    files = (path for path in out.rglob("[!.]*") if path.is_file() and ".cache" not in path.parts)
    return {path.relative_to(out): path.read_bytes() for path in files}


def test_the_saved_model_is_the_estimators(half_labeled, tmp_path):
    result, classifier = fit(half_labeled, tmp_path), FeatureClassifier().fit(*half_labeled)
    fresh = clusters(seed=1, apart=2)[0]
    expected = classifier.predict_proba(fresh)
    np.testing.assert_allclose(ssl_toolbox.load(tmp_path).probabilities(torch.from_numpy(fresh)), expected, atol=1e-4)
    np.testing.assert_allclose(result.probabilities(fresh), expected, atol=1e-4)
    assert result.findings.estimate.accuracy == classifier.estimate().accuracy
    assert [int(each.path) for each in result.findings.to_label] == classifier.to_label(100).tolist()


def test_overrides_of_the_classifier_are_in_the_recipe_too(half_labeled, tmp_path):
    overrides = "train trainer clean False|train trainer hops 4|train device cpu|seed 3"
    result = fit(half_labeled, tmp_path / "fit", overrides=overrides)
    expected = FeatureClassifier(clean=False, hops=4, random_state=3).fit(*half_labeled).predict_proba(half_labeled[0])
    np.testing.assert_allclose(result.probabilities(half_labeled[0]), expected, atol=1e-4)
    again = ssl_toolbox.train(result.out / "recipe.py", tmp_path / "again")
    assert first_difference(read_checkpoint(again.out)["networks"], read_checkpoint(result.out)["networks"]) is None
    with pytest.raises(CheckpointError, match="no training to resume"):
        ssl_toolbox.train(result.out / "recipe.py", tmp_path / "resumed", resume=result.checkpoint)


@pytest.mark.parametrize(
    "overrides", ["optimizer lr 0.1", "model head CosFace", "train trainer dict(type=Classifier)", "data num_labeled 6"]
)
def test_an_override_that_the_estimate_would_not_cover_is_refused(half_labeled, tmp_path, overrides):
    with pytest.raises(ConfigError, match=r"would make the saved model differ.*train --cfg .*recipe\.py"):
        fit(half_labeled, tmp_path, overrides=overrides)


def test_a_result_is_brief_shows_its_report_and_takes_a_mapping(half_labeled, tmp_path):
    first = fit(half_labeled, tmp_path)
    assert "3 classes, 45 labels, 0 suspect" in repr(first)
    assert len(repr(first)) < 100 + len(str(tmp_path))
    assert first._repr_html_().startswith('<iframe sandbox srcdoc="&lt;!doctype html&gt;')
    second = first.correct({45: 0, np.int64(46): "new", 0: "drop"})
    assert second.metrics["class_counts"] == {"0": 15, "1": 15, "2": 15, "new": 1}
    assert first.probabilities(half_labeled[0]).shape == (90, 3)
    with pytest.raises(DataError, match="Give a class, or 'drop'"):
        second.correct({3: None})


def test_rounds_are_compared_on_the_same_labels(tmp_path):
    features, truth = clusters(300)
    labels = np.where(np.arange(300) < 12, truth, -1)
    labels[labels == 2] = 1  # so the first model gets a whole class of three wrong
    later = fit((features, labels), tmp_path).correct({row: truth[row] for row in range(60)})
    (earlier,) = later.findings.rounds
    assert (earlier.number, earlier.labels) == (1, 12)
    assert earlier.lead.value == pytest.approx(100 / 3, abs=4)
    assert "Today's lead" in (tmp_path / "report.html").read_text()


def test_an_interrupted_round_leaves_the_last_one_and_can_be_repeated(half_labeled, tmp_path, monkeypatch):
    review = fit(half_labeled, tmp_path).out / "to_label.csv"
    fill(review, {table(review)[0]["path"]: "drop"})
    before = contents(tmp_path)
    del before[Path("answers.jsonl")]
    with monkeypatch.context() as patch:
        patch.setattr("ssl_toolbox.project.project.report_page", lambda *_: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            fit(half_labeled, tmp_path, corrections=review)
    assert contents(tmp_path).items() >= before.items()
    assert fit(half_labeled, tmp_path, corrections=review).metrics["unlabeled"] == 44


@pytest.mark.parametrize("renames", [1, 5, 13, 14, 20])
def test_a_kill_while_the_rounds_change_places_loses_neither(half_labeled, tmp_path, monkeypatch, renames):
    class Killed(BaseException):
        pass

    def rename(path, target, real=Path.rename, allowed=iter(range(renames))):  # noqa: B008
        if next(allowed, None) is None:
            raise Killed
        return real(path, target)

    first = fit(half_labeled, tmp_path)
    report = (tmp_path / "report.html").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename)
        with pytest.raises(Killed):
            first.correct({45: "drop"})
    with folder.held(tmp_path):
        assert (tmp_path / "earlier-1/report.html").read_bytes() == report
        assert json.loads((tmp_path / "metrics.json").read_text())["unlabeled"] == 44


def test_a_folder_in_use_is_refused(half_labeled, tmp_path):
    with folder.held(tmp_path), pytest.raises(RunFolderError, match="another run or review"):
        fit(half_labeled, tmp_path)


def test_rounds_share_one_backbone_and_each_still_predicts(fitted, home, options, tmp_path):
    images, out = sorted((home / "test").rglob("*.png")), tmp_path / "out"
    first = fit(home / "photos", out, test=home / "test", **options)
    first.correct({home / "photos/007/wrong0.png": "NA"}).correct({home / "photos/NA/wrong1.png": "drop"})
    assert (out / "model_best.pth.tar").samefile(out / "checkpoint.pth.tar")
    for name in ("checkpoint.pth.tar", "model_best.pth.tar"):
        stored = torch.load(out / "earlier-1" / name)["state_dict"]
        assert not any("layer.0" in key for key in stored)
        assert ssl_toolbox.load(out / "earlier-1" / name).probabilities(images).equal(first.probabilities(images))
    with pytest.raises(CheckpointError, match="shares its backbone"):
        ssl_toolbox.load(shutil.copytree(out / "earlier-1", tmp_path / "far/away"))


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_project_carries_on_where_it_is_moved_or_copied(home, options, tmp_path, relocate):
    old, new = tmp_path / "old", tmp_path / "elsewhere/new"
    for name in ("photos", "test"):
        shutil.copytree(home / name, old / name)
    fit(old / "photos", old / "runs/a", test=old / "test", corrections={old / "photos/007/wrong0.png": "NA"}, **options)
    fill(old / "runs/a/label_issues.csv", {"wrong1.png": "drop"})
    new.parent.mkdir()
    relocate(old, new)
    run = new / "runs/a"
    assert all(row["path"].startswith("../../photos/") for row in table(run / "labels.csv"))
    assert ssl_toolbox.load_config(run / "recipe.py")["data"]["root"] == str(new / "photos")
    assert ssl_toolbox.evaluate(run)["top1"] == 100
    result = fit(new / "photos", run, corrections=run / "label_issues.csv", **options)
    assert result.metrics["class_counts"] == {"007": 20, "=blé": 20, "NA": 22}


def test_answers_are_not_moved_to_other_images_of_the_same_name(home, options, tmp_path):
    other = shutil.copytree(home / "photos", tmp_path / "photos")
    shutil.copy(other / "NA/2-5.png", other / "007/wrong0.png")
    with pytest.raises(DataError, match="name none of the images"):
        fit(other, tmp_path / "out", corrections={home / "photos/007/wrong0.png": "drop"}, **options)


def test_a_released_folder_opens_and_carries_on_after_a_move(tmp_path):
    project = shutil.copytree(FIXTURES / "fit_folder_without_plan", tmp_path / "project")
    photos = shutil.copytree(FIXTURES / "images/train", project / "photos")
    expected, run = json.loads((project / "expected.json").read_text()), project / "run"
    images = sorted(photos.rglob("*.png"))
    np.testing.assert_allclose(ssl_toolbox.load(run).probabilities(images), expected["probabilities"], atol=1e-5)
    stored = (run / "checkpoint.pth.tar").read_bytes()
    result = fit(photos, run, backbone=str(FIXTURES / "feature_cache_v1/backbone"), image_size=expected["image_size"])
    assert result.metrics["class_counts"] == {"dark": 3, "light": 4}  # its answer drops one image
    assert (run / "earlier-1/checkpoint.pth.tar").read_bytes() == stored


def test_a_misspelt_answer_is_asked_about_or_refused(tmp_path):
    features, truth = clusters()
    data = features, np.where(np.arange(90) < 45, np.array(["roses", "tulips", "daisy"])[truth], "")
    answers, questions = {46: "tulip", 47: "lily"}, []
    with pytest.raises(DataError, match=r"of 46: 'tulip' is not a class, but 'tulips' is\. Write"):
        fit(data, tmp_path, corrections=answers)
    result = fit(data, tmp_path, corrections=answers, ask=lambda question: not questions.append(question))
    assert [question.endswith("Does it mean 'tulips'?") for question in questions] == [True]
    assert result.metrics["class_counts"] == {"daisy": 15, "lily": 1, "roses": 15, "tulips": 16}
    assert fit(data, tmp_path, ask=pytest.fail).metrics["class_counts"] == result.metrics["class_counts"]


def test_at_a_terminal_no_keeps_the_new_class(tmp_path, monkeypatch):
    features, truth = clusters()
    np.savez(tmp_path / "x.npz", features=features, labels=np.array(["roses", "tulips", "daisy"])[truth])
    (tmp_path / "answers.csv").write_text("path,label\n1,tulip\n")
    main_end, terminal = os.openpty()
    os.write(main_end, b"maybe\nn\n")
    with open(terminal) as stdin, open(main_end):
        monkeypatch.setattr("sys.stdin", stdin)
        flags = ["--out", tmp_path / "out", "--corrections", tmp_path / "answers.csv"]
        assert main(["fit", *map(str, [tmp_path / "x.npz", *flags])]) == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["class_counts"]["tulip"], metrics["notices"]) == (1, [])
