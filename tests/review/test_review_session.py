import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import fitting
from support.fitting import fill
from support.reviewing import BLUE, GREEN, RED, full_disk, on_disk

from ssl_toolbox import RunFolderError, UserError, export_data, fit, load, review, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.project.project import Project
from ssl_toolbox.project.settings import ProjectSettings
from ssl_toolbox.review.stopping_rule import Left, verdict
from ssl_toolbox.testing.contract import first_difference


def refit(run, **options):
    return fit(out=run, **options)


def undone(tab):
    """The label that its last action's image has again."""
    reply = tab.undo().json
    return next(tile["label"] for tile in tab.tiles_of(reply["page"]).values() if tile["id"] in reply["images"])


def test_the_queues_hold_what_the_model_found(run, served):
    with served(run) as (_, tab, _):
        suspects = tab.tiles("suspects")
        assert [suspects["wrong0.png"][key] for key in ("label", "suggested", "alternative")] == [RED, BLUE, RED]
        assert suspects["wrong1.png"]["suggested"] == GREEN
        assert [tile["label"] for tile in tab.tiles("next").values()] == [None] * 30
        assert next(iter(tab.tiles("class", number=tab.numbers()[RED]))) == "wrong0.png"
        assert list(tab.tiles("class", number=tab.numbers()[RED], order="sure"))[-1] == "wrong0.png"
        assert {name[:2] for name in tab.tiles("class", number=tab.numbers()[GREEN], part="predicted")} == {"u1"}
        assert set(tab.tiles("search", text="WRONG")) == {"wrong0.png", "wrong1.png"}
        assert not tab.tiles("search", text="project"), "only the names that are shown count"
        details = tab.get(f"api/details/{suspects['wrong0.png']['id']}").json
        assert [each["label"] for each in details["nearest"]] == [[2]] * 6


def test_after_the_flagged_labels_come_the_doubted_ones_and_a_count_of_what_may_remain(run, served):
    with served(run) as (session, tab, _):
        found, doubted = session.predictions.table, [tab.tile(f"g0-0{n}.png")["id"] for n in range(4)]
        found.doubted[:], found.wrong[:] = False, 0
        found.wrong[doubted] = 0.3, 0.005, 0.9, 0.8
        found.right[:] = 1 - found.wrong
        session._draw()
        suspects = tab.tiles("suspects")
        assert list(suspects) == ["g0-02.png", "g0-03.png", "g0-00.png"]
        assert {tile["suggested"] for tile in suspects.values()} == {RED}, "Enter must keep a label that is not flagged"
        assert session.state()["errorsLeft"].startswith("About 2 errors may remain")


def test_of_copies_one_is_kept_whichever_tab_drops_first(run, served):
    with served(run) as (_, tab, other):
        kept, copy = tab.tiles("duplicates").values()
        assert {Path(each["name"]).name for each in (kept, copy)} == {"g2-00.png", "twin.png"}
        tab.answer("twin.png", RED)
        assert tab.tile("g2-00.png")["label"] == RED, "identical files share a label"
        tab.undo()
    Image.open(run.parent / "photos/NA/g2-00.png").save(run.parent / "photos/NA/twin.png", compress_level=1)
    with served(run) as (_, tab, other):
        tab.answer("twin.png", RED)
        assert tab.get("api/page", queue="duplicates").json["groups"][0]["kind"] == "conflict"
        kept, copy = tab.tiles("duplicates").values()
        other.answer(kept, "drop")
        assert "its copy was dropped" in tab.answer(copy, "drop", keeps=kept["id"]).json["refused"][str(copy["id"])]
        assert not tab.tiles("duplicates")


def test_fit_reads_the_answers_and_no_source_file_changes(run, served):
    before = {path: path.read_bytes() for path in (run.parent / "photos").rglob("*.*")}
    answers = {"wrong0.png": BLUE, "u1-00.png": GREEN, "twin.png": "drop"}
    with served(run) as (_, tab, _):
        for name, label in answers.items():
            tab.answer(name, label)
            assert tab.tile(name)["label"] == on_disk(run)[name] == label
        with pytest.raises(RunFolderError, match="another run or review"):
            refit(run)
    refit(run)
    assert on_disk(run, "corrections.csv") == answers
    assert {path: path.read_bytes() for path in before} == before


def test_undo_restores_the_earlier_label_even_after_a_restart(run, served):
    with served(run) as (_, tab, _):
        for name, label in (("wrong0.png", GREEN), ("wrong0.png", BLUE), ("g0-01.png", "drop"), ("g0-01.png", BLUE)):
            tab.answer(name, label)
        assert undone(tab) == "drop"
    with served(run) as (_, tab, _):
        assert [undone(tab) for _ in range(3)] == [RED, GREEN, RED]
        assert on_disk(run) == {}
        assert "nothing to undo" in tab.undo().json["error"]


def test_skipped_images_stay_away_until_they_are_asked_for(run, served):
    with served(run) as (_, tab, _):
        tab.answer("wrong0.png", "skip", "suspects")
    with served(run) as (_, tab, _):
        assert "wrong0.png" not in tab.tiles("suspects")
        assert (list(tab.tiles("skipped")), tab.state()["unsaved"]) == (["wrong0.png"], False)
        tab.post("unskip", queue="suspects")
        assert "wrong0.png" in tab.tiles("suspects")
        assert on_disk(run) == {}


def test_a_tab_neither_overwrites_nor_undoes_what_another_did(run, served):
    with served(run) as (_, tab, other):
        stale = other.tile("wrong0.png")
        tab.answer("wrong0.png", BLUE)
        assert other.state()["undo"] is None
        assert other.answer(stale, BLUE).json["refused"] == {}
        assert "another tab" in other.answer(stale, GREEN).json["refused"][str(stale["id"])]
        assert on_disk(run) == {"wrong0.png": BLUE}
        assert other.answer("wrong0.png", GREEN).json["refused"] == {}
        entry = tab.state()["undo"]
        assert list(tab.undo().json["refused"]) == [str(stale["id"])]
        assert "undone already" in tab.post("undo", entry=entry).json["error"], "a request that comes twice"
        assert on_disk(run) == {"wrong0.png": GREEN}


def test_a_full_disk_changes_nothing_and_says_so(run, served):
    with served(run) as (session, tab, _):
        tab.answer("wrong0.png", BLUE)
        with full_disk():
            for reply in (tab.answer("wrong1.png", GREEN), tab.create("new")):
                assert reply.status_code == 507
                assert "Free some space" in reply.json["error"]
            tab.post("save")
            session.settle()
        assert "No space left" in tab.state()["problems"]["save"]
        assert (tab.tile("wrong1.png")["label"], list(tab.classes())) == (BLUE, [RED, GREEN, BLUE])
        tab.answer("u0-00.png", RED)
        assert on_disk(run) == {"wrong0.png": BLUE, "u0-00.png": RED}


def test_answers_go_on_during_a_save_and_can_be_undone_after_it(run, served, monkeypatch):
    started, may_go, save = threading.Event(), threading.Event(), Project.save
    monkeypatch.setattr(Project, "save", lambda *given: (started.set(), may_go.wait(60), save(*given)))
    with served(run) as (session, tab, _):
        seen = tab.tile("u2-05.png")
        tab.answer("g0-00.png", "drop")
        tab.post("save")
        started.wait(60)
        tab.answer(seen, BLUE)
        assert tab.tile("u2-05.png")["label"] == BLUE
        may_go.set()
        session.settle()
        state = tab.state()
        assert (state["saves"], state["unsaved"], state["problems"]) == (1, True, {})
        assert (on_disk(run, "corrections.csv"), list(tab.tiles("answers"))) == ({"g0-00.png": "drop"}, ["u2-05.png"])
        assert tab.get("report").data == (run / "report.html").read_bytes()
        assert (undone(tab), tab.state()["unsaved"]) == (None, False)
        assert (undone(tab), tab.state()["unsaved"], tab.tiles("answers")) == (RED, True, {})


def test_a_table_saved_during_a_review_counts_after_the_answers_before_it(run, served):
    with served(run) as (_, tab, _):
        tab.answer("wrong0.png", GREEN)
        fill(run / "label_issues.csv", {"wrong0.png": BLUE, "wrong1.png": RED})
        tab.post("unskip")
        tab.answer("wrong1.png", GREEN)
        assert [tab.tile(name)["label"] for name in ("wrong0.png", "wrong1.png")] == [BLUE, GREEN]


def test_a_picture_that_is_replaced_during_a_review_is_neither_shown_nor_answered(run, served):
    with served(run) as (_, tab, _):
        tile = tab.tile("u0-00.png")
        shutil.copy(run.parent / "unsorted/u1-00.png", run.parent / "photos/unlabeled/u0-00.png")
        assert tab.get(f"image/{tile['id']}/small").status_code == 404
        assert tab.answer(tile, GREEN).json["refused"] == {str(tile["id"]): "Its file has changed or gone"}
        assert on_disk(run) == {}


def test_names_can_be_swapped_and_reused(run, served, tmp_path):
    with served(run) as (session, tab, other):
        tab.answer("u0-00.png", RED)
        stale, red = other.tile("u0-01.png"), other.numbers()[RED]
        for old, new in ((RED, "spare"), (GREEN, RED), ("spare", GREEN), (BLUE, "sky")):
            tab.rename(old, new)
        other.answer(stale, [red])
        assert other.tile("u0-01.png")["label"] == GREEN, "a tab that is behind means the class, not its name"
        tab.create(BLUE)
        tab.answer("u2-00.png", BLUE)
        assert tab.classes() == {GREEN: 23, RED: 20, "sky": 22, BLUE: 1}
        assert [tab.undo().status_code for _ in range(3)] == [200] * 3
        assert tab.classes() == {GREEN: 23, RED: 20, BLUE: 22}
        tab.rename(BLUE, "sky")
        other.create(BLUE)
        assert "taken that name" in tab.undo().json["error"]
        tab.answer("u2-00.png", BLUE)
    with served(run) as (session, tab, _):
        assert tab.state()["unsaved"]
        tab.post("save")
        session.settle()
    assert load(run).predict([run.parent / f"unsorted/u{n}-00.png" for n in (0, 1)]) == [GREEN, RED]
    again = train(run / "recipe.py", tmp_path / "again").out
    assert first_difference(read_checkpoint(again)["networks"], read_checkpoint(run)["networks"]) is None


def test_no_code_is_run_from_a_folder(run, served):
    settings = json.loads((run / "fit_plan.json").read_text()) | {"overrides": "custom_imports imports [absent]"}
    (run / "fit_plan.json").write_text(json.dumps(settings))
    with served(run) as (_, tab, _):
        assert tab.state()["hasModel"]


def test_filled_in_tables_are_taken_in_and_the_page_has_the_last_word(run, served):
    fill(run / "label_issues.csv", {"wrong0.png": BLUE, "wrong1.png": RED})
    with served(run) as (session, tab, _):
        assert tab.tile("wrong0.png")["label"] == BLUE
        tab.answer("wrong1.png", GREEN)
        tab.post("save")
        session.settle()
    assert on_disk(run, "corrections.csv") == {"wrong0.png": BLUE, "wrong1.png": GREEN}


def test_classes_are_created_renamed_and_merged_for_good(run, served):
    with served(run) as (_, tab, _):
        tab.create("  sky,  high ")
        tab.answer("u2-00.png", "sky, high")
        tab.rename("sky, high", "air")
        tab.answer("u2-01.png", "air")
        tab.merge(RED, GREEN)
        tab.undo()
        assert tab.classes() == {RED: 21, GREEN: 20, BLUE: 22, "air": 2}
        tab.merge(BLUE, "air")
    with served(run) as (session, tab, _):
        assert tab.classes() == {RED: 21, GREEN: 20, "air": 24}
        tab.post("save")
        session.settle()
        assert tab.classes() == {RED: 21, GREEN: 20, "air": 24}
    assert sorted(load(run).classes) == [RED, GREEN, "air"]


def test_renamed_classes_follow_the_answers_to_other_paths_and_runs(run, served, monkeypatch):
    with served(run) as (_, tab, _):
        tab.rename(RED, "crimson")
        tab.answer("u0-00.png", "crimson")
    options = dict(backbone=ProjectSettings.read(run).backbone, image_size=16)
    counts = {"crimson": 22, GREEN: 20, BLUE: 22}
    other = fit(run.parent / "photos", run.parent / "other", corrections=run / "to_label.csv", **options)
    assert other.metrics["class_counts"] == counts
    monkeypatch.chdir(run.parent / "photos")
    assert fit(".", "../run", **options).metrics["class_counts"] == counts


def test_fit_and_export_give_the_page_the_last_word_too(run, served, tmp_path):
    fill(run / "label_issues.csv", {"wrong0.png": GREEN})
    with served(run) as (_, tab, _):
        tab.answer("wrong0.png", BLUE)
    export_data(run, tmp_path / "data")
    assert (tmp_path / "data" / BLUE / "wrong0.png").exists()
    refit(run, corrections=run / "label_issues.csv")
    assert on_disk(run, "corrections.csv") == {"wrong0.png": BLUE}


def test_a_dropped_image_may_be_deleted(run, served):
    with served(run) as (_, tab, _):
        tab.answer("twin.png", "drop")
    (run.parent / "photos" / BLUE / "twin.png").unlink()
    assert refit(run).metrics["class_counts"][BLUE] == 21


def test_empty_folders_of_like_names_are_no_misspellings(run):
    unsorted, answers = run.parent / "unsorted", {}
    for number, name in enumerate(["ripe", "unripe"]):
        (unsorted / name).mkdir()
        answers |= {str(unsorted / f"u{number}-0{n}.png"): name for n in range(3 + number)}
    options = dict(backbone=ProjectSettings.read(run).backbone, image_size=16, ask=pytest.fail)
    result = fit(unsorted, run.parent / "fruit", corrections=answers, **options)
    assert result.metrics["class_counts"] == {"ripe": 3, "unripe": 4}


def test_bad_requests_get_one_message_and_change_nothing(run, served):
    with served(run) as (_, tab, _):
        good = tab.tile("wrong0.png") | {"label": [2], "suggested": None}
        refusals = {
            "no such class": tab.post("answer", answers=[good, good | {"label": [7]}]),
            "exactly one class": tab.post("answer", answers=[good | {"label": [0, 1]}]),
            "Merge it into another": tab.post("delete", number=0),
            "no image number 9999": tab.post("answer", answers=[good | {"id": 9999}]),
            "no image number -1": tab.get("api/state", tab="one", ids="-1"),
            "malformed at 'answers.0.id'": tab.post("answer", answers=[good | {"id": -1}]),
            "malformed at 'queue'": tab.get("api/page", queue="all"),
            "there is a class 'NA' already": tab.create("na"),
            "or merge them": tab.rename(RED, BLUE),
            "cannot be called 'Drop'": tab.create("Drop"),
            "no control codes": tab.create("a\0b"),
            "with itself": tab.merge(RED, RED),
        }
        for words, reply in refusals.items():
            assert (reply.status_code, words in reply.json["error"]) == (400, True), reply.json
        assert not tab.state()["unsaved"]


def test_an_answered_image_is_not_skipped_and_a_copy_stays_if_the_kept_file_has_gone(run, served):
    with served(run) as (_, tab, _):
        tab.answer("u0-00.png", "drop", "next")
        assert list(tab.answer("u0-00.png", "skip", "next").json["refused"].values()) == [
            "Not skipped, as it has an answer"
        ]
        kept, copy = tab.tiles("duplicates").values()
        (run.parent / "photos" / kept["name"]).unlink()
        assert tab.answer(copy, "drop", "duplicates", keeps=kept["id"]).json["refused"]
        assert (on_disk(run), tab.tiles("skipped")) == ({"u0-00.png": "drop"}, {})


def test_an_image_that_comes_back_after_a_save_is_predicted_again(run, served):
    with served(run) as (session, tab, _):
        tab.answer("u1-00.png", "drop")
        tab.post("save")
        session.settle()
        tab.undo()
        session.settle()
        assert tab.tile("u1-00.png")["suggested"] == GREEN


def test_a_class_that_is_gone_blocks_no_undo_and_can_still_be_given(run, served):
    with served(run) as (_, tab, _):
        tab.merge(RED, GREEN)
        tab.create(RED)
        tab.answer("u0-00.png", RED)
        gone = tab.numbers()[RED]
        assert [tab.undo().status_code for _ in range(3)] == [200] * 3
        assert tab.classes() == {RED: 21, GREEN: 20, BLUE: 22}
        assert tab.answer("u0-00.png", [gone]).json["refused"] == {}


def test_a_save_during_a_save_follows_it(run, served, monkeypatch):
    started, may_go, save = threading.Event(), threading.Event(), Project.save
    monkeypatch.setattr(Project, "save", lambda *given: (started.set(), may_go.wait(60), save(*given)))
    with served(run) as (session, tab, _):
        tab.post("save")
        started.wait(60)
        tab.answer("u2-05.png", BLUE)
        tab.post("save")
        may_go.set()
        session.settle()
    assert on_disk(run, "corrections.csv") == {"u2-05.png": BLUE}


def test_test_images_follow_swapped_names_and_are_no_evidence_for_stopping(run, served, fitted, tmp_path):
    for number, name in enumerate([RED, GREEN, BLUE]):
        fitting.save(tmp_path / "test" / name / f"t{number}.png", name, 2000 + number)
    with served(out := fitted(run.parent / "unsorted", test=tmp_path / "test")) as (_, tab, _):
        for old, new in ((RED, "spare"), (BLUE, RED), ("spare", BLUE)):
            tab.rename(old, new)
        tab.answer("t1.png", RED, "suspects")
    with served(out) as (session, tab, _):
        assert [tab.tile(f"t{number}.png")["label"] for number in range(3)] == [BLUE, RED, RED]
        assert not session._answering.standing.changed


def test_a_failed_refit_is_told_and_the_review_goes_on(run, served, monkeypatch):
    with served(run) as (session, tab, _):
        with monkeypatch.context() as patch:
            patch.setattr("ssl_toolbox.review.session.Predictions", lambda *_: 1 / 0)
            tab.answer("wrong0.png", BLUE)
            session.settle()
        assert tab.state()["problems"] == {"refit": "division by zero"}
        tab.answer("wrong1.png", GREEN)
        session.settle()
        assert tab.state()["problems"] == {}


def test_folders_that_cannot_be_reviewed_are_refused(run, tmp_path):
    features = np.random.default_rng(0).normal(size=(20, 4))
    fit((features, [0, 1] * 10), tmp_path / "vectors")
    shutil.copytree(run.parent / "unsorted", tmp_path / "photos")
    reasons = {"vectors": "no images to show", "photos": "Run fit", "none": "no folder"}
    for folder, words in reasons.items():
        with pytest.raises(UserError, match=words):
            review(tmp_path / folder, port=0, browser=False)
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    ("answers", "one_change_in", "gain", "kind"),
    [(29, 1, 0.1, "early"), (150, 3, 0.1, "paying"), (150, 3, 0.001, "level"), (150, 20, 0.1, "done")],
)
def test_the_verdict_follows_the_evidence(answers, one_change_in, gain, kind):
    changed = [image % one_change_in == 0 for image in range(answers)]
    estimates, left = {count: 70 + gain * count for count in range(answers + 1)}, Left(images=1000, to_label=500)
    assert verdict(changed, estimates, left).kind == kind
    assert verdict(changed, estimates, Left(images=1000, audit="leaks")).queue == "leaks"
    assert verdict(changed, estimates, left._replace(unknown=8, look_alikes=8)).kind == "unknown"
    assert verdict(changed, estimates, left._replace(unknown=400)).kind not in ("level", "done")
