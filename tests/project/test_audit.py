"""Every kind of issue in every split, and the answers for test images."""

import csv
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageFilter
from support.fitting import COLOURS, fill, photo, save, table

from ssl_toolbox import RunFolderError, audit, evaluate, fit
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.project.auditing.images import flaws_of, shortcuts_of
from ssl_toolbox.testing.contract import first_difference


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, seeds = tmp_path_factory.mktemp("inherited"), iter(range(1000))
    for name in COLOURS:
        for split, count in (("train", 25), ("test", 10)):
            for n in range(count):
                save(root / split / name / f"{n}.png", name, next(seeds))
    save(root / "train/NA/wrong_train.png", "007", next(seeds))
    save(root / "test/NA/wrong_test.png", "007", next(seeds))
    Image.new("RGB", (24, 24), COLOURS["NA"]).save(root / "train/NA/blank.png")
    photo("007", next(seeds)).point(lambda level: level // 6).save(root / "test/007/dark.png")
    photo("007", next(seeds)).filter(ImageFilter.GaussianBlur(1.5)).save(root / "train/007/blurred.png")
    photo("NA", next(seeds)).resize((96, 96), Image.Resampling.NEAREST).save(root / "train/NA/large.png")
    (root / "test/NA/broken.png").write_bytes(b"no image")
    shutil.copy(root / "test/007/1.png", root / "train/007/tested.png")
    shutil.copy(root / "test/007/2.png", root / "test/007/twice.png")
    Image.open(root / "train/NA/3.png").point(lambda level: level + 1).save(root / "test/NA/resaved.png")
    return root


def named(file):
    return {(Path(e["path"]).stem, e["split"], e["issue"], Path(e["other_path"]).stem) for e in table(file)}


def test_audit_and_fit_name_each_kind_in_its_split(data, options, tmp_path):
    suspects = audit(data, tmp_path / "audit", **options)
    found = named(tmp_path / "audit/issues.csv")
    assert found >= {
        ("wrong_train", "train", "wrong_label", ""),
        ("wrong_test", "test", "wrong_label", ""),
        ("blank", "train", "blank", ""),
        ("dark", "test", "dark", ""),
        ("blurred", "train", "blurred", ""),
        ("large", "train", "odd_size", ""),
        ("broken", "test", "unreadable", ""),
        ("tested", "train", "leak", "1"),
        ("resaved", "test", "leak", "3"),
        ("twice", "test", "duplicate", "2"),
    }
    assert sum(name.isdecimal() for name, *_ in found) <= 3
    assert {"wrong_train", "wrong_test"} <= {Path(each.path).stem for each in suspects}
    assert "wrong_test.png" in (tmp_path / "audit/audit_report.html").read_text("utf-8")
    assert named(fit(data, tmp_path / "fit", **options).out / "issues.csv") == found


def test_test_labels_are_corrected_like_any_other_and_never_train(data, options, tmp_path):
    first = fit(data, tmp_path, **options)
    weights = read_checkpoint(tmp_path)["networks"]
    fill(tmp_path / "label_issues.csv", {"wrong_test.png": "007"})
    rows = [each | {"label": "drop" * (each["issue"] == "duplicate")} for each in table(tmp_path / "issues.csv")]
    with (tmp_path / "issues.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0].keys(), *(each.values() for each in rows)])
    second = fit(None, tmp_path)
    before, after = first.findings.scorecard, second.findings.scorecard
    assert (len(after.answers), len(after.mistakes)) == (len(before.answers) - 1, len(before.mistakes) - 1)
    assert first_difference(read_checkpoint(tmp_path)["networks"], weights) is None
    assert "corrected or dropped 2 of this set" in (tmp_path / "report.html").read_text("utf-8")
    assert "without 1 image that a training image nearly dup" in (tmp_path / "report.html").read_text("utf-8")
    assert second.findings.answers_aside == []
    again = evaluate(tmp_path, out=tmp_path / "test")
    assert (again["top1"], again["scorecard"]["changed_labels"]) == (second.metrics["top1"], 2)
    assert evaluate(tmp_path, data=data / "test")["scorecard"]["changed_labels"] == 2

    kept = [line for line in (tmp_path / "corrections.csv").read_text("utf-8").splitlines() if "wrong_test" not in line]
    (tmp_path / "corrections.csv").write_text("\n".join(kept), "utf-8")
    assert fit(None, tmp_path).findings.scorecard.changed == 1


def test_fill_leaves_test_labels_to_a_person_and_a_users_file_is_kept(data, options, tmp_path):
    audit(data, tmp_path / "filled.csv", fill="relabel", **options)
    answers = {Path(row["path"]).stem: row["label"] for row in table(tmp_path / "filled.csv")}
    assert (answers["wrong_train"], answers["wrong_test"]) == ("007", "")
    (tmp_path / "issues.csv").write_text(mine := "path,split,issue,score,other_path,label\n")
    with pytest.raises(RunFolderError, match="not written by this command"):
        audit(data, tmp_path, **options)
    assert (fit(data, tmp_path, **options).out / "fit_issues.csv").exists()
    assert (tmp_path / "issues.csv").read_text() == mine


def test_an_answer_changes_only_the_test_picture_that_it_was_given_for(data, options, tmp_path):
    data = shutil.copytree(data, tmp_path / "data")
    answers = {data / "train/007/tested.png": "drop", data / "test/NA/wrong_test.png": "007"}
    assert fit(data, tmp_path / "out", corrections=answers, **options).findings.scorecard.changed == 1
    save(data / "test/NA/wrong_test.png", "NA", 5000)
    assert evaluate(tmp_path / "out", data=data / "test")["scorecard"]["changed_labels"] == 0


def test_what_fit_would_refuse_is_a_finding(data, options, tmp_path, caplog):
    data = shutil.copytree(data, tmp_path / "data")
    save(data / "test/rust/0.png", "NA", 6000)
    for n in range(6):
        (data / f"test/007/broken{n}.png").write_bytes(b"no image %d" % n)
    audit(data, tmp_path / "out", **options)
    assert sum(kind == "unreadable" for _, _, kind, _ in named(tmp_path / "out/issues.csv")) == 7
    assert "No image is labelled 'rust'" in caplog.text


def test_a_calm_sea_is_no_fault_but_a_shortcut():
    """The columns are brightness, highlights, contrast and sharpness."""
    noise = 0.1 * torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
    town, sea, classes = (
        torch.tensor([120, 230, 200, 0.8]),
        torch.tensor([40, 44, 6, 0.2]),
        (torch.arange(100) < 20).long(),
    )
    quality, sizes = torch.where(classes[:, None] == 1, sea, town).log() + noise, torch.full((100, 2), 64.0)
    quality[99] = sea.log()
    flawed = torch.stack([*flaws_of(quality, sizes, classes).values()]).amax(0) > 0.5
    assert flawed.nonzero()[:, 0].tolist() == [99]
    said = list(shortcuts_of(quality, sizes, classes, ["town", "sea"]))
    assert [each.split()[0] for each in said] == ["Brightness", "Sharpness"]
