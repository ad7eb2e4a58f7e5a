"""Each tool's export of the same few images gives what the clean list gives."""

import csv
import json
import shutil

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.faces.pair_lists import read_pairs
from ssl_toolbox.data.sources.image_folder import image_folder
from ssl_toolbox.data.sources.image_list import image_list
from ssl_toolbox.data.tables.label_lists import read_list

LABELS = {"1": "cat", "2": "sea lion", "my 3": "cat", "4": None}
CLASSES = ["cat", "sea lion"]
ENTRIES = [{"file_name": f"images/{name}.png", "label": label} for name, label in LABELS.items()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path / "cache"))
    (tmp_path / "set/images").mkdir(parents=True)
    for shade, name in enumerate(LABELS):
        Image.new("L", (2, 2), shade).save(tmp_path / f"set/images/{name}.png")
    return tmp_path / "set"


def as_csv(file, entries):
    with file.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, entries[0])
        writer.writeheader()
        writer.writerows(entries)
    return file


def as_text(file, text):
    file.write_text(text)
    return file


def as_parquet(file, entries, features=None):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(entries, metadata=metadata), file)
    return file


def packed(folder, file="all.parquet", part=slice(None), named=True):
    names = CLASSES[::-1]
    entries = [
        {
            "image": {"bytes": (folder / each["file_name"]).read_bytes(), "path": each["file_name"] if named else None},
            "label": names.index(each["label"]) if each["label"] else -1,
        }
        for each in ENTRIES[part]
    ]
    return as_parquet(folder / file, entries, {"label": {"names": names, "_type": "ClassLabel"}})


def workbook(folder, rows=None):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in rows or [["Our animals"], [], ["Photo", "Class"], *(list(each.values()) for each in ENTRIES)]:
        sheet.append(row)
    book.save(folder / "list.xlsx")
    return folder / "list.xlsx"


def annotation(person, *choices, **more):
    result = {"from_name": "choice", "to_name": "image", "type": "choices", "value": {"choices": choices}}
    return {"completed_by": person, "result": [result], "was_cancelled": False} | more


def tasks(folder, address):
    content = [
        {
            "data": {"image": address.format(name.replace(" ", "%20"))},
            "annotations": [annotation(1, label)] * bool(label) + [annotation(2, "dog", was_cancelled=True)],
            "predictions": [annotation(None, "dog")],
        }
        for name, label in LABELS.items()
    ]
    return as_text(folder / "project.json", json.dumps(content, indent=1))


def flat_tasks(labels=LABELS):
    rest = {"annotation_id": 7, "annotator": 1, "created_at": "2024-01-01T10:00:00Z", "id": 3, "lead_time": 1.5}
    return [
        rest | {"choice": label, "image": f"/data/local-files/?d=set/images/{n}.png"} for n, label in labels.items()
    ]


def roboflow(folder):
    text = "filename, Unlabeled, cat, sea lion\n"
    for name, label in LABELS.items():
        shutil.move(folder / f"images/{name}.png", folder / (copy := f"{label}_png.rf.{name[-1] * 32}.png"))
        text += ", ".join([copy, *(str(int(label == each)) for each in (None, *CLASSES))]) + "\n"
    return as_text(folder / "_classes.csv", text)


BESIDE_THE_IMAGES = {
    "metadata.csv": lambda folder: as_csv(folder / "metadata.csv", ENTRIES),
    "metadata.jsonl": lambda folder: as_text(folder / "metadata.jsonl", "\n".join(map(json.dumps, ENTRIES))),
    "metadata.parquet": lambda folder: as_parquet(folder / "metadata.parquet", ENTRIES),
    "roboflow": roboflow,
}
FORMATS = BESIDE_THE_IMAGES | {
    "json": lambda folder: as_text(folder / "list.json", json.dumps(ENTRIES)),
    "parquet with bytes": packed,
    "parquet with nameless bytes": lambda folder: packed(folder, named=False),
    "xlsx": workbook,
    "label studio, local": lambda folder: tasks(folder, "/data/local-files/?d=home/me/images/{}.png"),
    "label studio, cloud": lambda folder: tasks(folder, "s3://bucket/images/{}.png"),
    "label studio, csv": lambda folder: as_csv(folder / "project.csv", flat_tasks()),
    "label studio, json-min": lambda folder: as_text(folder / "project.json", json.dumps(flat_tasks())),
}
WITH_ROOT = {
    "kaggle": lambda folder: as_csv(folder / "train.csv", [{"id": n, "breed": label} for n, label in LABELS.items()]),
    "kaggle, reordered": lambda folder: as_csv(
        folder / "train.csv", [{"": 1 + n, "label": label, "key": key} for n, (key, label) in enumerate(LABELS.items())]
    ),
    "label studio, uploads": lambda folder: tasks(folder, "http://localhost:8080/data/upload/3/0a1b2c3d-{}.png"),
}


def contents(samples):
    return [(samples.input(n).convert("L").getpixel((0, 0)), int(samples.labels[n])) for n in range(len(samples))]


CLEAN = [(0, 0), (1, 1), (2, 0), (3, -1)]


@pytest.mark.parametrize("name", FORMATS | WITH_ROOT)
def test_each_format_gives_the_clean_result(folder, name):
    file, root = (FORMATS | WITH_ROOT)[name](folder), folder / "images" if name in WITH_ROOT else None
    source = image_list(file, root=root)
    assert (source.classes, contents(source.train)) == (CLASSES, CLEAN)


@pytest.mark.parametrize("name", BESIDE_THE_IMAGES)
def test_a_folder_is_labelled_by_its_list_and_may_hold_splits(folder, tmp_path, name):
    BESIDE_THE_IMAGES[name](folder)
    for split in ("train", "valid"):
        shutil.copytree(folder, tmp_path / "whole" / split)
    for source in (image_folder(folder, unsorted=True), image_folder(tmp_path / "whole", unsorted=True)):
        assert (source.classes, contents(source.train)) == (CLASSES, CLEAN)
    assert contents(source.val) == CLEAN[:3]


def test_one_list_may_label_several_splits(folder, caplog):
    for split in ("train", "test"):
        shutil.copytree(folder / "images", folder / split)
    entries = [
        each | {"file_name": each["file_name"].replace("images", to)} for to in ("train", "test") for each in ENTRIES
    ]
    as_csv(folder / "metadata.csv", entries)
    source = image_folder(folder)
    assert (contents(source.train), contents(source.test)) == (CLEAN, CLEAN[:3])
    assert f"no class, split or table: {folder / 'images/1.png'}" in caplog.text


@pytest.mark.parametrize("form", ["data/{}-0000{}.parquet", "plain_text/{}-{}.parquet", "default/{}/000{}.parquet"])
def test_a_folder_of_parquet_parts(folder, form):
    for split, number, part in (
        ("train", 0, slice(2)),
        ("train", 1, slice(2, 4)),
        ("eval", 0, slice(1)),
        ("dev", 0, slice(3, 4)),
    ):
        (folder / form.format(split, number)).parent.mkdir(parents=True, exist_ok=True)
        packed(folder, form.format(split, number), part, named=split == "train")
    shutil.copy(folder / "images/1.png", folder / "thumbnail.png")
    shutil.rmtree(folder / "images")
    source = image_folder(folder, unsorted=True)
    assert (source.classes, contents(source.train), contents(source.test)) == (CLASSES, CLEAN, CLEAN[:1])
    assert (source.val, len(source.unlabeled)) == (None, 1), "a split whose labels are all -1 has none"
    shutil.copy(folder / form.format("eval", 0), folder / "extra.parquet")
    with pytest.raises(DataError, match=r"extra\.parquet is not named after a split"):
        image_folder(folder)


def test_unlabeled_adds_to_the_folder_of_that_name(folder, tmp_path):
    for name in ("cat", "unlabeled"):
        shutil.copytree(folder / "images", tmp_path / "sorted" / name)
    assert len(image_folder(tmp_path / "sorted", unlabeled=folder).unlabeled) == 8
    assert len(image_folder(tmp_path / "sorted", unlabeled=tmp_path / "sorted/unlabeled").unlabeled) == 4


def test_roboflows_copies_share_a_group(folder):
    assert image_list(roboflow(folder)).train.extras["group"].tolist() == [0, 1, 0, 2]


def test_label_studios_annotators_vote_and_may_choose_several(folder):
    votes = [annotation({"id": 1, "email": "ann@example.org"}, "cat"), annotation(2, "sea lion"), annotation(3, "cat")]
    file = as_text(folder / "project.json", json.dumps([{"data": {"image": "images/1.png"}, "annotations": votes}]))
    assert read_list(file)[0].votes == (("ann@example.org", "cat"), ("2", "sea lion"), ("3", "cat"))
    file = as_csv(folder / "project.csv", flat_tasks({"1": json.dumps({"choices": CLASSES}), "2": "sea lion"}))
    assert [each.label for each in read_list(file, multi_label=True)] == ["cat;sea lion", "sea lion"]


def exports(folder, data, control, choices, image="/data/upload/3/0a1b2c3d-{}.png"):
    """Label Studio's JSON, JSON-MIN and CSV of two images, of which the second has no annotation."""
    result = {"from_name": control, "type": "choices", "value": {"choices": [choices]}}
    images = [{"image": image.format(name)} | data for name in ("1", "my_3")]
    tasks = [{"data": images[0], "annotations": [annotation(1, result=[result])]}, {"data": images[1]}]
    rest = {"annotator": 1, "annotation_id": 7, "history": [{"action": "submitted"}], "lead_time": 1.5}
    flat = [images[0] | {"id": 1, control: choices} | rest, images[1] | {"id": 2}]
    own = [{f"_data_{key}" if key == control else key: cell for key, cell in each.items()} for each in images]
    cells = {
        key: cell if isinstance(cell, str) else json.dumps(cell) for key, cell in (rest | {control: choices}).items()
    }
    rows = [dict(sorted((own[0] | cells).items())), own[1]]
    return (
        as_text(folder / "a.json", json.dumps(tasks)),
        as_text(folder / "b.json", json.dumps(flat)),
        as_csv(folder / "c.csv", rows),
    )


@pytest.mark.parametrize(
    ("data", "control", "choices", "label"),
    [
        ({"category": "batch 1"}, "animal", "cat", "cat"),
        ({"label": "old"}, "choice", "cat", "cat"),
        ({"label": "old"}, "label", "cat", "cat"),
        ({}, "choice", ["pet", "cat"], "pet/cat"),
    ],
)
@pytest.mark.parametrize("image", ["/data/upload/3/0a1b2c3d-{}.png", "upload/3/0a1b2c3d-{}.png"])
def test_label_studios_exports_agree_whatever_a_tasks_own_fields_are(folder, data, control, choices, label, image):
    for file in exports(folder, data, control, choices, image):
        assert [(each.path.name, each.label) for each in read_list(file)] == [("1.png", label), ("my 3.png", None)]


def test_a_flat_export_that_cannot_tell_its_answers_from_its_data_is_refused(folder):
    file = as_csv(folder / "project.csv", [each | {"label": "old"} for each in flat_tasks({"1": "cat"})])
    with pytest.raises(DataError, match="could be in any of choice, label"):
        read_list(file)
    assert read_list(file, label_column="choice")[0].label == "cat"


def test_one_persons_latest_answer_counts(folder):
    votes = [annotation(1, "cat", "fox", updated_at="2024-02-01"), annotation(1, "dog", updated_at="2024-01-01")]
    file = as_text(folder / "project.json", json.dumps([{"data": {"image": "images/1.png"}, "annotations": votes}]))
    assert read_list(file, multi_label=True)[0].votes == (("1", "cat;fox"),)


def test_a_workbook_with_two_sheets_of_images_needs_one_named(folder):
    book = openpyxl.load_workbook(file := workbook(folder))
    book.create_sheet("Old").append(["images/1.png", "dog"])
    book.save(file)
    with pytest.raises(DataError, match=r"has the sheets Sheet1, Old.*`sheet`"):
        read_list(file)
    assert [each.label for each in read_list(file, sheet="old")] == ["dog"]


BOXES = annotation(1, result=[{"type": "rectanglelabels"}])
UPLOADS = [{"data": {"image": f"/data/upload/1/{digit * 8}-1.png"}} for digit in "ab"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("coco.json", '{"images": [], "annotations": []}', "unknown format"),
        ("list.jsonl", '{"file_name": "1.png"}\n{"file_name": \n', "line 2: this is not JSON"),
        ("list.jsonl", '{"file_name": "1.png", "objects": {"bbox": []}}', "not a label of a whole image"),
        ("list.xlsx", "path,label", "as an Excel workbook"),
        ("list.parquet", "path,label", "as Parquet"),
        ("boxes.json", json.dumps([UPLOADS[0] | {"annotations": [BOXES]}]), "holds rectanglelabels, but no labels"),
        ("namesakes.json", json.dumps(UPLOADS), "would both be"),
    ],
)
def test_what_is_no_export_of_labels_is_called_that(folder, name, content, message):
    with pytest.raises(DataError, match=message):
        read_list(as_text(folder / name, content), folder / "images")


PAIRS = [("images/1.png", "images/my 3.png", True), ("images/1.png", "images/2.png", False)]


@pytest.mark.parametrize(
    ("top", "form"),
    [
        ("", "{a} {b} {same:d}"),
        ("", "{a},{b},{same:.1f}"),
        ("", "{a},{b},{same:d},checked"),
        ("Our pairs\n\n# first,second\n", "{same};{a};{b}"),
        (",img1,img2,seen,is_same\n", "{n},{a},{b},1,{same}"),
    ],
)
def test_pair_lists_take_the_same_forms(folder, top, form):
    text = top + "\n".join(form.format(a=a, b=b, same=same, n=n) for n, (a, b, same) in enumerate(PAIRS))
    assert [(*pair.paths, pair.same) for pair in read_pairs(as_text(folder / "pairs.csv", text))] == PAIRS


def test_pair_lists_take_the_same_formats(folder):
    entries = [dict(zip(("a", "b", "same"), pair, strict=True)) for pair in PAIRS]
    for file in (workbook(folder, PAIRS), as_parquet(folder / "pairs.parquet", entries)):
        assert [(*pair.paths, pair.same) for pair in read_pairs(file)] == PAIRS
