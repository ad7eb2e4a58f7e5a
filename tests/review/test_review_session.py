import json
import shutil
import threading

import numpy as np
import pytest
from PIL import Image
from support.fitting import fill
from support.reviewing import BLUE, GREEN, RED, full_disk, on_disk

from ssl_toolbox import RunFolderError, UserError, export_data, fit, load, review, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.project.project import Project
from ssl_toolbox.project.settings import ProjectSettings
from ssl_toolbox.review.stopping_rule import StoppingRule
from ssl_toolbox.testing.contract import first_difference


def refit(run, **options):
    return fit(out=run, **options)


def test_the_queues_hold_what_the_model_found(run, served):
    with served(run) as (_, tab, _):
        suspects = tab.tiles("suspects")
        assert [suspects["wrong0.png"][key] for key in ("label", "proposal", "alternative")] == [RED, BLUE, RED]
        assert suspects["wrong1.png"]["proposal"] == GREEN
        assert [tile["label"] for tile in tab.tiles("next").values()] == [None] * 30
        assert next(iter(tab.tiles("class", text=RED))) == "wrong0.png"
        assert list(tab.tiles("class", text=RED, order="sure"))[-1] == "wrong0.png"
        assert {name[:2] for name in tab.tiles("class", text=GREEN, part="predicted")} == {"u1"}
        assert set(tab.tiles("search", text="WRONG")) == {"wrong0.png", "wrong1.png"}
        assert not tab.tiles("search", text="project"), "only the names that are shown count"
        details = tab.get(f"api/details/{suspects['wrong0.png']['id']}").json
        assert {each["label"] for each in details["nearest"]} == {BLUE}


def test_after_the_flagged_labels_come_the_doubted_ones_and_a_count_of_what_may_remain(run, served):
    with served(run) as (session, tab, _):
        found, doubted = session.predictions.result.table, [tab.tile(f"g0-0{n}.png")["id"] for n in range(4)]
        found.flagged[:], found.wrong[:] = False, 0
        found.wrong[doubted] = 0.3, 0.005, 0.9, 0.8
        suspects = tab.tiles("suspects")
        assert list(suspects) == ["g0-02.png", "g0-03.png", "g0-00.png"]
        assert {tile["proposal"] for tile in suspects.values()} == {RED}, "Enter must keep a label that is not flagged"
        assert session.state()["errorsLeft"].startswith("About 2 errors may remain")


def test_of_copies_one_is_kept_and_a_conflict_is_settled_on_the_answer(run, served):
    with served(run) as (_, tab, _):
        twins = {tab.tile(name)["id"] for name in ("g2-00.png", "twin.png")}
        assert {tile["id"] for tile in tab.tiles("duplicates").values()} == twins
        assert [tile["proposal"] for tile in tab.tiles("duplicates").values()] == [None, "drop"]
        tab.answer("twin.png", RED)
        assert tab.tile("g2-00.png")["label"] == RED, "identical files share a label"
        tab.post("undo")
    Image.open(run.parent / "photos/NA/g2-00.png").save(run.parent / "photos/NA/twin.png", compress_level=1)
    with served(run) as (_, tab, _):
        tab.answer("twin.png", RED)
        group = tab.get("api/page", queue="duplicates").json["groups"][0]
        assert (group["kind"], [tile["proposal"] for tile in group["tiles"]]) == ("conflict", [None, RED])
        tab.answer(group["tiles"][1], RED)
        assert not tab.tiles("duplicates")


def test_fit_reads_the_answers_and_no_source_file_changes(run, served):
    before = {path: path.read_bytes() for path in (run.parent / "photos").rglob("*.*")}
    answers = {"wrong0.png": BLUE, "u1-00.png": GREEN, "twin.png": "drop"}
    with served(run) as (_, tab, _):
        for name, label in answers.items():
            assert tab.answer(name, label).json["tiles"][0]["label"] == label
            assert on_disk(run)[name] == label
        with pytest.raises(RunFolderError, match="another run or review"):
            refit(run)
    refit(run)
    assert on_disk(run, "corrections.csv") == answers
    assert {path: path.read_bytes() for path in before} == before


def test_undo_restores_the_earlier_label_even_after_a_restart(run, served):
    with served(run) as (_, tab, _):
        for name, label in (("wrong0.png", GREEN), ("wrong0.png", BLUE), ("g0-01.png", "drop"), ("g0-01.png", BLUE)):
            tab.answer(name, label)
        assert tab.post("undo").json["tiles"][0]["label"] == "drop"
    with served(run) as (_, tab, _):
        assert [tab.post("undo").json["tiles"][0]["label"] for _ in range(3)] == [RED, GREEN, RED]
        assert on_disk(run) == {}
        assert "nothing to undo" in tab.post("undo").json["error"]


def test_skipped_images_stay_away_until_they_are_asked_for(run, served):
    with served(run) as (_, tab, _):
        tab.post("answer", skip=[tab.tile("wrong0.png")["id"]])
        assert "wrong0.png" not in tab.tiles("suspects")
        tab.post("unskip")
        assert "wrong0.png" in tab.tiles("suspects")
        assert on_disk(run) == {}


def test_a_tab_neither_overwrites_nor_undoes_what_another_did(run, served):
    with served(run) as (_, tab, other):
        stale = other.tile("wrong0.png")
        tab.answer("wrong0.png", BLUE)
        assert not other.state()["canUndo"]
        assert other.answer(stale, BLUE).json["conflicts"] == []
        reply = other.answer(stale, GREEN).json
        assert (reply["conflicts"], on_disk(run)) == ([stale["id"]], {"wrong0.png": BLUE})
        assert other.answer(reply["tiles"][0], GREEN).json["conflicts"] == []
        assert tab.post("undo").json["conflicts"] == [stale["id"]]
        assert on_disk(run) == {"wrong0.png": GREEN}


def test_a_full_disk_changes_nothing_and_says_so(run, served):
    with served(run) as (session, tab, _):
        tab.answer("wrong0.png", BLUE)
        with full_disk():
            for reply in (tab.answer("wrong1.png", GREEN), tab.post("create", name="new")):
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
        assert tab.answer(seen, BLUE).json["tiles"][0]["label"] == BLUE
        may_go.set()
        session.settle()
        state = tab.state()
        assert (state["saves"], state["unsaved"], state["problems"]) == (1, True, {})
        assert (on_disk(run, "corrections.csv"), list(tab.tiles("answers"))) == ({"g0-00.png": "drop"}, ["u2-05.png"])
        assert tab.get("report").data == (run / "report.html").read_bytes()
        assert (tab.post("undo").json["tiles"][0]["label"], tab.state()["unsaved"]) == (None, False)
        (undone,) = tab.post("undo").json["tiles"]
        assert (undone["label"], undone["unsaved"], tab.state()["unsaved"]) == (RED, False, True)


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
        assert (tab.answer(tile, GREEN).json["conflicts"], on_disk(run)) == ([tile["id"]], {})


def test_names_can_be_swapped_and_reused(run, served, tmp_path):
    with served(run) as (session, tab, other):
        tab.answer("u0-00.png", RED)
        stale = other.tile("u0-01.png")
        for old, new in ((RED, "spare"), (GREEN, RED), ("spare", GREEN), (BLUE, "sky")):
            tab.post("rename", name=old, new=new)
        assert other.answer(stale, RED).json["conflicts"] == [stale["id"]], "it meant the other class"
        tab.post("create", name=BLUE)
        tab.answer("u2-00.png", BLUE)
        assert tab.classes() == {GREEN: 22, RED: 20, "sky": 22, BLUE: 1}
        assert tab.post("undo").status_code == 200
        assert "taken that name" in tab.post("undo").json["error"]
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
        assert tab.post("create", name="  sky,  high ").json == {"name": "sky, high"}
        tab.answer("u2-00.png", "sky, high")
        tab.post("rename", name="sky, high", new="air")
        assert tab.answer("u2-01.png", "sky, high").json["tiles"][0]["label"] == "air", "from a tab that is behind"
        tab.post("merge", name=RED, new=GREEN)
        tab.post("undo")
        assert tab.classes() == {RED: 21, GREEN: 20, BLUE: 22, "air": 2}
        tab.post("merge", name=BLUE, new="air")
    with served(run) as (session, tab, _):
        assert tab.classes() == {RED: 21, GREEN: 20, "air": 24}
        tab.post("save")
        session.settle()
        assert tab.classes() == {RED: 21, GREEN: 20, "air": 24}
    assert sorted(load(run).classes) == [RED, GREEN, "air"]


def test_renamed_classes_follow_the_answers_to_other_paths_and_runs(run, served, monkeypatch):
    with served(run) as (_, tab, _):
        tab.post("rename", name=RED, new="crimson")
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
        good = tab.tile("wrong0.png") | {"label": BLUE}
        refusals = {
            "no class 'nothing'": tab.post("answer", answers=[good, good | {"label": "nothing"}]),
            "no image number 9999": tab.post("answer", answers=[good | {"id": 9999}]),
            "no image number -1": tab.post("answer", answers=[good], skip=[-1]),
            "malformed at 'answers.0.id'": tab.post("answer", answers=[good | {"id": -1}]),
            "malformed at 'queue'": tab.get("api/page", queue="all"),
            "there is a class 'NA' already": tab.post("create", name="na"),
            "or merge them": tab.post("rename", name=RED, new=BLUE),
            "cannot be called 'Drop'": tab.post("create", name="Drop"),
            "no control codes": tab.post("create", name="a\0b"),
            "with itself": tab.post("merge", name=RED, new=RED),
        }
        for words, reply in refusals.items():
            assert (reply.status_code, words in reply.json["error"]) == (400, True), reply.json
        assert not tab.state()["unsaved"]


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
    rule = StoppingRule()
    for image in range(answers):
        rule.note_answer(image, image % one_change_in == 0)
        rule.note_estimate(70 + gain * image)
    assert rule.verdict(has_model=True, suspects=0, to_label=500).kind == kind
    assert rule.trend()[-1] == (answers, 70 + gain * (answers - 1))
