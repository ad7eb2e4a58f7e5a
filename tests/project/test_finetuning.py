"""`fit --finetune`: what is held out, which model is saved, and that its recipe and figures are its own."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from plugins import faulty  # noqa: F401
from support.fitting import lit_channels, table

import ssl_toolbox
from ssl_toolbox import Interrupted, UserError, fit
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project.finetuning import verdict
from ssl_toolbox.project.settings import ProjectSettings
from ssl_toolbox.testing.contract import first_difference

SHORT = "train total_steps 6|train eval_step 6|scheduler num_warmup_steps 1|amp use False|log tensorboard False"
BACKBONE = "tuned_backbone/backbone.pth.tar"


def same_weights(one, other):
    return first_difference(read_checkpoint(one)["networks"], read_checkpoint(other)["networks"]) is None


def listed(home, file, relabel=()):
    """Each class's photos in groups of two, which an unlabelled photo joins. Those in `relabel` change class."""
    rows, classes = ["path,label,group"], ["007", "=blé", "NA"]
    for number, name in enumerate(classes):
        for n in range(20):
            path = home / f"photos/{name}/{number}-{n}.png"
            rows.append(f"{path},{classes[number - 1] if path.name in relabel else name},{number}-{n // 2}")
        rows += [f"{home}/photos/unlabeled/{number}-{n}.png,,{number}-{n}" for n in range(10)]
    file.write_text("\n".join(rows), "utf-8")
    return file


@pytest.fixture(scope="module")
def tuned(home, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path_factory.getbasetemp() / "features"))
        data = listed(home, folder / "list.csv")
        return fit(
            data, folder / "out", classes=["NA"], finetune="lora", overrides=f"{SHORT}|model lora rank 2", **options
        )


def test_whole_groups_are_held_out_and_give_the_headline(tuned):
    held = [row["path"] for row in table(tuned.out / "kept_from_finetuning.csv")]
    groups = {
        row["path"].rsplit("/", 1)[1] + str(bool(row["label"])): row["group"]
        for row in table(tuned.out.parent / "list.csv")
    }
    touched = [groups[path.rsplit("/", 1)[1] + str("unlabeled" not in path)] for path in held]
    assert sorted(touched) == sorted(3 * list(set(touched)))
    metrics = json.loads((tuned.out / "metrics.json").read_text())
    assert (len(held), metrics["tuning"]["held_out"], metrics["estimate"]["held_out"]) == (18, 12, 12)
    assert metrics["tuning"]["kept"]
    assert read_checkpoint(tuned.out / BACKBONE)["data"]["unlabeled"].startswith("72 samples")
    assert "on 12 validation labels" in (tuned.out / "report.html").read_text("utf-8")


def test_the_tuned_backbone_is_the_same_whatever_the_validation_labels_are(tuned, home, options, tmp_path, monkeypatch):
    copy = shutil.copytree(tuned.out.parent, tmp_path / "copy")
    held = {
        row["path"].rsplit("/", 1)[1]
        for row in table(tuned.out / "kept_from_finetuning.csv")
        if "unlab" not in row["path"]
    }
    listed(home, copy / "list.csv", relabel=held)
    rows = [n for n, row in enumerate(table(copy / "list.csv")) if row["label"] and Path(row["path"]).name in held]
    monkeypatch.setattr(verdict, "validation_labels", lambda *_: torch.tensor(rows))
    overrides = f"{SHORT}|model lora rank 2"
    fit(copy / "list.csv", tmp_path / "again", classes=["NA"], finetune="lora", overrides=overrides, **options)
    assert same_weights(tmp_path / "again" / BACKBONE, tuned.out / BACKBONE)


def test_the_two_recipes_train_the_tuned_backbone_and_the_model_again(tuned, tmp_path):
    backbone = ssl_toolbox.train(tuned.out / "tuned_backbone/recipe.py", tmp_path / "backbone")
    assert same_weights(backbone.out, tuned.out / BACKBONE)
    again, paths = (
        ssl_toolbox.train(tuned.out / "recipe.py", tmp_path / "again"),
        [e.path for e in tuned.findings.predictions],
    )
    inputs = next(iter(ssl_toolbox.load(tuned.out).batches(paths, 30)))
    logits = [ssl_toolbox.load(run).network(inputs).logits for run in (again.out, tuned.out)]
    assert torch.allclose(*logits, atol=1e-3)


def test_a_round_with_nothing_new_does_not_tune_again_even_if_the_folder_has_moved(tuned, tmp_path, caplog):
    caplog.set_level("INFO", "ssl_toolbox")
    copy = shutil.copytree(tuned.out.parent, tmp_path / "copy")
    fit(out=copy / "out")
    assert "serves again" in caplog.text
    assert same_weights(copy / "out", tuned.out)


def test_a_tuned_model_abstains_and_is_as_sure_as_its_tables_say_without_peft(tuned, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    model, rows = ssl_toolbox.load(tuned.out), table(tuned.out / "predictions.csv")
    paths = [tuned.out / row["path"] for row in rows]
    assert model.probabilities(paths).amax(1).tolist() == pytest.approx(
        [float(r["confidence"]) for r in rows], abs=0.01
    )
    assert (model.unknown_scores(paths) < 0.5).sum() >= 27


def test_an_interrupted_finetuning_resumes(tuned, options, tmp_path, monkeypatch, caplog):
    overrides = f"{SHORT}|model lora rank 2|train trainer terms ['Signals']"
    data = tuned.out.parent / "list.csv"
    arguments = dict(data=data, out=tmp_path, classes=["NA"], finetune="lora", overrides=overrides, **options)
    monkeypatch.setenv("SIGNAL", "SIGTERM 2 0")
    with pytest.raises(Interrupted):
        fit(**arguments)
    result = fit(**arguments)
    assert "Resuming at step 3" in (tmp_path / "train.log").read_text("utf-8")
    assert same_weights(result.out, tuned.out)
    assert ProjectSettings.read(tmp_path).finetune == "lora"


def test_a_tuned_model_that_loses_gives_way_to_the_frozen_one(fitted, home, tmp_path, monkeypatch):
    honest = Solution.cross_validated_logits
    monkeypatch.setattr(Solution, "cross_validated_logits", lambda *arguments: honest(*arguments).roll(1, 1))
    flags = ["--backbone", home / "net", "--image-size", 16, "--finetune", "all", "--other-args", SHORT]
    assert main(["fit", *map(str, [home / "photos", "--out", tmp_path / "out", *flags])]) == 0
    metrics, frozen = (json.loads((out / "metrics.json").read_text()) for out in (tmp_path / "out", fitted))
    assert metrics["tuning"]["gain"]["value"] < -20
    assert (metrics["tuning"]["kept"], metrics["estimate"]) == (False, frozen["estimate"])
    assert same_weights(tmp_path / "out", fitted)
    assert same_weights(ssl_toolbox.train(tmp_path / "out/recipe.py", tmp_path / "again").out, fitted)
    assert not any((tmp_path / "out" / name).exists() for name in ("kept_from_finetuning.csv", "tuned_backbone"))
    assert "Lost, so left out" in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_tuning_that_diverges_gives_way_to_the_frozen_model(fitted, home, options, tmp_path):
    result = fit(home / "photos", tmp_path, finetune="all", overrides=f"{SHORT}|optimizer lr 1e30", **options)
    assert result.findings.notices[0].startswith("The frozen model is saved, since fine-tuning stopped at step")
    assert same_weights(tmp_path, fitted)


def test_a_tuned_teacher_is_scored_on_what_it_never_saw_and_needs_no_peft(tuned, home, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    options = dict(student=home / "net", overrides="train total_steps 1|amp use False")
    figures = ssl_toolbox.distill(tuned.out, tmp_path, **options).metrics["distillation"]
    assert (figures["scored_on"], figures["scored"], figures["unseen"]) == ("untuned", 12, 18)
    assert figures["teacher"]["accuracy"]["value"] == pytest.approx(tuned.findings.estimate.agreement.value)


def test_with_nothing_to_compare_on_the_tuned_model_has_no_estimate(home, options, tmp_path):
    result = fit(home / "test", tmp_path, finetune=1, overrides=f"{SHORT}|data feature_precision fp32", **options)
    assert (result.findings.estimate, result.findings.coverage) == (None, [])
    assert "too few images to compare the tuned model" in (tmp_path / "report.html").read_text("utf-8")


def test_sets_of_labels_are_scored_too_and_a_later_round_follows(options, tmp_path):
    data = lit_channels(tmp_path) / "list.csv"
    first = fit(data, tmp_path / "out", finetune="lora", multi_label=True, overrides=SHORT, **options)
    assert first.findings.tuning.held_out >= 98 // 5
    assert first.findings.tuning.accuracy.value > 90
    second = first.correct({tmp_path / "0.png": "red"})
    assert [each.accuracy for each in second.findings.rounds] == [pytest.approx(first.findings.estimate.accuracy.value)]
    assert ssl_toolbox.load(tmp_path / "out/earlier-1").predict([tmp_path / "3.png"]) == ["blue"]


@pytest.mark.parametrize(("finetune", "message"), [("lora", r"needs peft.*\[lora\]"), ("Lora", "'all' or 'lora'")])
def test_what_cannot_be_tuned_is_refused_before_any_features(home, options, tmp_path, monkeypatch, finetune, message):
    monkeypatch.setitem(sys.modules, "peft", None)
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path / "cache"))
    with pytest.raises(UserError, match=message):
        fit(home / "photos", tmp_path / "out", finetune=finetune, **options)
    assert not (tmp_path / "cache").exists()
