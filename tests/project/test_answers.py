"""Answers belong to pictures, whatever happens to their files, and a project remembers its settings."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import pytest
from support.fitting import fill, save, table

import ssl_toolbox
from ssl_toolbox import DataError, RunFolderError, UserError, export_data, fit
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.data.images import identity
from ssl_toolbox.probe.feature_index import FeatureIndex
from ssl_toolbox.project import project
from ssl_toolbox.testing.contract import first_difference

KINDS = {"red": "007", "green": "=blé", "blue": "NA"}


@pytest.fixture(scope="module")
def template(options, tmp_path_factory):
    """Six photos in each class folder, and IMG_0 to IMG_5 without labels, whose kinds take turns."""
    base = tmp_path_factory.mktemp("answers")
    for number, (name, kind) in enumerate(KINDS.items()):
        for n in range(6):
            save(base / f"photos/{name}/{name}{n}.png", kind, 100 * number + n)
        for n in (number, number + 3):
            save(base / f"photos/unlabeled/IMG_{n}.png", kind, 900 + n, spread=110)  # no near-duplicates
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path_factory.getbasetemp() / "features"))
        fit(base / "photos", base / "run", **options)
    return base


@pytest.fixture(autouse=True)
def here(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "project"))


def answer(**labels):
    return fit(out="run", corrections={next(Path("photos").rglob(f"{name}.png")): it for name, it in labels.items()})


def answered(run="run", **arguments):
    """What the next round takes for answers, by the path under photos/."""
    fit(out=run, **arguments)
    rows = [row for row in table(f"{run}/labels.csv") if row["source"] in ("corrected", "dropped")]
    return {row["path"].removeprefix("../photos/").removesuffix(".png"): row["label"] or "drop" for row in rows}


def move(old, new):
    os.renames(f"photos/{old}", f"photos/{new}")


def assert_the_recipe_repeats():
    again = ssl_toolbox.train("run/recipe.py", "again").out
    assert first_difference(read_checkpoint(again)["networks"], read_checkpoint("run")["networks"]) is None


def test_answers_follow_renumbered_pictures_and_never_land_on_new_ones():
    answer(IMG_0="red", IMG_1="green", IMG_2="drop")
    for old, new in (("IMG_0", "x"), ("IMG_1", "IMG_0"), ("x", "IMG_1"), ("IMG_2", "deeper/9")):
        move(f"unlabeled/{old}.png", f"unlabeled/{new}.png")
    save(Path("photos/unlabeled/IMG_2.png"), "007", 77)
    assert answered() == {"unlabeled/IMG_1": "red", "unlabeled/IMG_0": "green", "unlabeled/deeper/9": "drop"}


def test_an_answer_is_kept_aside_while_its_picture_is_away():
    answer(IMG_0="red")
    shutil.move("photos/unlabeled/IMG_0.png", "away.png")
    save(Path("photos/unlabeled/IMG_0.png"), "NA", 77)
    result = fit(out="run")
    assert (result.findings.answers_aside, result.findings.labeled) == ([("../photos/unlabeled/IMG_0.png", "red")], 18)
    assert "IMG_0.png" in Path("run/report.html").read_text("utf-8").partition("Answers kept aside")[2]
    shutil.move("away.png", "photos/unlabeled/back.png")
    assert answered() == {"unlabeled/back": "red"}


def test_a_move_to_another_class_is_a_later_answer_but_a_drop_stays():
    answer(red0="green", red1="drop", IMG_0="green")
    for old, new in (("red/red0", "blue/red0"), ("red/red1", "blue/red1"), ("unlabeled/IMG_0", "red/IMG_0")):
        move(f"{old}.png", f"{new}.png")
    assert answered() == {"blue/red0": "blue", "blue/red1": "drop", "red/IMG_0": "red"}
    move("blue/red0.png", "red/red0.png")
    assert answered()["red/red0"] == "red"


def test_renamed_and_swapped_class_folders_keep_their_answers():
    answer(red0="green", IMG_0="red", IMG_1="green", IMG_2="blue")
    for old, new in (("red", "x"), ("green", "red"), ("x", "green"), ("blue", "navy")):
        move(old, new)
    expected = {"green/red0": "red", "unlabeled/IMG_0": "green", "unlabeled/IMG_1": "red", "unlabeled/IMG_2": "navy"}
    assert answered() == expected
    assert_the_recipe_repeats()


def test_identical_files_share_a_label_but_not_a_drop():
    for name in ("a", "b"):
        shutil.copy("photos/unlabeled/IMG_0.png", f"photos/unlabeled/{name}.png")
    answer(a="red", b="drop")
    assert answered() == {"unlabeled/IMG_0": "red", "unlabeled/a": "red", "unlabeled/b": "drop"}
    move("unlabeled/b.png", "unlabeled/0.png")
    os.remove("photos/unlabeled/a.png")
    assert answered() == {"unlabeled/IMG_0": "red", "unlabeled/0": "drop"}
    assert_the_recipe_repeats()


@pytest.mark.parametrize("copied", [False, True])
def test_a_review_file_is_about_the_pictures_of_its_round(copied):
    file = Path(shutil.copy("run/to_label.csv", "mine.csv") if copied else "run/to_label.csv")
    fill(file, {"IMG_0.png": "red"})
    move("unlabeled/IMG_0.png", "unlabeled/moved.png")
    save(Path("photos/unlabeled/IMG_0.png"), "NA", 77)
    fit(out="run")
    assert answered(corrections=[file] * copied) == {"unlabeled/moved": "red"}


def test_a_file_that_is_given_again_overrules_nothing():
    Path("mine.csv").write_text("path,label\nphotos/unlabeled/IMG_0.png,green\nphotos/unlabeled/IMG_1.png,green\n")
    fit(out="run", corrections="mine.csv")
    answer(IMG_0="red")
    save(Path("photos/unlabeled/IMG_1.png"), "NA", 77)
    assert answered(corrections="mine.csv") == {"unlabeled/IMG_0": "red"}
    Path("mine.csv").write_text("path,label\nphotos/unlabeled/IMG_1.png,green\n")
    with pytest.raises(DataError, match=r"line 2 was read before, when .* was another picture"):
        fit(out="run", corrections="mine.csv")


def edit(file, labels, **dialect):
    fill(file, {Path(row["path"]).name: row["label"] for row in table(file)} | labels, **dialect)


def test_labels_csv_takes_answers_even_from_a_spreadsheet_that_held_an_earlier_round():
    stale = Path("run/labels.csv").read_bytes()
    edit("run/labels.csv", {"red0.png": "blue", "IMG_1.png": "drop"}, delimiter=";")
    assert answered() == {"red/red0": "blue", "unlabeled/IMG_1": "drop"}
    Path("run/labels.csv").write_bytes(stale)
    edit("run/labels.csv", {"IMG_2.png": "green"})
    assert answered() == {"red/red0": "blue", "unlabeled/IMG_1": "drop", "unlabeled/IMG_2": "green"}
    edit("run/corrections.csv", {"red0.png": "red"})
    assert answered()["red/red0"] == "red"


def test_answers_that_are_saved_during_a_round_apply_in_the_next(monkeypatch):
    def saving(*arguments, real=project.report_page):
        fill("run/to_label.csv", {"IMG_0.png": "red", "IMG_1.png": "green"})
        return real(*arguments)

    fill("run/to_label.csv", {"IMG_0.png": "red"})
    with monkeypatch.context() as patch:
        patch.setattr(project, "report_page", saving)
        assert answered() == {"unlabeled/IMG_0": "red"}
    shutil.rmtree("run/earlier-1")
    assert answered() == {"unlabeled/IMG_0": "red", "unlabeled/IMG_1": "green"}


def test_a_cell_that_is_emptied_again_is_no_answer():
    fill("run/to_label.csv", {"IMG_0.png": "red"})
    assert export_data("run", "exported")["red"] == 7
    fill("run/to_label.csv", {})
    assert answered() == {}


@pytest.mark.parametrize("columns", [["path", "label", "source", "confidence"], ["path", "label"]])
def test_labels_csv_may_be_rounded_or_lose_columns(columns):
    rows = [row | {"confidence": f"{float(row['confidence'] or 0):.2f}"} for row in table("run/labels.csv")]
    lines = [",".join(columns), *(",".join(row[name] for name in columns) for row in rows)]
    Path("run/labels.csv").write_text("\n".join(lines).replace("red0.png,red", "red0.png,blue"))
    assert answered() == answered() == {"red/red0": "blue"}


def test_a_sheet_that_stayed_open_while_a_class_was_renamed_gives_only_its_edits():
    fit(out="run")
    stale = Path("run/labels.csv").read_bytes()
    with project.Project.open(Path("run")) as opened:
        opened.log.append("Python", names=[(opened.labels().numbers["red"], "crimson")])
    fit(out="run")
    Path("run/labels.csv").write_bytes(stale.replace(b"blue0.png,blue", b"blue0.png,red"))
    assert answered() == {"blue/blue0": "crimson"}


def test_a_row_that_leaves_corrections_csv_takes_its_answer_back():
    answer(IMG_0="green", IMG_1="green", IMG_2="drop")
    answer(IMG_0="red")
    Path("run/corrections.csv").write_text(
        "path,label\n../photos/unlabeled/IMG_1.png,green\n../photos/unlabeled/IMG_2.png,\n"
    )
    assert answered() == {"unlabeled/IMG_1": "green"}


def test_a_file_of_a_much_earlier_round_is_read_too():
    answer(IMG_1="green")
    answer(IMG_2="blue")
    fill("run/earlier-1/to_label.csv", {"IMG_0.png": "red"})
    assert answered()["unlabeled/IMG_0"] == "red"


def renumber():
    move("red/red0.png", "red/z.png")
    move("red/red1.png", "red/red0.png")


def test_a_file_of_ones_own_is_about_the_pictures_of_the_time_when_it_was_saved():
    fit(out="run")
    Path("mine.csv").write_text("path,label\nphotos/red/red0.png,blue\n")
    os.utime("mine.csv", (time.time() - 1,) * 2)
    renumber()
    assert answered(corrections="mine.csv") == {"red/z": "blue"}


def test_a_new_project_takes_over_answers_by_their_pictures(options):
    answer(red0="blue")
    renumber()
    assert answered("new", data="photos", corrections="run/corrections.csv", **options) == {"red/z": "blue"}


def test_a_name_that_was_typed_before_two_folders_were_swapped_means_its_class_of_then():
    fill("run/to_label.csv", {"IMG_0.png": "red"})
    os.utime("run/to_label.csv", (time.time() - 1,) * 2)
    for old, new in (("red", "x"), ("green", "red"), ("x", "green")):
        move(old, new)
    assert answered() == {"unlabeled/IMG_0": "green"}


def test_a_renamed_folder_overrules_no_answer_beside_a_batch_or_under_a_used_name():
    save(Path("june/red/a.png"), "007", 700)
    fit(out="run", add="june")
    answer(red0="green", green0="red", IMG_2="blue")
    move("red", "rouge")
    assert answered()["rouge/red0"] == "green"
    shutil.rmtree("photos/blue")
    move("green", "blue")
    assert answered() == {"rouge/red0": "blue", "blue/green0": "red", "unlabeled/IMG_2": "blue (former)"}


def test_other_data_overrules_no_answer_and_a_refused_command_leaves_no_trace():
    answer(red0="green")
    export_data("run", "cleaned")
    log = Path("run/answers.jsonl").read_bytes()
    with pytest.raises(UserError, match="image_size"):
        fit("cleaned", "run", image_size=5, classes=["lily"])
    assert Path("run/answers.jsonl").read_bytes() == log
    fit("cleaned", "run")
    assert answered(data="photos") == {"red/red0": "green"}


def test_a_folder_stays_removed_when_the_data_moves_and_a_class_is_no_batch():
    fit(out="run", remove="photos/blue")
    os.rename("photos", "moved")
    assert list(fit("moved", "run").metrics["class_counts"]) == ["green", "red"]
    with pytest.raises(DataError, match="part of the data already"):
        fit(out="run", add="moved/red")
    with pytest.raises(UserError, match="no part of this project"):
        fit(out="run", remove="run")


@pytest.mark.parametrize("text", ["gren", "2-Jan", "#NAME?", "delete", "lily"])
def test_an_answer_that_names_no_class_is_refused_until_the_class_is_named(text, capsys):
    fill("run/to_label.csv", {"IMG_0.png": text})
    assert main(["fit", "--out", "run"]) == 2
    assert re.search(rf"line \d: '{re.escape(text)}' is not a class.* --classes\.", capsys.readouterr().err)
    assert answered(classes=[text]) == {"unlabeled/IMG_0": text}


def test_an_encoding_holds_for_the_answers_too(capsys):
    move("red", "красный")
    Path("mine.csv").write_text("path,label\nphotos/unlabeled/IMG_0.png,красный\n", "cp1251")
    assert main(["fit", "--out", "run", "--corrections", "mine.csv"]) == 2
    assert "Or give --encoding," in capsys.readouterr().err
    assert answered(corrections="mine.csv", encoding="cp1251") == {"unlabeled/IMG_0": "красный"}
    edit("run/labels.csv", {"IMG_3.png": "drop"})
    assert answered() == {"unlabeled/IMG_0": "красный", "unlabeled/IMG_3": "drop"}


def test_the_log_only_grows_and_says_when_and_how_each_answer_came():
    before = Path("run/answers.jsonl").read_bytes()
    fill("run/to_label.csv", {"IMG_0.png": "red"})
    answer(IMG_0="green")
    with open("run/answers.jsonl", "ab") as file:
        file.write(b'{"time": "a kill cut this sh')
    answer(IMG_1="green")
    after = Path("run/answers.jsonl").read_bytes()
    entries = [json.loads(line) for line in after.removeprefix(before).splitlines()]
    assert [(each["via"], each["time"][:2]) for each in entries] == [("to_label.csv", "20"), *[("Python", "20")] * 2]
    assert answered() == {"unlabeled/IMG_0": "green", "unlabeled/IMG_1": "green"}
    os.remove("run/answers.jsonl")
    with pytest.raises(RunFolderError, match=r"answers\.jsonl is missing"):
        fit(out="run")


def test_settling_an_image_keeps_its_votes(options):
    lines, mistakes = ["path,annotator,label"], [f"red{n}" for n in range(3)]
    for path in sorted(Path("photos").glob("[rgb]*/*.png")):
        lines += [f"{path},{name},{path.parent.name}" for name in ("ann", "bo")]
        lines += [f"{path},cy,blue"] * (path.stem in mistakes)
    Path("votes.csv").write_text("\n".join(lines))
    fit("votes.csv", "run")
    worst = answer(**dict.fromkeys(mistakes, "red")).findings.annotators[-1]
    assert (worst.name, worst.votes, worst.accuracy.value, worst.mistakes) == ("cy", 3, 0, [("red", "blue", 3)])
    assert_the_recipe_repeats()


def test_a_flag_changes_one_setting_and_the_others_stay(capsys):
    for n, (name, kind) in enumerate(KINDS.items()):
        save(Path(f"held/{name}/{n}.png"), kind, 700 + n)
        save(Path(f"pool/{n}.png"), kind, 800 + n)
    fit(out="run", test="held", unlabeled="pool", overrides="train trainer hops 4")
    assert main(["fit", "--out", "run", "--seed", "3", "--other-args", "train trainer clean False"]) == 0
    assert "The setting 'seed' changes from 0 to 3." in capsys.readouterr().err
    result = fit(out="run")
    assert (result.metrics["top1"], result.metrics["unlabeled"], result.metrics["seed"]) == (100, 9, 3)
    assert result.findings.recipe["Trainer"] == "Propagation(solve=True, hops=4, clean=False)"
    result = fit(out="run", remove=["held", "pool"], overrides="")
    assert ("top1" in result.metrics, result.metrics["unlabeled"]) == (False, 6)
    assert result.findings.recipe["Trainer"] == "Propagation(solve=True)"
    with pytest.raises(UserError, match="no project in this folder yet"):
        fit(out="nothing")


def test_batches_are_added_and_folders_taken_away():
    for n, path in enumerate(["june/red/a", "june/loose", "july/b", "august/day1/c"]):
        save(Path(f"{path}.png"), "007", 700 + n)
    with pytest.raises(DataError, match=r"no folder in .*august is named after a class \(day1\).*--add-unlabeled"):
        fit(out="run", add="august")
    flags = ["--add", "june", "--add", "july", "--add-unlabeled", "august", "--remove", "photos/blue"]
    assert main(["fit", "--out", "run", *flags]) == 0
    metrics = fit(out="run").metrics
    assert (metrics["class_counts"], metrics["unlabeled"]) == ({"green": 6, "red": 7}, 9)
    assert_the_recipe_repeats()
    shutil.rmtree("june")
    with pytest.raises(DataError, match=r"no longer there.*--remove"):
        fit(out="run")
    assert fit(out="run", add="photos/blue", remove="june").metrics["class_counts"] == dict.fromkeys(KINDS, 6)


def test_a_list_whose_paths_start_from_the_working_directory_opens_from_anywhere(monkeypatch):
    Path("lists").mkdir()
    Path("lists/all.csv").write_text("".join(f"{p},{p.parent.name}\n" for p in Path("photos").glob("[rg]*/*.png")))
    out = fit("lists/all.csv", "run").out.absolute()
    monkeypatch.chdir("photos")
    assert fit(out=out).metrics["class_counts"] == {"green": 6, "red": 6}


def test_a_repeated_round_changes_no_file_and_exports_leave_with_theirs():
    def contents():
        return {
            path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file() and ".cache" not in path.parts
        }

    fit(out="run")
    Path("run/model.onnx").write_bytes(b"exported")
    before = contents()
    Path("run/.labels.csv.999999999.partial").write_bytes(b"left by a kill")
    fit(out="run")
    assert contents() == before
    answer(IMG_0="amber")
    assert [path.parent.name[:8] for path in Path("run").rglob("*.onnx")] == ["earlier-"]


def test_unchanged_files_and_the_feature_index_are_not_read_or_computed_again(monkeypatch):
    monkeypatch.setattr(identity, "_SETTLED_NS", 0)
    fit(out="run")
    read, real = [], identity.content_key
    monkeypatch.setattr(identity, "content_key", lambda path: read.append(Path(path).name) or real(path))
    with monkeypatch.context() as patch:
        patch.setattr(FeatureIndex, "__init__", lambda *_: pytest.fail("the index was computed again"))
        assert (answer(IMG_0="red").metrics["unlabeled"], read) == (5, [])
    status = os.stat("photos/unlabeled/IMG_0.png")
    Path("photos/unlabeled/IMG_0.png").write_bytes(Path("photos/unlabeled/IMG_0.png").read_bytes()[:-1] + b"\0")
    os.utime("photos/unlabeled/IMG_0.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert answered() == {}, "an edit that keeps the size and the time is noticed"
