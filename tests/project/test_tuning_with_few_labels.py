"""`fit --finetune auto` with too few labels to validate: what it tunes, what it claims, and how answers settle that."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.fitting import table

import ssl_toolbox
from ssl_toolbox import UserError, fit, load_config
from ssl_toolbox.cli import main
from ssl_toolbox.project.collection import Collection
from ssl_toolbox.project.finetuning import recipe, training, verdict
from ssl_toolbox.project.folder import TABLE
from ssl_toolbox.project.recipe import backbones_for
from ssl_toolbox.project.table import Table
from ssl_toolbox.review.session import open_session

QUIET = "amp use False|log tensorboard False|data feature_precision fp32"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Two overlapping classes, with four labels each and 400 images without. A file's name begins with its class."""
    root, rng = tmp_path_factory.mktemp("overlapping"), np.random.default_rng(0)
    for number in range(408):
        name = "ab"[number % 2]
        colour = rng.normal((150, 100, 128) if name == "a" else (100, 150, 128), 18)
        pixels = np.tile(rng.normal(colour, 40, (8, 8, 3)), (2, 2, 1)).clip(0, 255).astype(np.uint8)
        (folder := root / (name if number < 8 else "unlabeled")).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{name}{number}.png")
    return root


@pytest.fixture(scope="module")
def tuned(photos, home, tmp_path_factory):
    out, given = tmp_path_factory.mktemp("auto") / "out", []
    flags = ["--backbone", home / "net", "--image-size", 16, "--minutes", 500, "--other-args", QUIET, "--finetune"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path_factory.getbasetemp() / "features"))
        patch.setattr(training, "steps_within", lambda seconds, _: given.append(seconds) or 12)
        assert main(["fit", *map(str, [photos, "--out", out, *flags])]) == 0
    assert 0.8 * 30_000 < given[0] < 30_000
    return out


@pytest.fixture
def always_kept(monkeypatch):
    monkeypatch.setattr(verdict, "_surely_worse", lambda *_: False)


def test_a_bare_flag_runs_fixmatch_for_the_steps_that_fit_the_minutes(tuned):
    config = load_config(tuned / "tuned_backbone/recipe.py")
    assert (config["train"]["trainer"]["type"], config["train"]["total_steps"]) == ("FixMatch", 12)
    assert config["model"]["finetune"] == "all"
    assert json.loads((tuned / "fit_plan.json").read_text())["finetune"] == "auto"


def test_the_estimate_is_the_frozen_one_widened_by_the_disagreement_on_images_kept_from_tuning(
    tuned, photos, options, tmp_path
):
    frozen = fit(photos, tmp_path, overrides="data feature_precision fp32", **options).findings
    metrics, taught = json.loads((tuned / "metrics.json").read_text()), table(tuned / "tuned_backbone/taught.csv")
    theirs = {Path(each.path).name: each.label for each in frozen.predictions if each.label}
    kept_back = theirs.keys() - {Path(row["path"]).name for row in taught}
    names = sorted(kept_back)
    ours = ssl_toolbox.load(tuned).predict([photos / "unlabeled" / name for name in names])
    differ, accuracy = metrics["tuning"]["disagreement"], metrics["estimate"]["accuracy"]
    assert len(names) >= 30
    assert differ["value"] == pytest.approx(
        100 * np.mean([one != theirs[name] for one, name in zip(ours, names, strict=True)])
    )
    assert differ["high"] > differ["value"]
    assert accuracy["low"] == pytest.approx(max(0, frozen.estimate.accuracy.low - differ["high"]))


def with_disagreements(tuned, out, tuned_is_right):
    """A copy in which 40 unlabelled images have one right prediction and one wrong. Returns those to settle."""
    saved = Table.read(shutil.copytree(tuned, out))
    truth = np.array([saved.texts.index(Path(path).name[0]) for path in saved.paths])
    wrong, rows = truth.copy(), np.flatnonzero((saved.labels < 0) & ~saved.unknown)
    wrong[rows[:40]] ^= 1
    ours, theirs = (truth, wrong) if tuned_is_right else (wrong, truth)
    saved = replace(saved, predictions=ours, frozen_predictions=theirs)
    (out / TABLE).write_bytes(saved.as_bytes())
    return [(out / saved.paths[row]).resolve() for row in saved.to_settle()], len(rows)


@pytest.mark.parametrize("tuned_is_right", [True, False])
def test_answers_for_a_few_disagreements_settle_which_model_is_better(
    tuned, tmp_path_factory, monkeypatch, tuned_is_right
):
    monkeypatch.setattr(training, "steps_within", lambda *_: 2)
    out = tmp_path_factory.mktemp("settled") / "out"
    asked, count = with_disagreements(tuned, out, tuned_is_right)
    tuning = fit(out=out, corrections={path: path.name[0] for path in asked}).findings.tuning
    assert len(asked) == 20
    assert tuning.last_round.value == pytest.approx((1 if tuned_is_right else -1) * 100 * 40 / count)
    assert tuning.kept == tuned_is_right == (out / "tuned_backbone").exists()
    monkeypatch.setattr(training, "run_config", None)  # a round with nothing new keeps the verdict, and does not tune
    assert fit(out=out).findings.tuning == tuning


def test_the_page_asks_first_for_the_disagreements_that_the_next_round_scores(tuned, tmp_path_factory):
    out = tmp_path_factory.mktemp("asked") / "out"
    asked, _ = with_disagreements(tuned, out, True)
    with open_session(out) as session:
        assert [Path(session.path_of(row)) for row in session.predictions.to_label[:20]] == asked


@pytest.mark.usefixtures("always_kept")
def test_labels_that_the_backbone_has_learnt_raise_no_figure(photos, options, tmp_path, monkeypatch):
    """Its features are replaced by ones that spell out every label."""
    frozen = fit(photos, tmp_path, overrides=QUIET.split("|")[-1], **options).findings
    with_backbone = Collection.with_backbone

    def memorising(collection, file):
        other = with_backbone(collection, file)
        other.features[:8, -128:-64] += 30 * torch.tensor([1.0] * 4 + [-1.0] * 4)[:, None]
        other.features[8:, -128:-64] += 30 * torch.tensor([1.0, -1.0] * 200)[:, None]
        return other

    monkeypatch.setattr(Collection, "with_backbone", memorising)
    findings = fit(out=tmp_path, finetune="all", overrides=f"{QUIET}|train total_steps 1").findings
    assert findings.tuning.kept
    assert (findings.noise_rate, findings.rounds[-1].lead.value) == (frozen.noise_rate, 0)
    asked = [Path(each.path).name for each in findings.to_label[:20]]
    before, after = ({Path(each.path).name: each.label for each in own.predictions} for own in (frozen, findings))
    assert all(before[name] != after[name] for name in asked)


def test_the_review_page_predicts_with_the_tuned_features_and_estimates_without(tuned, tmp_path_factory):
    out = shutil.copytree(tuned, tmp_path_factory.mktemp("reviewed") / "out")
    saved = Table.read(out)
    with open_session(out) as session:
        shown = session.predictions
        assert np.array_equal(shown.likeliest, saved.predictions)
        assert shown.confidence == pytest.approx(saved.confidence, abs=1e-3)
        assert shown.estimate == session.project.solve().solution.estimate.accuracy
        assert session.heat_map(Image.open(session.path_of(0)).convert("RGB")).size == (224, 224)


@pytest.mark.usefixtures("always_kept")
def test_with_little_time_the_fastest_backbone_is_tuned_small_and_the_export_agrees(
    photos, home, tmp_path, monkeypatch
):
    onnxruntime = pytest.importorskip("onnxruntime")
    costs, names = iter([2.0, 1.0]), [str(home / "net"), str(shutil.copytree(home / "net", tmp_path / "other"))]
    monkeypatch.setattr(recipe, "seconds_per_image", lambda *_: next(costs))
    result = fit(
        photos,
        tmp_path / "out",
        backbone=names,
        image_size=72,
        finetune="auto",
        overrides=f"{QUIET}|train total_steps 2",
    )
    model = load_config(result.out / "tuned_backbone/recipe.py")["model"]
    assert (model["backbone"], model["image_size"], model["blocks"]) == (names[1], 64, 1)

    paths, rows = [each.path for each in result.findings.predictions[:8]], result.findings.predictions[:8]
    probabilities = ssl_toolbox.load(result.out).probabilities(paths)
    assert probabilities.amax(1).tolist() == pytest.approx([each.confidence for each in rows], abs=0.01)
    assert main(["export", str(result.out), "--out", str(tmp_path / "model.onnx")]) == 0
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").get_outputs()


def test_only_the_default_backbone_gets_a_companion():
    assert backbones_for(None, "auto") == ["facebook/dinov2-small", "resnet18.a1_in1k"]
    assert (backbones_for("mine", "auto"), backbones_for(None, "lora")) == ("mine", "facebook/dinov2-small")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(dict(minutes=5), "Add --finetune"), (dict(minutes=0, finetune="auto"), "greater than 0")],
)
def test_minutes_that_cannot_apply_are_refused(photos, options, tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        fit(photos, tmp_path, **arguments, **options)


def test_a_tuned_network_that_contradicts_the_frozen_model_is_not_saved(tuned, photos, tmp_path, monkeypatch):
    def contrary(run, honest=verdict.stored_network):
        network = honest(run)
        return lambda features: replace(output := network(features), logits=-output.logits)

    monkeypatch.setattr(verdict, "stored_network", contrary)
    result = fit(photos, shutil.copytree(tuned, tmp_path / "out"))
    assert result.findings.tuning.in_words().endswith("too often to be the better. The frozen model is saved.")
    assert not (result.out / "tuned_backbone").exists()
