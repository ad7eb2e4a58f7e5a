"""`fit` and `audit` from end to end, on synthetic photos and a tiny backbone with random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.fitting import COLOURS, WRONG, fill, photo, table
from support.harness import tiny

import ssl_toolbox
from ssl_toolbox import DataError, RunFolderError, UserError, audit, fit
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.project import recipe
from ssl_toolbox.testing.contract import first_difference


def test_fit_finds_the_wrong_labels_and_labels_the_rest(fitted, home):
    issues = table(fitted / "label_issues.csv")
    assert list(issues[0]) == ["path", "given_label", "suggested_label", "score", "label"]
    found = {(row["path"].removeprefix("../photos/"), row["suggested_label"]) for row in issues}
    assert found == {("007/wrong0.png", "NA"), ("NA/wrong1.png", "'=blé")}
    predictions = table(fitted / "predictions.csv")
    assert list(predictions[0]) == ["path", "label", "confidence", "unknown_score"]
    right = [row["label"].lstrip("'") == list(COLOURS)[int(Path(row["path"]).name[0])] for row in predictions]
    assert len(right) == 30
    assert sum(right) >= 28
    assert {row["path"] for row in table(fitted / "to_label.csv")} <= {row["path"] for row in predictions}
    metrics = json.loads((fitted / "metrics.json").read_text())
    assert (metrics["top1"], metrics["unreadable"]) == (100, 1)
    assert all(name in (fitted / "report.html").read_text() for name in ("broken.jpg", "copy.png", "leak.png"))


def test_the_recipe_trains_the_same_model_again(fitted, tmp_path):
    again = ssl_toolbox.train(fitted / "recipe.py", tmp_path)
    assert first_difference(read_checkpoint(again.out)["networks"], read_checkpoint(fitted)["networks"]) is None


def test_the_checkpoint_predicts_from_images_without_the_backbones_files(fitted, home):
    (home / "net").rename(home / "away")
    try:
        assert ssl_toolbox.evaluate(fitted)["top1"] == 100
        rows = [row for row in table(fitted / "predictions.csv") if row["label"]]
        confidence = ssl_toolbox.load(fitted).probabilities([fitted / row["path"] for row in rows]).amax(1)
    finally:
        (home / "away").rename(home / "net")
    assert confidence.tolist() == pytest.approx([float(row["confidence"]) for row in rows], abs=0.01)


def test_the_test_set_changes_nothing_and_features_are_not_computed_twice(fitted, home, options, tmp_path, monkeypatch):
    monkeypatch.setattr(Encoder, "embed_crops", None)
    result = fit(home / "photos", tmp_path, **options)
    assert "top1" not in result.metrics
    assert first_difference(read_checkpoint(tmp_path)["networks"], read_checkpoint(fitted)["networks"]) is None


def test_leaks_leave_training_or_the_score_and_the_recipe_agrees(home, options, tmp_path):
    """Of the four test images, one is a training file, one shares a patient, and one is a mislabelled re-saving."""
    rows = [(path, path.parent.name, "train", path.stem) for path in sorted((home / "photos").glob("[0N]*/[02]-*.png"))]
    rows += [(rows[0][0], "007", "test", ""), (home / "test/007/0-0.png", "007", "test", "0-10")]
    rows += [(home / "test/NA/2-0.png", "NA", "test", ""), (home / "test/NA/leak.png", "007", "test", "")]
    (tmp_path / "all.csv").write_text(
        "\n".join(["path,label,split,patient", *(",".join(map(str, row)) for row in rows)])
    )
    result = fit(tmp_path / "all.csv", tmp_path / "run", classes=["NA"], **options)
    assert [Path(path).name for path in result.findings.taken_out] == ["0-0.png", "0-10.png"]
    assert (result.metrics["class_counts"], result.metrics["top1"], result.metrics["leaks"]) == (
        {"007": 18, "NA": 20},
        100,
        1,
    )
    understood = ("labels: label; groups: patient; splits: split", "(007 18, NA 20), and 0 unlabelled, in 38 groups")
    assert all(each in (tmp_path / "run/train.log").read_text() for each in understood)
    again = ssl_toolbox.train(tmp_path / "run/recipe.py", tmp_path / "again")
    assert first_difference(read_checkpoint(again.out)["networks"], read_checkpoint(result.out)["networks"]) is None
    assert again.metrics["top1"] == 100


def test_corrections_relabel_confirm_drop_add_a_class_and_carry_over(fitted, home, options, tmp_path):
    out = shutil.copytree(fitted, tmp_path / "out")
    new = [Path(row["path"]).name for row in table(out / "to_label.csv")[:2]]
    fill(out / "label_issues.csv", {"wrong0.png": "007", "wrong1.png": "'=blé"}, delimiter=";")
    fill(out / "to_label.csv", {new[0]: "mauve", new[1]: "Drop"})
    filled = (out / "label_issues.csv").read_bytes()
    for corrections in ([out / "label_issues.csv", out / "to_label.csv"], []):
        result = fit(home / "photos", out, corrections=corrections, classes=["mauve"], **options)
        assert result.metrics["class_counts"] == {"007": 21, "=blé": 21, "NA": 21, "mauve": 1}
        assert (result.findings.issues, len(result.findings.predictions)) == ([], 28)
    assert (out / "earlier-1/label_issues.csv").read_bytes() == filled


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("path,label\n{a},7\n", "line 2: '7' is not a class, but '007' is"),
        ("path,label\n{a},NA\n{a},007\n", "line 3 says '007', but .*line 2 'NA'"),
        ("path,label\n/moved/x.png,NA\n", "name none of the images: .*line 2"),
        ("path,answer\n{a},NA\n", "no column called 'label'"),
    ],
)
def test_doubtful_corrections_name_their_line(home, options, tmp_path, rows, message):
    (tmp_path / "review.csv").write_text(rows.format(a=home / "photos/NA/2-0.png"))
    with pytest.raises(DataError, match=message):
        fit(home / "photos", tmp_path / "out", corrections=tmp_path / "review.csv", **options)
    assert not (tmp_path / "out").exists()


def test_a_list_with_two_classes_of_which_one_has_one_image(home, options, tmp_path):
    rows = [f"photos\\NA\\2-{n}.png;10" for n in range(20)] + ["photos/007/0-0.png;2", "photos/007/0-1.png;"]
    (home / "list.csv").write_text("Our photos\r\nfile;class\r\n" + "\r\n".join(rows), encoding="utf-16")
    result = fit(home / "list.csv", tmp_path, unlabeled=home / "photos/007", **options)
    assert (result.metrics["class_counts"], result.metrics["unlabeled"]) == ({"10": 20, "2": 1}, 20)
    assert ssl_toolbox.load(tmp_path).predict([photo("007", 1), photo("NA", 2)]) == ["2", "10"]


@pytest.mark.parametrize("form", ["arrays", "dataset"])
def test_images_in_memory(options, tmp_path, form):
    images = np.stack([np.asarray(photo(list(COLOURS)[n % 3], n)) for n in range(30)])
    labels = np.where(np.arange(30) < 18, np.arange(30) % 3, -1)
    dataset = torch.utils.data.TensorDataset(torch.tensor(images).permute(0, 3, 1, 2) / 255, torch.tensor(labels))
    result = fit((images, labels) if form == "arrays" else dataset, tmp_path, **options)
    assert ssl_toolbox.load(tmp_path).predict(images[18:]) == ["0", "1", "2"] * 4
    assert np.array_equal(Image.open(result.findings.predictions[0].path), images[18])


def test_feature_vectors_and_their_corrections(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    features = rng.normal(size=(200, 16)) + 6 * np.eye(16)[labels] + 6 * np.eye(16)[labels + 2]
    labels[7] = 0
    assert [issue.path for issue in fit((features, labels), tmp_path).findings.issues] == ["7"]
    fill(tmp_path / "label_issues.csv", {"7": "1"})
    again = fit((features, labels), tmp_path, corrections=tmp_path / "label_issues.csv")
    assert (again.findings.issues, again.metrics["class_counts"]) == ([], {"0": 100, "1": 100})
    assert fit((features[::-1], labels[::-1]), tmp_path).metrics["class_counts"] == {"0": 100, "1": 100}
    assert table(tmp_path / "corrections.csv") == [{"path": "192", "label": "1"}]
    assert fit((features + 1, labels), tmp_path).metrics["class_counts"] == {"0": 101, "1": 99}


def test_finetuning_moves_only_the_last_block(fitted, home, options, tmp_path):
    result = fit(home / "photos", tmp_path, test=home / "test", finetune=1, **options)
    frozen, tuned = (
        read_checkpoint(fitted)["state_dict"],
        read_checkpoint(tmp_path / "tuned_backbone/backbone.pth.tar")["state_dict"],
    )
    moved = [name for name in frozen if name.startswith("encoder") and not frozen[name].equal(tuned[name])]
    assert moved
    assert all("layer.1." in name for name in moved)
    assert result.metrics["top1"] == 100


def test_fit_keeps_out_of_a_folder_with_other_results(home, options, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(RunFolderError, match=r"holds metrics\.json"):
        fit(home / "photos", tmp_path, **options)


def test_normalised_tensors_are_not_mistaken_for_pixels(tmp_path):
    with pytest.raises(DataError, match="without normalising"):
        fit((torch.randn(4, 3, 8, 8), [0, 1, 0, 1]), tmp_path)


@pytest.mark.parametrize(("count", "size"), [(1000, 224), (3000, 160), (50_000, 112)])
def test_more_images_get_a_smaller_size_that_the_patches_fit(home, monkeypatch, count, size):
    monkeypatch.setattr(recipe, "usable_cores", lambda: 2)
    assert recipe.encoder_for(str(home / "net"), None, count, torch.device("cpu")).image_size == size


def test_audit_of_a_folder_and_of_a_fit_agree(fitted, home, options, tmp_path):
    issues = audit(home / "photos", tmp_path, **options)
    assert {issue.path for issue in issues} == {str(home / "photos" / path) for path in WRONG}
    assert audit(fitted) == issues
    fill(tmp_path / "label_issues.csv", {"wrong0.png": "NA"})
    with pytest.raises(RunFolderError, match="filled in or edited"):
        audit(home / "photos", tmp_path, **options)
    with pytest.raises(UserError, match="not a run"):
        audit(home / "photos", method="dynamics")


@pytest.mark.parametrize("head", ["Linear", dict(type="CosFace", s=16)])
def test_audit_reads_wrong_labels_from_any_runs_dynamics(tmp_path, head):
    data = dict(num_labeled=None, batch_size=64, noise=dict(type="symmetric", rate=0.2), labeled_pipelines=[[]])
    cfg = tiny(data=data, train=dict(trainer="Classifier", total_steps=400, eval_step=400))
    ssl_toolbox.train(cfg | {"model": dict(type="mlp", head=head)}, tmp_path)
    assert main(["audit", str(tmp_path), "--out", str(tmp_path / "found.csv")]) == 0
    labeled = ssl_toolbox.build_dataset(cfg["data"], seed=1).splits["labeled"]
    wrong = {(labeled.name(n), str(int(labeled.truth[n]))) for n in (labeled.labels != labeled.truth).nonzero()[:, 0]}
    found = {(row["path"], row["suggested_label"]) for row in table(tmp_path / "found.csv")}
    assert 2 * len(found & wrong) / (len(found) + len(wrong)) > 0.75


def test_an_unreadable_first_image_is_skipped_but_a_whole_class_is_not(home, options, tmp_path):
    photos = shutil.copytree(home / "test", tmp_path / "photos")
    (photos / "007/!.png").write_bytes(b"")
    assert fit(photos, tmp_path / "out", **options).metrics["unreadable"] == 1
    (photos / "empty").mkdir()
    (photos / "007/!.png").rename(photos / "empty/a.png")
    with pytest.raises(DataError, match="no image of the class empty"):
        fit(photos, tmp_path / "out", **options)


def test_test_images_never_join_the_unlabelled_ones(home, options, tmp_path):
    photos = shutil.copytree(home / "photos", tmp_path / "photos", ignore=shutil.ignore_patterns("unlabeled"))
    result = fit(photos, tmp_path / "out", test=home / "test", unlabeled=home / "test", **options)
    assert result.findings.predictions == []


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (dict(finetune=99), "has 2 blocks"),
        (dict(finetune=1, overrides="optimizer lrr 0.1"), "Did you mean 'lr'"),
        (dict(overrides="model image_size 24"), "Use --backbone, --image-size"),
        (dict(finetune=1, overrides="model head Arcfac"), "Did you mean 'ArcFace'"),  # found only when training starts
    ],
)
def test_a_refused_fit_leaves_the_folder_as_it_was(fitted, home, options, tmp_path, keywords, message):
    out = shutil.copytree(fitted, tmp_path / "out")
    fill(out / "label_issues.csv", {"wrong0.png": "NA"})
    results = [path for path in out.glob("[!.]*") if path.name != "answers.jsonl"]
    before = {path.name: path.read_bytes() for path in results}
    with pytest.raises(UserError, match=message):
        fit(home / "photos", out, corrections=out / "label_issues.csv", **options, **keywords)
    assert {path.name: path.read_bytes() for path in results} == before
    assert set(out.glob("[!.]*")) == {*results, out / "answers.jsonl"}


def test_predictions_are_not_taken_for_answers_and_no_list_is_overwritten(fitted, home, options, tmp_path):
    with pytest.raises(DataError, match="a model's predictions"):
        fit(home / "photos", tmp_path / "out", corrections=fitted / "predictions.csv", **options)
    (tmp_path / "mine.csv").write_text("path,label,group\na.png,,1\n")
    with pytest.raises(RunFolderError, match="not written by this command"):
        audit(home / "photos", tmp_path / "mine.csv", **options)
    with pytest.raises(RunFolderError, match="not written by this command"):
        ssl_toolbox.predict(fitted, home / "test", tmp_path / "mine.csv")
