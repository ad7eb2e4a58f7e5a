import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.fitting import COLOURS, WRONG, fill, lit_channels, table
from support.paths import FIXTURES

from ssl_toolbox import (
    ConfigError,
    DataError,
    Interrupted,
    RunFolderError,
    cache_teacher,
    distill,
    fit,
    load,
    load_config,
    train,
)
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint, write_checkpoint
from ssl_toolbox.data.tables.spreadsheets import as_typed
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.project.distilling import distill as distilling
from ssl_toolbox.project.distilling.split import kept_back, split_of
from ssl_toolbox.project.project import Project

SHORT = "train total_steps 12|amp use False|optimizer lr 0.1|data num_workers 0"


@pytest.fixture(scope="module")
def student(tmp_path_factory):
    """Of another size and normalisation than the teacher."""
    import transformers

    folder = tmp_path_factory.mktemp("student")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[16], depths=[1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(dict(size=8, image_mean=[0.3] * 3)))
    return folder


def listed(out, name):
    return {"/".join(Path(row["path"]).parts[-2:]): as_typed(row["label"]) for row in table(out / name)}


def assert_same_weights(one, other):
    torch.testing.assert_close(read_checkpoint(one)["state_dict"], read_checkpoint(other)["state_dict"], rtol=0, atol=0)


def test_a_student_learns_and_its_recipe_and_a_stopped_run_end_alike(fitted, home, student, tmp_path, monkeypatch):
    out, options = tmp_path / "small", dict(student=student, image_size=12, overrides=SHORT)
    update = Learner.update

    def stopping(learner):
        update(learner)
        if learner.step == 5:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update", stopping)
        with pytest.raises(Interrupted, match="same command carries on"):
            distill(fitted, out, **options)
    with pytest.raises(RunFolderError, match="another student, which differs in seed"):
        distill(fitted, out, **options, seed=1)
    figures = distill(fitted, out, **options).metrics["distillation"]
    log = (out / "train.log").read_text()
    assert "Resuming at step 5" in log
    assert "Student: 100.0% right" in log
    assert_same_weights(out, train(out / "recipe.py", tmp_path / "again").out)

    assert json.loads((out / "metrics.json").read_text())["distillation"] == figures
    assert (figures["scored_on"], figures["scored"]) == ("test", 15), "the leaked image is left out"
    for name in ("teacher", "student"):  # Wilson's lower bound for 15 of 15 is 15 / (15 + 1.96²)
        assert figures[name]["accuracy"] == pytest.approx(dict(value=100, low=79.61, high=100), abs=0.01)
    taught = listed(out, "taught.csv")
    assert [taught.get(path, "") for path in WRONG] == ["", ""]
    assert {taught[f"{name}/{number}-3.png"] for number, name in enumerate(COLOURS)} == set(COLOURS)
    Image.new("RGB", (24, 24), "white").save(stranger := tmp_path / "white.png")
    assert load(out).unknown_scores([home / "test/NA/2-0.png", stranger]).round().tolist() == [0, 1]
    unseen = sorted((home / "test").glob("*/*.png"))
    sureness = [float(load(model).probabilities(unseen).amax(1).mean()) for model in (out, fitted)]
    assert sureness[0] == pytest.approx(sureness[1], abs=0.03)
    temperature = load(out).calibration.temperature
    assert load(distill(fitted, out, **options).out).calibration.temperature == temperature
    assert load(train(out / "recipe.py", out, resume=True).out).calibration.temperature == temperature != 1


def test_without_a_test_set_labels_are_kept_back(home, options, student, tmp_path, monkeypatch):
    photos = shutil.copytree(home / "photos", tmp_path / "photos")
    Image.new("RGB", (24, 24), "white").save(photos / "unlabeled/white.png")
    run, out = fit(photos, tmp_path / "run", **options).out, tmp_path / "small"
    asked = [row["path"].removeprefix("../photos/") for row in table(run / "to_label.csv")]
    labeled, dropped = (next(path for path in asked if f"/{number}-" in path) for number in (0, 1))
    fill(run / "to_label.csv", {Path(labeled).name: "007", Path(dropped).name: "drop"})
    with pytest.raises(DataError, match="has answers that the model has not learnt from"):
        distill(run, out, student=student)
    fit(photos, run, corrections=run / "to_label.csv", **options)
    monkeypatch.setattr(distilling, "steps_within", lambda seconds, recipe: round(seconds / 2))
    assert main(["distill", str(run), "--student", str(student), "--out", str(out), "--minutes", "0.1"]) == 0

    metrics = json.loads((out / "metrics.json").read_text())
    taught, scored = listed(out, "taught.csv"), listed(out, "held_out.csv")
    assert metrics["step"] == load_config(out / "recipe.py")["train"]["total_steps"] == 3
    assert (taught | scored)[labeled] == "007"
    assert not {dropped, "unlabeled/white.png"} & (taught.keys() | scored.keys())
    assert not taught.keys() & scored.keys()
    assert set(scored.values()) == set(COLOURS)
    assert len(scored) <= 12
    assert ("NA/copy.png" in taught) == ("NA/2-0.png" in taught)
    figures = metrics["distillation"]
    assert (figures["scored_on"], figures["unseen"]) == ("labels", 2)
    assert figures["teacher"]["accuracy"]["value"] == pytest.approx(
        100 * (1 - len(scored.keys() & WRONG) / len(scored))
    )

    assert split_of(Project.read(run, test=home / "test"), load(run), 0).scored_on == "test"
    leaked = tmp_path / "leaked/NA"
    leaked.mkdir(parents=True)
    for path in (photos / "NA").glob("*.png"):
        Image.open(path).save(leaked / path.name, compress_level=1)
    shutil.copy(photos / "007/0-0.png", leaked / "same.png")
    shutil.copy(home / "test/NA/2-0.png", leaked / "new.png")
    assert list(split_of(Project.read(run, test=leaked.parent), load(run), 0).scored) == [str(leaked / "new.png")]
    shutil.move(photos / "NA", photos / "paper")
    with pytest.raises(DataError, match=r"classes have changed .*paper.* Run fit again"):
        distill(run, tmp_path / "other", student=student)


def test_sets_of_labels_are_distilled(options, student, tmp_path):
    run = fit(lit_channels(tmp_path) / "list.csv", tmp_path / "sets", multi_label=True, **options).out
    result = distill(run, tmp_path / "small", student=student, overrides=f"{SHORT}|train total_steps 40")
    assert result.metrics["distillation"]["student"]["accuracy"]["value"] > 80
    assert load(result.checkpoint).predict([tmp_path / "107.png", tmp_path / "108.png"]) == ["green;red", "blue"]


def test_copies_are_kept_back_together_and_a_rare_class_not_at_all():
    labels, cv_groups = np.array([0] * 20 + [1] * 4 + [-1] * 40), np.arange(64) // 2
    scoring, unseen = kept_back(labels, cv_groups, labels >= 0, np.ones(64, bool), seed=0)
    assert labels[scoring].tolist() == [0] * 4
    assert labels[unseen].tolist() == [-1] * 4
    assert len(set(cv_groups[scoring])) == len(set(cv_groups[unseen])) == 2


@pytest.mark.parametrize("kind", ["frozen", "dropped blocks", "released"])
def test_any_fit_run_teaches_online_and_through_a_cache(kind, fitted, home, tmp_path):
    teacher, photos = fitted, home / "test"
    if kind == "released":
        teacher, photos = FIXTURES / "fit_folder_without_plan/run", FIXTURES / "images/train"
    elif kind == "dropped blocks":
        teacher = train(fitted / "recipe.py", tmp_path / "run", overrides="model blocks 1").out
    view = [dict(type="Resize", size=[16, 16], interpolation="bicubic"), dict(type="Normalize", mean=[0.2], std=[0.4])]
    data = dict(type="ImageFolder", root=str(photos), batch_size=4, num_labeled=6, eval_pipeline=view)
    data |= dict(labeled_pipelines=[view], unlabeled_pipelines=[view])
    cfg = dict(seed=0, data=data, model=dict(type="mlp"), train=dict(trainer=dict(type="KD", teacher=str(teacher))))
    cache = cache_teacher(cfg, tmp_path / "teacher.npz")
    for overrides in ("", f"train trainer cache {cache}"):
        experiment = Experiment(load_config(cfg, overrides), torch.device("cpu"))
        for stream in experiment.streams.values():
            batch = stream.loader.example()
            expected = load(teacher).outputs([stream.loader.samples.name(n) for n in batch.indices.tolist()]).logits
            torch.testing.assert_close(experiment.trainer.terms[0].teacher(batch), expected, rtol=0.01, atol=0.01)
        assert list(experiment.streams) == ["labeled", "unlabeled"]


def test_a_released_folder_is_distilled(student, tmp_path):
    run = shutil.copytree(FIXTURES / "fit_folder_without_plan/run", tmp_path / "run")
    shutil.copytree(FIXTURES / "images/train", tmp_path / "photos")
    stored = read_checkpoint(run)  # which names the places that they had then
    stored["config"]["data"] |= dict(root=str(tmp_path / "photos"))
    stored["config"]["model"] |= dict(backbone=str(FIXTURES / "feature_cache_v1/backbone"))
    write_checkpoint(run / "checkpoint.pth.tar", stored)
    (run / "corrections.csv").unlink()
    result = distill(run, tmp_path / "small", student=student, minutes=1e-6)
    assert (result.metrics["step"], result.metrics["distillation"]["student"]["accuracy"]) == (1, None)
    assert load(result.checkpoint).classes == ["dark", "light"]


def test_what_cannot_be_distilled_says_why(fitted, options, student, tmp_path):
    def refused(error, match, run, out=tmp_path / "small", **keywords):
        with pytest.raises(error, match=match):
            distill(run, out, **{"student": student, **keywords})
        assert not (tmp_path / "small").exists()

    vectors = np.random.default_rng(0).normal(size=(12, 4))
    refused(DataError, "feature vectors", fit((vectors, [0, 1] * 6), tmp_path / "vectors").out)
    refused(DataError, "no model yet", fit(FIXTURES / "images/train/dark", tmp_path / "none", **options).out)
    refused(RunFolderError, "holds recipe.py", fitted, out=fitted)
    refused(DataError, "data leakage", fitted, test=fitted.parent / "photos")
    refused(ConfigError, "--student: cannot load", fitted, student=tmp_path / "vectors")
    refused(ConfigError, "--minutes", fitted, minutes=0)
