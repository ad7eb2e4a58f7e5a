"""`fit` with several annotators, with several labels an image, and with more than one held-out folder."""

import shutil
from pathlib import Path

import pytest
from support.fitting import COLOURS, fill, lit_channels, table

import ssl_toolbox
from ssl_toolbox import UserError, export_data, fit
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.testing.contract import first_difference


def assert_the_recipe_repeats(out, scratch):
    again = ssl_toolbox.train(out / "recipe.py", scratch)
    assert first_difference(read_checkpoint(again.out)["networks"], read_checkpoint(out)["networks"]) is None


def test_the_consensus_overrules_two_annotators_who_share_a_mistake(home, options, tmp_path):
    truth = {path: list(COLOURS)[int(path.name[0])] for path in sorted((home / "photos").glob("*/?-*.png"))}
    lines = ["path,annotator,label"]
    for number, (path, name) in enumerate(truth.items()):
        mistaken = "007" if name == "NA" else name
        lines += [
            f"{path},ann,{name}",
            f"{path},{'bo' if number % 3 == 0 else 'cy'},{mistaken if number % 3 == 0 else name}",
        ]
        lines += [f"{path},di,{mistaken}"]
    (tmp_path / "votes.csv").write_text("\n".join(lines), "utf-8")
    result = fit(tmp_path / "votes.csv", tmp_path / "out", classes=["NA"], **options)
    consensus = {Path(row["path"]).name: row["label"].lstrip("'") for row in table(result.out / "labels.csv")}
    assert consensus == {path.name: name for path, name in truth.items()}
    assert {row["source"] for row in table(result.out / "labels.csv")} == {"consensus"}
    ranking = table(result.out / "annotator_ranking.csv")
    assert [row["annotator"] for row in ranking] == ["ann", "cy", "di", "bo"]
    assert (ranking[0]["typical_mistakes"], ranking[2]["typical_mistakes"]) == ("", "NA as 007 (30)")
    assert "Typical mistakes" in (result.out / "report.html").read_text()
    assert_the_recipe_repeats(result.out, tmp_path / "again")


@pytest.fixture(scope="module")
def channels(tmp_path_factory):
    return lit_channels(tmp_path_factory.mktemp("channels"))


def test_several_labels_an_image_from_the_list_to_the_model(channels, options, tmp_path):
    out, flags = tmp_path / "out", ["--backbone", options["backbone"], "--image-size", "16", "--multi-label"]
    assert main(["fit", str(channels / "list.csv"), "--out", str(out), *flags]) == 0
    issues = {
        Path(row["path"]).name: (row["given_label"], row["suggested_label"]) for row in table(out / "label_issues.csv")
    }
    assert issues == {"0.png": ("none", "red"), "1.png": ("green;red", "green")}
    sets = ["red", "green", "green;red", "blue", "blue;red", "blue;green", "blue;green;red"]
    assert [row["label"] for row in table(out / "predictions.csv")] == sets * 2
    assert ssl_toolbox.load(out).predict([channels / f"{n}.png" for n in range(7)]) == sets
    assert "Images with every label right" in (out / "report.html").read_text()
    assert_the_recipe_repeats(out, tmp_path / "again")

    fill(out / "label_issues.csv", {"0.png": "red", "1.png": "green"})
    result = fit(channels / "list.csv", out, multi_label=True, corrections=out / "label_issues.csv", **options)
    assert (result.findings.issues, result.metrics["class_counts"]) == ([], {"blue": 56, "green": 56, "red": 56})
    assert result.findings.rounds[0].labels == 98
    assert export_data(out, tmp_path / "data", layout="huggingface") == {"blue": 56, "green": 56, "red": 56}
    with pytest.raises(UserError, match="no one folder"):
        export_data(out, tmp_path / "folders")


def test_a_validation_folder_is_scored_and_checked_for_leaks(home, options, tmp_path):
    photos = shutil.copytree(home / "photos", tmp_path / "photos")
    shutil.copytree(home / "test", photos / "valid")
    findings = fit(photos, tmp_path / "out", **options).findings
    assert (findings.val["top1"], findings.test) == (100, None)
    assert "leak.png" in {Path(copy).name for copy, _ in findings.leaks}
    assert "Your validation set" in (tmp_path / "out/report.html").read_text()
