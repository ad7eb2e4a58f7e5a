"""Whatever holds the data, the saved list pairs each image with its own label."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support.fitting import table
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, random_split
from torchvision.datasets import ImageFolder

from ssl_toolbox import UserError, fit
from ssl_toolbox.data.images.decoding import load_image
from ssl_toolbox.data.in_memory.rows import each_input
from ssl_toolbox.data.tables.label_lists import read_list
from ssl_toolbox.project.project import Project
from ssl_toolbox.project.settings import ProjectSettings

LEVELS = {"ant": 0, "bee": 100, "cat": 200}


def write_folder(root, names):
    for name in names:
        (root / name).mkdir(parents=True)
        for n in range(4):
            Image.new("RGB", (5, 5), (LEVELS[name] + n,) * 3).save(root / name / f"{n}.png")
    return root


@pytest.fixture
def frame(tmp_path):
    paths = sorted(write_folder(tmp_path / "photos", LEVELS).glob("*/*"))
    return pd.DataFrame({"path": map(str, paths), "label": [path.parent.name for path in paths]})


@pytest.fixture
def saved(tmp_path):
    return lambda data, **options: table(ProjectSettings().changed(tmp_path, data=data, **options).data)


def shown(rows):
    """The labels of each class that the pixels show."""
    found = {}
    for row in rows:
        found.setdefault(list(LEVELS)[load_image(row["path"]).getpixel((0, 0))[0] // 100], set()).add(row["label"])
    return {name: "|".join(sorted(labels)) for name, labels in found.items()}


RIGHT = {name: name for name in LEVELS}


def test_frames_and_series_go_by_position(frame, saved):
    shuffled, filtered = frame.sample(frac=1, random_state=0), frame[frame.index % 4 > 0]
    for part in (shuffled, filtered, frame.set_index("path", drop=False), pd.concat([frame[:6], frame[6:]])):
        for data in (part, (part.path, part.label), (part[["path"]], part[["label"]].astype("category"))):
            assert [tuple(row.values()) for row in saved(data)] == list(zip(part.path, part.label, strict=True))
        assert list(each_input(part, True)) == list(part.path)
    assert shown(saved((filtered.path, filtered.label.reset_index(drop=True)))) == RIGHT


def test_indexes_that_disagree_are_refused(frame, saved):
    for pair in ((frame.sample(frac=1, random_state=0).path, frame.label), (frame.path[1:-1], frame.label[2:])):
        with pytest.raises(UserError, match="do not line up"):
            saved(pair)


def test_annotators_groups_and_gaps_are_passed_on(frame, saved):
    votes = frame[:2].assign(label=pd.array([3, pd.NA], "Int64"), Annotator=["ann", pd.NA], group=[1.0, np.nan], x=5)
    assert [list(row.values())[1:] for row in saved(votes)] == [["3", "ann", "1"], ["", "", ""]]
    same = pd.DataFrame({"image": [np.zeros((5, 5), np.uint8)] * 2, "label": ["a", "b"], "annotator": ["x", "y"]})
    assert len({row["path"] for row in saved(same)}) == 1


def test_a_root_starts_relative_paths(frame, tmp_path):
    relative = frame.assign(path=[str(Path(*Path(path).parts[-2:])) for path in frame.path])
    given = dict(data=relative.iloc[[5, 5, 9]], multi_label=True, root=tmp_path / "photos")
    with Project.open(tmp_path / "run", corrections={2: ["cat", "ant"], "bee/1.png": []}, **given) as project:
        labels = project.labels()
    found = dict(zip(project.collection.paths, (labels.texts[code] for code in labels.codes), strict=True))
    assert found == {frame.path[9]: "ant;cat", frame.path[5]: "none"}


def test_features_of_any_type_fit_and_predict(tmp_path):
    labels = np.arange(30) % 3
    x = torch.eye(8)[labels] * 8 + torch.randn(30, 8, generator=torch.Generator().manual_seed(0))
    result = fit((x.bfloat16().requires_grad_(), pd.Series([pd.NA, *labels[1:]], dtype="Int64")), tmp_path / "run")
    assert result.metrics["class_counts"] == {"0": 9, "1": 10, "2": 10}
    rows = pd.DataFrame(x.numpy(), index=range(30, 0, -1))
    forms = (x.clone().requires_grad_(), rows, rows.astype("Float64"), x.tolist(), pd.Series(list(x.numpy())))
    for form in (*forms, TensorDataset(x, torch.tensor(labels))):
        assert result.predict(form) == labels.astype(str).tolist()
        with np.load(ProjectSettings().changed(tmp_path, data=(form, labels)).data) as stored:
            assert np.allclose(stored["features"], x)
    assert ProjectSettings().changed(tmp_path, data=(rows.assign(id=7, y=0.5), labels)).has_vectors
    for column in ("Label", "outcome"):
        with pytest.raises(UserError, match=f"'{column}' is among the features"):
            ProjectSettings().changed(tmp_path, data=(rows.assign(**{column: labels}), labels))


def test_images_of_any_type_keep_their_pixels(saved):
    colour = np.arange(75).reshape(5, 5, 3)
    forms = [torch.tensor(colour).permute(2, 0, 1).bfloat16(), torch.tensor(colour / 255).permute(2, 0, 1), colour]
    rows = saved(([forms[0].requires_grad_(), *forms[1:], colour.astype("u2") * 16], torch.arange(4.0).bfloat16()))
    assert [row["label"] for row in rows] == ["0", "1", "2", "3"]
    assert all(np.array_equal(load_image(row["path"], pixel_range=(0, 4080)), colour) for row in rows)
    with pytest.raises(UserError, match="of one colour image"):
        each_input(forms[0], True)


def test_names_follow_a_data_set_through_its_wrappers(frame, saved, tmp_path):
    whole, other = ImageFolder(tmp_path / "photos"), ImageFolder(write_folder(tmp_path / "other", ["bee", "cat"]))
    as_tensors = ImageFolder(tmp_path / "photos", target_transform=torch.tensor)
    split = random_split(whole, [10, 2], torch.Generator().manual_seed(0))[0]
    joined = Subset(ConcatDataset([other, split, Subset(other, [-1])]), torch.arange(19).flip(0))
    for data in (whole, split, joined, as_tensors, (split, [label for _, label in split])):
        assert shown(saved(data)) == RIGHT


def test_names_are_not_guessed(frame, saved, tmp_path, caplog):
    reversed_ = ImageFolder(tmp_path / "photos", target_transform=lambda number: 2 - number)
    assert shown(saved(Subset(reversed_, range(12)))) == {"ant": "2", "bee": "1", "cat": "0"}
    assert "go by number" in caplog.text
    with pytest.raises(UserError, match="joins data sets with different classes"):
        saved(reversed_ + ImageFolder(write_folder(tmp_path / "other", ["bee", "cat"])))
    with pytest.raises(UserError, match=r"Give its \.dataset"):
        saved(DataLoader(reversed_))


def test_hugging_face_data_sets(frame, saved):
    import datasets

    names = datasets.ClassLabel(names=["cat", "bee", "ant"])
    columns = {"photo_2": list(frame.path), "kind": names.str2int(list(frame.label)), "n": list(range(12))}
    features = datasets.Features(photo_2=datasets.Image(), kind=names, n=datasets.Value("int8"))
    data = datasets.Dataset.from_dict(columns, features).shuffle(0)
    usual = data.rename_column("photo_2", "image")
    undecoded = usual.cast_column("image", datasets.Image(decode=False))
    wrapped, streamed = Subset(data, range(11, 0, -1)), data.to_iterable_dataset()
    for form in (data, usual.with_format("torch"), undecoded, wrapped, streamed, (data["photo_2"], data["kind"])):
        assert shown(saved(form)) == RIGHT
    remapped = data.with_transform(lambda rows: rows | {"kind": [2 - number for number in rows["kind"]]})
    assert shown(saved(remapped)) == {"ant": "0", "bee": "1", "cat": "2"}
    features = datasets.Features(image=datasets.Image(), labels=datasets.List(names))
    several = datasets.Dataset.from_dict({"image": list(frame.path[:2]), "labels": [[0, 1], [1, 0]]}, features)
    assert [row["label"] for row in saved(several, multi_label=True)] == ["bee;cat"] * 2
    with pytest.raises(UserError, match="Give one split"):
        saved(datasets.DatasetDict(train=data))


def test_several_labels_an_image(frame, saved, tmp_path):
    paths, marks = frame.path[:4], pd.DataFrame({"sea": [1, 0, -1, 1], "boat": [1, 0, np.nan, 0]})
    named, numbered = ["boat;sea", "none", "", "sea"], ["0;1", "none", "", "0"]
    for data, expected in (
        ((paths, marks), named),
        (marks.assign(path=paths), named),
        ((paths, [["sea", "boat"], [], None, {"sea"}]), named),
        ((paths, torch.tensor(marks.to_numpy())), numbered),
        ((paths, marks.to_numpy().tolist()), numbered),
    ):
        assert [row["label"] for row in saved(data, multi_label=True)] == expected
        with pytest.raises(UserError, match="`multi_label`"):
            saved(data)
    for data, message in (
        ((paths, marks.fillna(0)), "row 2 .* 0 or 1 for every class"),
        ((paths, marks.rename(columns={"sea": "None"})), "'None' among its labels"),
    ):
        with pytest.raises(UserError, match=message):
            saved(data, multi_label=True)
    with pytest.raises(UserError, match="class folders"):
        fit(Path(paths[0]).parents[1], tmp_path / "run", multi_label=True)


@pytest.mark.parametrize("names", [["sea lion", "polar_bear"], ["bread, white", "rye"], ["+", "@home"]])
def test_names_come_back_from_the_saved_list_whole(frame, tmp_path, names):
    data = list(frame["path"][:2]), [[name] for name in names]
    listing = ProjectSettings().changed(tmp_path, data=data, multi_label=True).data
    assert [record.label for record in read_list(listing, multi_label=True)] == names


def test_a_correction_that_is_a_row_of_marks_is_refused(tmp_path):
    data = np.eye(4), [["a"], ["b"], ["a", "b"], []]
    with pytest.raises(UserError, match="a 0 or 1 for each class"):
        fit(data, tmp_path, multi_label=True, corrections={0: np.array([0, 0, 1, 1])})


def test_frames_and_records_name_their_columns_as_files_do(frame, saved):
    rows = pd.DataFrame({"File": frame.path[3:5], "species": frame.label[3:5], "is_valid": [False, True]})
    rows["Patient ID"], rows["outline"] = [7, 8], [[[1, 2, 3], [4]]] * 2
    for data in (rows, rows.to_dict("records")):
        assert [list(row.values())[1:] for row in saved(data)] == [["ant", "7", "train"], ["bee", "8", "val"]]
    assert [row["label"] for row in saved(pd.get_dummies(frame[3:5], columns=["label"], prefix="", prefix_sep=""))] == [
        "ant",
        "bee",
    ]
    with pytest.raises(UserError, match="could be in any of species, colour"):
        saved(rows.assign(colour=["red", "tan"]))
    assert [row["colour"] for row in saved(rows.assign(colour=["red", "tan"]), label_column="colour")] == ["red", "tan"]
