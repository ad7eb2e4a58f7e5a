import argparse
import codecs
import csv
import io

import numpy as np
import pytest
from PIL import Image
from support.harness import tiny

from ssl_toolbox import ConfigError, DataError, RunFolderError, load, train
from ssl_toolbox.cli import deploying
from ssl_toolbox.core.checkpoint import read_checkpoint, write_checkpoint
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.deploy.predict import predict


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tiny(), tmp_path_factory.mktemp("predict") / "run").out


@pytest.fixture
def images(tmp_path):
    paths = [tmp_path / "new" / name for name in ("a.png", "b c.JPG", "deep/er/é.png")]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(60 + 90 * number, size=(12, 12 + 5 * number, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path)
    return paths


def rows_of(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def command(*arguments):
    parser = argparse.ArgumentParser()
    deploying.add_commands(parser.add_subparsers())
    options = parser.parse_args(map(str, arguments))
    options.run(options)


def changed(run, path, **preprocessing):
    stored = read_checkpoint(run)
    write_checkpoint(path, stored | {"preprocessing": stored["preprocessing"] | preprocessing})
    return path


def test_rows_agree_with_the_predictor_and_an_unreadable_image_shifts_nothing(run, images, tmp_path, warnings_logged):
    (broken := tmp_path / "new/b.png").write_text("not an image")
    result = predict(run, tmp_path / "new", tmp_path / "out.csv", top=2)
    expected = load(run).probabilities(images).topk(2)
    assert [row["path"] for row in result.rows] == list(map(str, images))
    assert [[int(row["label"]), int(row["label_2"])] for row in result.rows] == expected.indices.tolist()
    chances = [[row["confidence"], row["confidence_2"]] for row in result.rows]
    np.testing.assert_allclose(chances, expected.values, atol=1e-6)
    assert list(result.unreadable) == [str(broken)]
    assert str(broken) in warnings_logged()
    header, *rows = rows_of(tmp_path / "out.csv")
    assert header == ["path", "label", "confidence", "label_2", "confidence_2"]
    assert [row[:3] for row in rows] == [[row["path"], row["label"], f"{row['confidence']:.4f}"] for row in result.rows]


def test_a_list_needs_no_usable_labels_and_may_name_a_vanished_file(run, images, tmp_path):
    (listed := tmp_path / "list.csv").write_text("x;path;y\n1;new\\b c.JPG;2\n3;new/gone.png;4\n5;new/a.png;6\n")
    result = predict(run, [listed, images[2], images[0]])
    assert [row["path"] for row in result.rows] == [str(images[number]) for number in (1, 0, 2)]
    assert list(result.unreadable) == [str(tmp_path / "new/gone.png")]


def test_standard_output_holds_the_rows_and_nothing_else(run, images, tmp_path, capsys):
    for number in range(40):  # more than a batch
        (tmp_path / f"new/copy{number}.png").write_bytes(images[0].read_bytes() if number else b"")
    command("predict", run, tmp_path / "new")
    printed = capsys.readouterr()
    command("predict", run, tmp_path / "new", "--out", tmp_path / "out.csv")
    rows = list(csv.reader(io.StringIO(printed.out)))
    assert rows[0] == ["path", "label", "confidence"]
    assert len(rows) == 43
    assert rows == rows_of(tmp_path / "out.csv")
    assert "copy0.png" in printed.err
    assert "skipped 1 of 43" in printed.err


def test_a_pipeline_that_fixes_no_size_takes_mixed_sizes(run, images, tmp_path):
    checkpoint = changed(run, tmp_path / "any_size.pth", size=None)
    expected = [load(checkpoint).probabilities(image).max().item() for image in images]
    assert [row["confidence"] for row in predict(checkpoint, images).rows] == pytest.approx(expected, abs=1e-6)


def test_mistakes_are_named_and_lose_nothing(run, images, tmp_path):
    (out := tmp_path / "out.csv").write_text("path,label,confidence\nnew/a.png,1,1\n")
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.png").touch()
    for given, message in [("typo", "no file or folder"), ("empty", "has no images"), ("bad.png", "no readable image")]:
        with pytest.raises(DataError, match=message):
            predict(run, tmp_path / given, out)
    with pytest.raises(DataError, match="trained on tensors"):
        predict(changed(run, tmp_path / "tensors.pth", mode=None), images, out)
    with pytest.raises(ConfigError, match="from 1 to the number of classes, 10"):
        predict(run, images, out, top=11)
    with pytest.raises(ConfigError, match="would be lost"):
        predict(run, out, out)
    with pytest.raises(ConfigError, match=r"ends in \.csv"):
        predict(run, images, images[0])
    with pytest.raises(RunFolderError, match="cannot write"):
        predict(run, images, tmp_path / "absent/out.csv")
    assert out.read_text() == "path,label,confidence\nnew/a.png,1,1\n"


def test_csv_cells_stay_what_they_were(tmp_path):
    texts = ["007", "1.0", "NA", "it's", "'quoted'", 'a,"b"\nc', "a\rb"]
    formulas = ["=1+1", "+x", "-1", "@x", "\tx", "\rx", "'=x", "''-x"]
    write_csv(path := tmp_path / "cells.csv", ["cell"], [[*texts], [*formulas], [-0.5, np.float32(2 / 3), -3, None]])
    assert rows_of(path) == [["cell"], texts, [f"'{text}" for text in formulas], ["-0.5000", "0.6667", "-3", ""]]
    assert path.read_bytes().startswith(b"cell\n")


def test_only_a_csv_that_needs_a_byte_order_mark_has_one(tmp_path):
    write_csv(path := tmp_path / "cells.csv", ["cell"], iter([["a"], ["\udcff.jpg"], ["猫"]]))
    assert path.read_bytes() == codecs.BOM_UTF8 + "cell\na\n\\udcff.jpg\n猫\n".encode()
