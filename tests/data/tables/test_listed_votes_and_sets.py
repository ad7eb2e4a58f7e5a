import numpy as np
import pytest
from PIL import Image

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.sources.features import features
from ssl_toolbox.data.sources.image_list import image_list
from ssl_toolbox.data.tables.corrections import correct_samples
from ssl_toolbox.data.tables.label_lists import read_list


@pytest.fixture
def write(tmp_path):
    for name in "abcde":
        Image.new("L", (4, 4)).save(tmp_path / f"{name}.png")
        Image.new("L", (4, 4)).save(tmp_path / f"{name}.bmp")

    def write(text, name="list.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


VOTES = "path,annotator,label\na.png,ann,cat\na.png,bo,dog\na.png,,cat\nb.png,bo,dog\nb.png,Bo,cat\nc.png,ann,\n"


def test_votes_reach_the_samples_and_held_out_lists_take_the_majority(write):
    source = image_list(write(VOTES), test=write(VOTES.replace("png", "bmp"), "test.csv"))
    assert (source.classes, source.annotators) == (["cat", "dog"], ["ann", "bo"])
    assert (source.train.labels.tolist(), source.test.labels.tolist()) == ([0, 0, -1], [0, 0])
    assert source.train.extras["votes"].tolist() == [[0, 0, 1], [0, -1, -1], [-1, -1, -1]]
    assert source.train.extras["voters"].tolist() == [[-1, 0, 1], [1, -1, -1], [-1, -1, -1]]


def test_a_correction_replaces_the_votes(write):
    answers, source = write("path,label\na.png,dog\n", "answers.csv"), image_list(write(VOTES))
    early, late = image_list(write(VOTES), corrections=answers), correct_samples(source.train, source.classes, answers)
    for samples in (early.train, late[0]):
        assert [vote for vote in samples.extras["votes"][0].tolist() if vote >= 0] == [1]
        assert (samples.extras["voters"][0] == -1).all()


def test_repeats_are_votes_only_if_some_disagree_and_ties_ignore_their_order(write):
    assert "votes" not in image_list(write("a.png,cat\na.png,cat\nb.png,dog\n")).train.extras
    rows = [f"{name}.png,{label}\n" for name in "abcde" for label in ("cat", "dog")]
    with pytest.raises(DataError, match=r"line 2: .*a.png is 'dog' here, but 'cat' on line 1.*'annotator'"):
        read_list(write("".join(rows)))
    rows *= 2
    forwards, backwards = (
        {each.path: each.label for each in read_list(write("".join(own)))} for own in (rows, rows[::-1])
    )
    assert forwards == backwards
    assert set(forwards.values()) == {"cat", "dog"}


JOINED = "path,label\na.png,dog;cat\nb.png,cat\nc.png,none\nd.png,\ne.png,dog\n"
ONE_HOT = "path,cat,dog\na.png,1,1\nb.png,1,0\nc.png,0,0\nd.png,,\ne.png,0,1\n"
SETS = {
    "semicolons": JOINED,
    "bars": JOINED.replace(";", " | "),
    "commas": JOINED.replace("dog;cat", '"dog, cat"'),
    "spaces": JOINED.replace(";", " "),
    "json": JOINED.replace("dog;cat", '"[""dog"", ""cat""]"').replace("none", "[]"),
    "numpy": JOINED.replace("dog;cat", "['dog' 'cat']"),
    "spelling": JOINED.replace("dog;cat", "Dog;cat;") + "e.png,dog\n",
    "a row a label": JOINED.replace(";", "\na.png,"),
    "no header": JOINED.replace(";", ",").removeprefix("path,label\n"),
    "one-hot": ONE_HOT,
    "floats": ONE_HOT.replace("1", "1.000e+00"),
    "plus and minus": ONE_HOT.replace("0", "-1"),
    "votes": "path,annotator,label\na.png,x,cat;dog\na.png,y,dog\na.png,z,cat\n"
    "b.png,x,cat\nc.png,x,none\nd.png,x,\ne.png,y,dog\n",
}
HOT = [[1, 1], [1, 0], [0, 0], [-1, -1], [0, 1]]


@pytest.mark.parametrize("form", SETS)
def test_each_form_of_label_sets_gives_the_same(write, form):
    file = write(SETS[form])
    assert [each.label for each in read_list(file, multi_label=True)] == ["cat;dog", "cat", "none", None, "dog"]
    source = image_list(file, test=write(SETS[form].replace("png", "bmp"), "test.csv"), multi_label=True)
    assert (source.classes, source.train.labels.tolist()) == (["cat", "dog"], HOT)
    assert source.test.labels.tolist() == HOT[:3] + HOT[4:]


@pytest.mark.parametrize("form", ["semicolons", "bars", "commas", "spaces", "json", "one-hot", "a row a label"])
def test_label_sets_without_the_key_are_refused(write, form):
    with pytest.raises(DataError, match="use `multi_label`"):
        read_list(write(SETS[form]))


def test_one_hot_rows_with_one_label_are_ordinary_but_flags_are_not_labels(write):
    assert [each.label for each in read_list(write("path,Sea lion,y,z\na.png,1,0,0\nb.png,0,1,0\n"))] == [
        "Sea lion",
        "y",
    ]
    assert [each.label for each in read_list(write("path,class,seen\na.png,1,0\nb.png,0,1\n"))] == ["1", "0"]


def test_a_stray_value_does_not_cost_a_one_hot_column(write):
    with pytest.raises(DataError, match="line 3: 'n/a' in the column 'cat' is neither 0 nor 1"):
        read_list(write(ONE_HOT.replace("b.png,1", "b.png,n/a")), multi_label=True)
    with pytest.raises(DataError, match="line 3: '' in the column 'cat' is neither 0 nor 1"):
        read_list(write(ONE_HOT.replace("b.png,1", "b.png,")), multi_label=True)


def test_spaces_part_labels_only_where_that_is_clear(write):
    plain = write("path,label\na.png,sea lion\nb.png,cat\n", "test.csv")
    with pytest.raises(DataError, match="line 2: 'sea lion' may be one label or two"):
        read_list(plain, multi_label=True)
    source = image_list(write("path,cat,sea lion\nc.png,1,1\n"), test=plain, multi_label=True)
    assert source.test.labels.tolist() == [[0, 1], [1, 0]]


def test_corrections_to_label_sets_are_checked_name_by_name(write):
    answers = write("path,label\na.png,None\nb.png,drop\nd.png,Cat;fox\n", "answers.csv")
    plain = image_list(write(JOINED), multi_label=True)
    source = image_list(write(JOINED), multi_label=True, corrections=answers, classes=["fox"])
    for samples, classes in ((source.train, source.classes), correct_samples(plain.train, plain.classes, answers)):
        assert classes == ["cat", "dog", "fox"]
        assert samples.labels.tolist() == [[0, 0, 0], [0, 0, 0], [1, 0, 1], [0, 1, 0]]
    with pytest.raises(DataError, match=r"line 4: 'fox' is not a class.*`classes`"):
        image_list(write(JOINED), multi_label=True, corrections=answers)
    with pytest.raises(DataError, match="line 2: 'dogs' is not a class, but 'dog' is"):
        correct_samples(plain.train, plain.classes, write("path,label\nd.png,cat;dogs\n", "answers.csv"))


def test_features_take_label_sets(tmp_path):
    np.savez(tmp_path / "f.npz", features=np.eye(5), labels=["dog;cat", "cat", "none", "", "dog"])
    source = features(tmp_path / "f.npz", test=tmp_path / "f.npz", multi_label=True)
    assert source.train.labels.tolist() == source.test.labels.tolist() == HOT


@pytest.mark.parametrize("name", ["worker", "group"])
def test_a_one_hot_class_may_be_called_like_another_kind_of_column(write, name):
    records = read_list(write(f"path,hat,{name}\na.png,1,1\nb.png,0,1\nc.png,1,0\n"), multi_label=True)
    assert [record.label for record in records] == [";".join(sorted(["hat", name])), name, "hat"]
    assert not any(record.votes or record.group for record in records)


def test_a_repeated_image_does_not_silently_make_joined_labels_one(write):
    with pytest.raises(DataError, match="line 2: 'haze water' may be one label or several"):
        read_list(write("path,label\na.png,haze water\nb.png,haze\nb.png,water\n"), multi_label=True)


def test_a_row_of_marks_is_not_taken_for_the_classes_0_and_1(write):
    with pytest.raises(DataError, match="a 0 or 1 for each class"):
        read_list(write('{"file_name": "a.png", "labels": [1, 0, 0]}\n', "metadata.jsonl"), multi_label=True)
