"""`labels.csv` and `export-data`."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from support.fitting import save, table

from ssl_toolbox import DataError, RunFolderError, export_data, fit
from ssl_toolbox.cli import main
from ssl_toolbox.project.project import Project


@pytest.fixture(scope="module")
def answered(home, options, tmp_path_factory):
    answers = {home / "photos/007/wrong0.png": "NA", home / "photos/NA/copy.png": "drop"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path_factory.getbasetemp() / "features"))
        return fit(home / "photos", tmp_path_factory.mktemp("answered"), corrections=answers, **options).out


def test_labels_csv_has_every_image_with_its_source(answered):
    rows = {Path(row["path"]).name + Path(row["path"]).parent.name: row for row in table(answered / "labels.csv")}
    assert Counter(row["source"] for row in rows.values()) == dict(
        given=60, corrected=1, suspect=1, predicted=30, dropped=2
    )
    assert list(rows["wrong0.png007"].values())[1:] == ["NA", "corrected", "1.0000"]
    assert (rows["wrong1.pngNA"]["source"], float(rows["wrong1.pngNA"]["confidence"]) < 0.5) == ("suspect", True)
    assert list(rows["copy.pngNA"].values())[1:] == list(rows["broken.jpgNA"].values())[1:] == ["", "dropped", ""]


def test_class_folders_hold_the_trusted_labels_and_can_be_fitted_again(answered, home, options, tmp_path):
    assert main(["export-data", str(answered), "--out", str(tmp_path / "clean")]) == 0
    assert (tmp_path / "clean/NA/wrong0.png").resolve() == home / "photos/007/wrong0.png"
    counts = fit(tmp_path / "clean", tmp_path / "again", **options).metrics["class_counts"]
    assert counts == {"007": 20, "=blé": 20, "NA": 21}
    with pytest.raises(RunFolderError, match="is not empty"):
        export_data(answered, tmp_path / "clean")


def test_predicted_labels_come_on_request_and_no_file_replaces_its_namesake(answered, tmp_path):
    sizes = export_data(answered, tmp_path, copy=True, include=["predicted", "suspect"])
    files = list(tmp_path.rglob("*.png"))
    assert len(files) == sum(sizes.values()) >= 62 + 27
    assert len({path.read_bytes() for path in files}) == len(files)
    assert not any(path.is_symlink() for path in files)


def test_hugging_faces_layout_keeps_names_as_text_and_takes_unsaved_answers(answered, home, tmp_path):
    export_data(answered, tmp_path / "odd", layout="huggingface")
    assert '"label": "007"' in (tmp_path / "odd/metadata.jsonl").read_text()

    run = shutil.copytree(answered, tmp_path / "run")
    with Project.open(run) as project:
        numbers = project.labels().numbers
        renames = dict(names=[(numbers["007"], "red"), (numbers["=blé"], "a/b")])
        project.log.append("test", **renames, merged=[(numbers["NA"], numbers["007"])])
    (run / "review_answers.csv").write_text(f"path,label\n{home}/photos/NA/wrong1.png,a/b\n")
    export_data(run, tmp_path / "plain", layout="huggingface")
    rows = table(tmp_path / "plain/metadata.csv")
    assert Counter(row["label"] for row in rows) == {"red": 41, "a/b": 21}
    assert all((tmp_path / "plain" / row["file_name"]).is_file() for row in rows)
    with pytest.raises(DataError, match="'a/b' cannot name a folder"):
        export_data(run, tmp_path / "folders")


def test_datasets_loads_every_exported_image_whatever_it_is_called(options, tmp_path):
    import datasets

    for number, name in enumerate(["a/test.png", "a/train_0.png", "b/my-dev2.png", "b/latest.png"]):
        save(tmp_path / "photos" / name, "007" if name[0] == "a" else "NA", number)
    run = fit(tmp_path / "photos", tmp_path / "run", **options).out
    export_data(run, tmp_path / "out", layout="huggingface", copy=True, include=["suspect"])
    loaded = datasets.load_dataset("imagefolder", data_dir=str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert {name: sorted(part["label"]) for name, part in loaded.items()} == {"train": ["a", "a", "b", "b"]}


def test_a_list_called_labels_csv_in_the_same_folder_is_left_alone(home, options, tmp_path):
    text = "path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in (home / "test").glob("[0N]*/*.png"))
    (tmp_path / "labels.csv").write_text(text)
    for _ in range(2):
        fit(tmp_path / "labels.csv", tmp_path, classes=["NA"], **options)
    assert (tmp_path / "labels.csv").read_text() == text
    assert len(table(tmp_path / "fit_labels.csv")) == 11
