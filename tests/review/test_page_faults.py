"""Ways in which the page could show one thing and store another, each tried in Chromium."""

import re
import shutil
import signal
import unicodedata
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect
from support import fitting
from support.fitting import COLOURS, lit_channels, table
from support.review_page import command, find, go, names, point_at, press, ready, save, seen, tile, type_in, written
from support.reviewing import BLUE, GREEN, RED, on_disk

from ssl_toolbox import export_data
from ssl_toolbox.project.project import Project


def new_class(page, name):
    page.get_by_role("button", name="New class").click()
    type_in(page, name)
    expect(page.locator("#question")).to_be_hidden()


def merge(page, old, into):
    go(page, old)
    page.get_by_role("button", name="Merge").click()
    type_in(page, into)
    page.locator("#question-yes").click()
    expect(page.locator("#question")).to_be_hidden()


class TestWhatIsShownIsWhatIsStored:
    def test_undo_after_a_reload_brings_the_suggestions_back(self, run, serve, visit):
        page = visit(serve(run))
        press(page, "Enter")
        expect(page.locator("#empty")).to_be_visible()
        expect(page.locator("#activity")).to_have_text("Answers are on disk")
        page.reload()
        ready(page)
        press(page, "u")
        expect(page.get_by_role("group", name=BLUE).get_by_role("checkbox", name="wrong0.png")).to_be_checked()
        seen(page)
        press(page, "Enter")
        expect(page.locator("#empty")).to_be_visible()
        assert on_disk(run) == {"wrong0.png": BLUE, "wrong1.png": GREEN}

    def test_a_saved_drop_is_taken_back_and_every_tab_shows_it(self, run, serve, visit):
        page, other = visit(address := serve(run)), visit(address)
        point_at(page, "wrong0.png")
        press(page, "d")
        save(page)
        go(other, "Dropped")
        tile(other, "wrong0.png").get_by_role("button", name="Take back").click()
        expect(tile(page, "wrong0.png")).not_to_contain_class("dropped")
        assert on_disk(run) == {}
        expect(page.locator("#save")).to_contain_class("due")

    def test_a_save_with_one_class_claims_no_model(self, run, serve, visit):
        page = visit(serve(run.parent / "first"))
        press(page, "c")
        type_in(page, "red")
        save(page)
        expect(page.locator("#activity")).to_have_text("Report saved, no model yet")

    def test_a_server_that_hangs_is_pending_then_told_and_answers_once(self, run, visit):
        with command(run) as (process, address):
            page = visit(address)
            point_at(page, "wrong0.png")
            process.send_signal(signal.SIGSTOP)
            press(page, "d")
            expect(page.locator("#activity")).to_have_text("Waiting for the server")
            expect(page.get_by_role("alertdialog")).to_contain_text("Your last action was not confirmed")
            assert (names(page.locator(".tile.pending")), on_disk(run)) == (["wrong0.png"], {})
            process.send_signal(signal.SIGCONT)
            expect(tile(page, "wrong0.png")).to_contain_class("dropped")
            expect(page.get_by_role("alertdialog")).to_be_hidden()
        assert (run / "answers.jsonl").read_text().count('"drop"') == 1

    def test_a_merge_that_another_tab_built_on_says_why_it_stays(self, run, serve, visit):
        page, other = visit(address := serve(run)), visit(address)
        tile(page, "wrong1.png").get_by_role("button", name="Keep as").click()
        merge(page, RED, GREEN)
        find(other, "u0-00")
        press(other, "c")
        type_in(other, GREEN)
        written(other)
        press(page, "u", "u")
        expect(page.locator("#toast")).to_contain_text("has since used the merged class")
        written(page)
        assert set(on_disk(run)) == {"wrong1.png", "u0-00.png"}

    def test_skipped_suspects_are_counted_and_come_back(self, run, serve, visit):
        page = visit(serve(run))
        for name in ("wrong0.png", "wrong1.png"):
            tile(page, name).get_by_role("checkbox").click()
        press(page, "Enter")
        expect(page.locator("#queues a", has_text="Skipped")).to_contain_text("2")
        expect(page.locator("#empty")).to_contain_text("You skipped 2 images")
        expect(page.locator("body")).not_to_contain_text("No label looks wrong")
        page.get_by_role("button", name="Bring back 2").click()
        expect(page.locator(".tile.ticked")).to_have_count(2)

    def test_skipped_suspects_are_not_forgotten_behind_the_less_doubtful(self, run, serve, visit, monkeypatch):
        monkeypatch.setattr("ssl_toolbox.review.queues._LEAST_DOUBT", -1)
        page = visit(serve(run))
        press(page, "Space", "ArrowRight", "Space", "Enter")
        expect(page.get_by_role("button", name="Bring back 2")).to_be_visible()
        expect(page.locator("body")).not_to_contain_text("No label looks wrong")

    def test_undo_returns_to_the_view_of_the_action(self, run, serve, visit):
        page = visit(serve(run))
        find(page, "u0-00")
        press(page, "2")
        go(page, "Label next")
        press(page, "u")
        ready(page, "u0-00")
        expect(tile(page, "u0-00.png")).to_contain_class("ticked")

    def test_a_mistake_in_a_review_file_stays_told(self, run, serve, visit):
        page = visit(serve(run))
        fitting.fill(run / "label_issues.csv", {"wrong0.png": "no such class"})
        tile(page, "wrong1.png").get_by_role("button", name="Keep as").click()
        expect(tile(page, "wrong1.png")).to_contain_class("changed")
        written(page)
        expect(page.locator("#toast", has_text="A review file was not read")).to_be_visible()

    def test_a_deleted_file_spoils_only_its_own_tile(self, run, serve, visit):
        page = visit(serve(run))
        (run.parent / "photos" / RED / "wrong0.png").unlink()
        save(page)
        press(page, "Enter")
        expect(tile(page, "wrong0.png")).to_contain_text("Its file has changed or gone")
        assert on_disk(run) == {"wrong1.png": GREEN}
        written(page)
        press(page, "Enter")
        expect(page.locator("#empty")).to_be_visible()


class TestOneActionDoesOneThing:
    @pytest.fixture
    def conflict(self, run, serve, visit):
        """The page on two near-duplicates in different classes."""
        photos = run.parent / "photos"
        Image.open(photos / BLUE / "twin.png").save(photos / RED / "twin.png", compress_level=1)
        (photos / BLUE / "twin.png").unlink()
        page = visit(serve(run))
        go(page, "Duplicates")
        seen(page)
        return page

    def exported(self, run):
        export_data(run, out := run.parent / "cleaned", include=["suspect"])
        return [path.parent.name for path in out.glob("*/*") if path.name in ("twin.png", "g2-00.png")]

    def test_overruling_a_conflict_leaves_one_image_with_that_label(self, run, conflict):
        point_at(conflict, "twin.png")
        press(conflict, "1")
        written(conflict)
        press(conflict, "Enter")
        expect(conflict.locator("#empty")).to_be_visible()
        assert self.exported(run) == [RED]

    def test_a_settled_conflict_is_exported_once(self, run, conflict):
        press(conflict, "Enter")
        expect(conflict.locator("#empty")).to_be_visible()
        assert self.exported(run) == [BLUE]

    def test_dropping_the_kept_copy_keeps_the_other(self, run, serve, visit):
        page = visit(serve(run))
        go(page, "Duplicates")
        seen(page)
        (kept,) = names(page.locator(".tile", has=page.locator(".tag", has_text="Keep")))
        point_at(page, kept)
        press(page, "d", "Enter")
        expect(page.locator("#empty")).to_be_visible()
        assert (on_disk(run), self.exported(run)) == ({kept: "drop"}, [BLUE])

    def test_a_double_click_is_one_action(self, run, serve, visit):
        page = visit(serve(run))
        tile(page, "wrong0.png").get_by_role("button", name="Keep as").dblclick(delay=150)
        go(page, "Label next")
        press(page, "v")
        page.locator("#viewer").get_by_role("button", name="Drop").dblclick()
        written(page)
        assert list(on_disk(run).values()) == [RED, "drop"]

    def test_enter_does_not_fire_the_button_that_was_clicked(self, run, serve, visit):
        page = visit(serve(run))
        for name in ("wrong0.png", "wrong1.png"):
            tile(page, name).get_by_role("button", name="Keep as").click()
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#toast")).to_contain_text("Undone")
        written(page)
        press(page, "ArrowLeft", "v")
        page.get_by_role("button", name="Next image").click()
        page.get_by_role("button", name="Previous image").click()
        if "wrong1" not in page.locator("#viewer-name").inner_text():
            page.get_by_role("button", name="Next image").click()
        press(page, "Enter")
        expect(tile(page, "wrong1.png")).to_contain_class("changed")
        assert on_disk(run) == {"wrong0.png": RED, "wrong1.png": GREEN}

    def test_images_below_the_window_are_not_accepted(self, run, serve, visit):
        page = visit(serve(run))
        page.set_viewport_size({"width": 700, "height": 420})
        go(page, "Label next")
        expect(page.locator(".tile.ticked").first).to_be_visible()
        below = "tiles => tiles.filter(tile => tile.getBoundingClientRect().top > 420).map(tile => tile.dataset.name)"
        hidden = {Path(name).name for name in page.locator(".tile").evaluate_all(below)}
        press(page, "Enter")
        expect(page.locator("#activity")).to_have_text("Answers are on disk")
        assert hidden
        assert on_disk(run)
        assert not hidden & set(on_disk(run))

    def test_a_baseless_prediction_is_not_ticked(self, run, serve, visit, monkeypatch):
        solve = Project.solve

        def unsure(*arguments):
            result = solve(*arguments)
            result.table.confidence[:] = 0.01
            return result

        monkeypatch.setattr(Project, "solve", unsure)
        page = visit(serve(run))
        go(page, "Label next")
        seen(page)
        assert page.locator(".tile.ticked").count() == 0 < page.locator(".group.class .tile").count()


class TestSeveralLabels:
    """Their keys are 1 for blue, 2 for green and 3 for red."""

    @pytest.fixture
    def sets(self, fitted, tmp_path):
        return fitted(lit_channels(tmp_path) / "list.csv", multi_label=True)

    def test_keys_dragging_and_the_picker_change_one_of_the_images_own_labels(self, sets, serve, visit):
        page = visit(serve(sets))
        point_at(page, "1.png")  # labelled green and red, and suggested as green
        press(page, "1", "2")
        tile(page, "0.png").get_by_role("button", name="Choose a class").click()  # labelled none, and suggested as red
        page.get_by_role("option", name="blue Add").click()
        written(page)
        assert on_disk(sets) == {"1.png": "blue;red", "0.png": "blue"}
        tile(page, "0.png").get_by_role("checkbox").drag_to(page.locator("#classes a", has_text="green"))
        expect(tile(page, "0.png")).to_contain_text("blue; green")
        save(page)
        corrected = [row for row in table(sets / "labels.csv") if row["source"] == "corrected"]
        assert {Path(row["path"]).name: row["label"] for row in corrected} == {
            "1.png": "blue;red",
            "0.png": "blue;green",
        }

    def test_a_dropped_image_comes_back_with_its_labels(self, sets, serve, visit):
        page = visit(serve(sets))
        point_at(page, "1.png")
        press(page, "d", "1")
        written(page)
        assert on_disk(sets) == {"1.png": "blue;green;red"}

    def test_each_label_has_a_count_and_a_view(self, sets, serve, visit, tmp_path):
        page = visit(serve(sets))
        expect(page.locator("#classes .count")).to_have_text(
            ["56", "56", "56"]
        )  # four of every seven, less and plus one
        go(page, "blue")
        expect(page.locator("h1")).to_contain_text("of 56")
        assert export_data(sets, tmp_path / "out", layout="huggingface", include=["suspect"]).keys() == {
            "blue",
            "green",
            "red",
        }

    def test_the_large_view_stays_and_the_picker_offers_no_set_as_a_class(self, sets, serve, visit):
        page = visit(serve(sets))
        press(page, "v", "1")
        written(page)
        expect(page.locator("#position")).to_have_text("1 / 2")
        press(page, "c")
        for typed in ("none", "blue;red"):
            page.locator("#picker-input").fill(typed)
            assert page.get_by_role("option", name="Create").count() == 0


class TestVotes:
    @pytest.fixture
    def crowd(self, fitted, tmp_path):
        """Cleo errs on three images, and on the first of them Ben does too."""
        lines, classes = ["path,annotator,label"], list(COLOURS)
        for number in range(60):
            fitting.save(tmp_path / f"crowd/{number}.png", classes[number % 3], number)
            for who, errors in (("Ann", 0), ("Ben", 1), ("Cleo", 3)):
                lines.append(f"{number}.png,{who},{classes[(number + (number < errors)) % 3]}")
        (tmp_path / "crowd/votes.csv").write_text("\n".join(lines), "utf-8")
        return fitted(tmp_path / "crowd/votes.csv", classes=classes)

    def test_disputes_show_who_said_what_and_the_label_of_the_files(self, crowd, serve, visit):
        page = visit(serve(crowd))
        go(page, "Disputed")
        assert sorted(names(page.locator(".tile"))) == ["0.png", "1.png", "2.png"]
        (row,) = (row for row in table(crowd / "labels.csv") if Path(row["path"]).name == "0.png")
        assert row["label"] == RED, "the consensus, which is not the majority"
        expect(tile(page, "0.png").get_by_role("checkbox")).to_have_accessible_name(
            f"crowd/0.png, labelled {RED}, suggested: {RED}"
        )
        tile(page, "0.png").get_by_role("button", name="Large view").click()
        expect(page.locator("#votes :is(dt, dd)")).to_have_text(["Ann", RED, "Ben", GREEN, "Cleo", GREEN])

    def test_a_merge_ends_the_disputes_between_those_classes(self, crowd, serve, visit):
        page = visit(serve(crowd))
        merge(page, RED, GREEN)
        go(page, "Disputed")
        assert sorted(names(page.locator(".tile"))) == ["1.png", "2.png"]

    def test_an_annotators_record_outlasts_the_settling_of_their_mistakes(self, crowd, serve, visit):
        page = visit(serve(crowd))
        go(page, "Disputed")
        seen(page)
        press(page, "Enter")
        expect(page.locator("#empty")).to_be_visible()
        go(page, "Annotators")
        expect(page.locator("#annotators tr").last).to_contain_text(re.compile("Cleo609[45]%"))  # 57 of 60
        page.get_by_role("link", name="Cleo").click()
        ready(page, "Cleo")
        assert sorted(names(page.locator(".tile"))) == ["0.png", "1.png", "2.png"]


class TestClasses:
    def test_a_class_made_by_mistake_is_undone_or_deleted_and_its_name_used_again(self, run, serve, visit):
        page = visit(serve(run))
        press(page, "c")
        type_in(page, "tulpis")
        expect(page.locator("#classes a")).to_have_count(4)
        press(page, "u")
        expect(page.locator("#classes a")).to_have_count(3)
        new_class(page, "Tulpis")
        go(page, "Tulpis")
        page.get_by_role("button", name="Delete").click()
        page.locator("#question-yes").click()
        expect(page.locator("#classes a")).to_have_count(3)
        assert on_disk(run) == {}

    def test_a_key_is_the_same_in_every_tab_through_a_rename_and_a_merge(self, run, serve, visit):
        page, other = visit(address := serve(run)), visit(address)
        go(page, GREEN)
        page.get_by_role("button", name="Rename").click()
        type_in(page, "zest")
        ready(page, "zest")
        merge(page, RED, "zest")
        for each in (page, other):
            expect(each.locator("#classes a")).to_have_text(["zest412", f"{BLUE}223"])

    def test_names_are_found_as_people_type_them(self, run, serve, visit):
        photos = run.parent / "photos"
        (photos / "unlabeled/u0-00.png").rename(odd := photos / unicodedata.normalize("NFD", "unlabeled/café.png"))
        page = visit(serve(run))
        for typed in ("café", f'"{odd}"', odd.as_uri()):
            find(page, typed)
            assert names(page.locator(".tile")) == [odd.name]
        for name, typed in (("Baker\u2019s yeast", "baker's y"), ("Straßenbahn", "strassenb")):
            new_class(page, name)
            point_at(page, odd.name)
            press(page, "c")
            type_in(page, typed)
            written(page)
            assert on_disk(run) == {odd.name: name}
        find(page, "Straßenbahn")
        assert names(page.locator(".tile")) == [odd.name]

    def test_long_names_show_the_end_that_tells_them_apart(self, run, serve, visit):
        page = visit(serve(run))
        new_class(page, "Northern rough-winged swallow in its first winter, female")
        end = """link => { const range = new Range(), text = link.querySelector("bdi").lastChild;
            range.selectNodeContents(text);
            return [text.textContent, range.getBoundingClientRect().right < link.getBoundingClientRect().right] }"""
        assert page.locator("#classes a").last.evaluate(end) == [" female", True]

    def test_a_tablet_selects_several_images(self, run, serve, browser):
        with browser.new_context(viewport={"width": 820, "height": 1100}, has_touch=True) as context:
            (page := context.new_page()).goto(serve(run))
            seen(page)
            page.locator("#bar").get_by_role("button", name="Select").tap()
            for name in ("wrong0.png", "wrong1.png"):
                tile(page, name).get_by_role("checkbox").tap()
            page.locator("#bar").get_by_role("button", name="Drop").tap()
            expect(page.locator(".tile.dropped")).to_have_count(2)


def test_rejected_predictions_lead_to_the_missing_class_and_outlast_a_restart(run, fitted, visit, serve, tmp_path):
    """Blue has no class, and the person unticks it."""
    photos = shutil.copytree(run.parent / "photos", tmp_path / "two", ignore=shutil.ignore_patterns(BLUE, "wrong*"))
    with command(out := fitted(photos)) as (_, address):
        page = visit(address)
        go(page, "Label next")
        for _ in range(2):
            seen(page)
            for name in names(page.locator('.tile.ticked[data-name*="/u2"]')):
                tile(page, name).get_by_role("checkbox").click()
            first = names(page.locator(".tile"))[0]
            press(page, "Enter")
            expect(tile(page, first)).to_have_count(0)
    page = visit(serve(out))
    page.locator("#verdict").get_by_role("link", name="A class may be missing").or_(
        page.locator("h1", has_text="Unknown")
    ).first.click()
    ready(page, "Unknown images")
    expect(page.locator("#verdict")).to_contain_text("A class may be missing")
    seen(page)
    group = names(page.locator(".group.alike").first.locator(".tile"))
    page.get_by_role("button", name="Make a class").first.click()
    type_in(page, "blue")
    written(page)
    assert {name[:2] for name in group} == {"u2"}
    assert {name for name, label in on_disk(out).items() if label == "blue"} == set(group)
    press(page, "u")
    expect(page.locator("#classes a")).to_have_count(2)
