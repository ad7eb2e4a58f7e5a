"""Folders and tables as people and their tools arrange them give the plain reading, or a refusal."""

from pathlib import Path

import pytest

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.sources.origins import read_splits


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(folders, tables=None, origin="set", **keys):
    """The folders get the images 0.jpg, 1.jpg and so on. Gives each one's label, split and group, if it is used."""
    folders = folders.split("|")
    for number, folder in enumerate(folders):
        Path("set", folder).mkdir(parents=True, exist_ok=True)
        Path("set", folder, f"{number}.jpg").touch()
    for name, text in (tables or {}).items():
        Path("set", name).parent.mkdir(exist_ok=True)
        Path("set", name).write_text(text.replace(" / ", "\n"))
    found = ["unused"] * len(folders)
    for split, own in read_splits(origin, {}, **keys).items():
        for each in own.records:
            words = (each.label or "-", split * (split != "train"), each.group and f"in {each.group}")
            found[int(each.path.stem)] = " ".join(filter(None, words))
    return "|".join(found)


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("train/a|train/b|dev/a|Evaluation/b|hold-out/a", "a|b|a val|b test|a test"),
        ("Training Set/a|Training Set/b|test_images/a|val2017/b", "a|b|a test|b val"),
        ("seg_train/seg_train/a|seg_train/seg_train/b|seg_test/seg_test/a|seg_pred", "a|b|a test|unused"),
        ("train/a|train/b|test/a|docs|.", "a|b|a test|unused|unused"),
        ("train/a|train/b|test", "a|b|- unlabeled"),
        ("train/train|train/test tube|test/train", "train|test tube|train test"),
        ("a/train|a/test|b/train|b/valid", "a|a test|b|b val"),
        ("archive/a|archive/b", "a|b"),
        ("archive/train/a|archive/test/a", "a|a test"),
        ("car|train|bullet train|test tube", "car|train|bullet train|test tube"),
        ("a/images|b/images|a/2020|b/2021", "a|b|a|b"),
        ("a|b|no_label|_unlabeled/x|Unlabelled images|.", "a|b|- unlabeled|- unlabeled|- unlabeled|-"),
        ("x/x/a|x/x/b|.|unlabeled_pool", "a|b|-|- unlabeled"),
        ("a|b|final_test/a", "a|b|a test"),
        ("train/a/images|train/b/images|test/images", "a|b|- unlabeled"),
        ("train/a|train/Unlabeled|train", "a|-|-"),
    ],
)
def test_folders(folders, expected):
    assert read(folders) == expected


@pytest.mark.parametrize(
    ("folders", "message", "keys", "expected"),
    [
        ("a|b|test", "test may be a split or a class", dict(classes=["test"]), "a|b|test"),
        ("a|b|all/a|all/b", "all may be a split or a class", dict(exclude=["set/all"]), "a|b|unused|unused"),
        ("invalid|valid", "valid may be a split or a class", dict(classes=["valid"]), "invalid|valid"),
        ("car|train/a|train/b", "train may be a split or a class", dict(classes=["train"]), "car|train|train"),
        ("x/a|x/b|y/a|y/b", r"x, y hold the same folders \(a, b\)", dict(classes=["x"]), "x|x|y|y"),
        ("x/a|x/b|y/a|y/b", "`nested`", dict(nested=True), "x/a|x/b|y/a|y/b"),
        ("train/a|train/b|extra/a", "extra has the classes of train", dict(more=["set/extra"]), "a|b|a"),
    ],
)
def test_folders_with_two_readings_are_refused_until_a_key_settles_them(folders, message, keys, expected):
    with pytest.raises(DataError, match=message):
        read(folders)
    assert read(folders, **keys) == expected


SUBMISSION = {"test.csv": "id_code / 2", "sample_submission.csv": "id_code,diagnosis / 2,0"}


@pytest.mark.parametrize(
    ("folders", "tables", "expected"),
    [
        (
            "train_images|train_images|test_images",
            {"train.csv": "id_code,diagnosis / 0,x / 1,y"} | SUBMISSION,
            "x|y|- unlabeled",
        ),
        (
            "batch1|batch2|batch2|masks",
            {"list.tsv": "file\tspecies / batch1/0.jpg\tx / batch2/1.jpg\ty"},
            "x|y|-|unused",
        ),
        ("north|north|south|south", {"all.csv": "file,label / 0.jpg,x / 1.jpg,y / 2.jpg,x / 3.jpg,y"}, "x|y|x|y"),
        ("a|b|b", {"train.txt": "a/0.jpg 0 / b/1.jpg 1", "val.txt": "b/2.jpg 1"}, "a|b|b val"),
        ("a|b|b", {"info.csv": "file,kind,age,patient / 0.jpg,a,5,P / 1.jpg,b,6,P"}, "a in P|b in P|b"),
        ("a|b|b", {"metadata.csv": "file_name,text / a/0.jpg,One / b/1.jpg,Two / b/2.jpg,Three"}, "a|b|b"),
        ("a|b", {"LICENSE.txt": "a/0.jpg by Ann / b/1.jpg by Bo", "labels.txt": "a / b", "x.json": "{}"}, "a|b"),
        ("train/a|train/b|test", {"test.csv": "id,kind / 2,b"}, "a|b|b test"),
        (
            "images|images|images",
            {"train.csv": "id,y,sex / 0,x,f / 1,z,m", "test.csv": "id,sex / 2,f"},
            "x|z|- unlabeled",
        ),
        (
            "images|images",
            {"labels.csv": "id,label / 0,x / 1,y", "train.txt": "0.jpg", "test.txt": "1.jpg"},
            "x|y test",
        ),
        ("batch1|batch2", {"batch1/labels.csv": "id,label / 0,x", "batch2/labels.csv": "id,label / 1,y"}, "x|y"),
        ("images/a|images/b|images/b", {"meta/train.txt": "a/0 / b/1", "meta/test.txt": "b/2"}, "a|b|b test"),
        (
            "a|a|b|b",
            {"sizes.csv": "file,w,h / 0.jpg,9,9 / 1.jpg,9,9 / 2.jpg,9,9", "sample.csv": "id,label / 3,0"},
            "a|a|b|b",
        ),
        ("a|b", {"predictions.csv": "path,label,confidence / a/0.jpg,b,0.9"}, "a|b"),
    ],
)
def test_a_table_among_the_images_gives_what_it_knows(folders, tables, expected):
    assert read(folders, tables) == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("path,label / a/0.jpg,a / b/1.jpg,b / b/2.jpg,a", "line 4: .*2.jpg is 'a', but lies in 'b'"),
        ("path,size_class / a/0.jpg,S / b/1.jpg,L / b/2.jpg,S", "the column size_class"),
        ("path,author / a/0.jpg,Ann / b/1.jpg,Bo / b/2.jpg,Ann", r"the folders \(a, b\) or, in .* the column author"),
    ],
)
def test_a_table_that_rivals_the_class_folders_is_refused(table, message):
    with pytest.raises(DataError, match=message):
        read("a|b|b", {"list.csv": table})
    assert read("a|b|b", {"list.csv": table}, label_column="none") == "a|b|b"


def test_a_table_that_cannot_be_read_does_not_leave_batches_as_classes():
    with pytest.raises(DataError, match=r"list.json, line 1: this is not JSON.*`exclude`"):
        read("batch1|batch2", {"list.json": '[{"image": "0.jpg"'})


def listed(heading, cells, labels="xxyy", **keys):
    rows = [f"{n}.jpg,{label},{cell}" for n, (label, cell) in enumerate(zip(labels, cells, strict=True))]
    return read(
        "|".join("." * len(rows)), {"l.csv": " / ".join([f"image,label,{heading}", *rows])}, "set/l.csv", **keys
    )


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        ("split", ["train", "Test", "", "valid"], "x|x test|y|y val"),
        ("Usage", ["Training", "PublicTest", "Training", "PrivateTest"], "x|x test|y|y test"),
        ("is_valid", ["False", "True", "False", "False"], "x|x val|y|y"),
        ("is_val,is_test", ["Y,N", "N,N", "N,Y", "N,N"], "x val|x|y test|y"),
        (
            "invalid,age_group,video_path",
            ["1,old,v", "0,old,w", "0,young,v", "0,young,1.0"],
            "x in v|x in w|y in v|y in 1",
        ),
        ("isTrain", "1011", "x|x test|y|y"),
        ("PatientID", ["P", "Q", "P", "NA"], "x in P|x in Q|y in P|y"),
        ("video", "1123", "x in 1|x in 1|y in 2|y in 3"),
        ("lesion_id,patient_id", ["1,P", "2,P", "3,P", "4,Q"], "x in P|x in P|y in P|y in Q"),
        ("subject", "1122", "x|x|y|y"),
        ("camera_id", "1212", "x|x|y|y"),
    ],
)
def test_columns_of_splits_and_groups(heading, cells, expected):
    assert listed(heading, cells) == expected
    assert listed(heading, cells, split_column="none", group_column="none") == "x|x|y|y"


def test_a_column_of_another_name_is_a_group_by_its_values_or_when_named():
    cells, labels = [n // 2 for n in range(24)], "xxyy" * 6
    grouped = "|".join(f"{label} in {cell}" for label, cell in zip(labels, cells, strict=True))
    assert listed("wafer_id", cells, labels) == listed("mouse", cells, labels, group_column="Mouse") == grouped
    with pytest.raises(DataError, match=r"share a 'mouse' share their label too.*`group_column`"):
        listed("mouse", cells, labels)


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("split", "0012", "line 2: '0' in the column 'split' is no split"),
        ("is_valid", "1110", "would make most rows a validation set"),
        ("phase", ["train", "test", "train", "NA"], "'NA' in the column 'phase' is no split"),
        ("patient,video", ["P,1", "P,2", "Q,1", "P,3"], "the groups may be 'patient' or 'video'"),
    ],
)
def test_columns_with_two_readings_are_refused(heading, cells, message):
    with pytest.raises(DataError, match=message):
        listed(heading, cells)


def test_whole_numbers_are_classes_unless_they_are_measurements():
    assert listed("note", [""] * 30, range(30)).split("|") == list(map(str, range(30)))
    with pytest.raises(DataError, match="look continuous, with 30 values among 30"):
        listed("note", [""] * 30, range(1000, 4000, 100))


def test_roboflows_copies_are_grouped_within_their_class():
    for name in ("a/x_jpg.rf.01.jpg", "a/x_jpg.rf.02.jpg", "b/x_jpg.rf.03.jpg"):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).touch()
    first, copy, namesake = (each.group for each in read_splits("set", {})["train"].records)
    assert first == copy != namesake
