import signal

from playwright.sync_api import expect
from support.review_page import command, names, places_in, press, ready, seen, tab_to, tile, written
from support.reviewing import BLUE, GREEN, RED, full_disk, on_disk

from ssl_toolbox import load
from ssl_toolbox.project.project import Project

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_round_by_mouse(run, serve, visit):
    page = visit(serve(run))
    expect(page.get_by_role("group", name=BLUE).get_by_role("checkbox", name="wrong0.png")).to_be_checked()
    tile(page, "wrong0.png").get_by_role("button", name="Large view").click()
    expect(page.locator("#reason")).to_contain_text(f"Labelled {RED}, but it looks like {BLUE}")
    expect(page.locator("#related .strip").last.locator("figcaption")).to_have_text([BLUE] * 6)
    page.locator("#stage").click()
    expect(page.locator("#zoom")).to_have_text("3.0×")
    page.locator("#viewer").get_by_role("button", name="Close").click()
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("#empty")).to_contain_text("No label looks wrong")
    assert on_disk(run).items() >= {"wrong0.png": BLUE, "wrong1.png": GREEN}.items()

    page.get_by_role("link", name="Go to Label next").click()
    ready(page, "Label next")
    seen(page)
    shown, before = names(page.locator(".tile")), on_disk(run)
    places = places_in(page)
    unticked, corrected, dragged, dropped = names(page.get_by_role("group", name=RED).locator(".tile.ticked"))[:4]
    tile(page, unticked).get_by_role("checkbox").click()
    tile(page, corrected).get_by_role("button", name="Label as").click()
    tile(page, dragged).get_by_role("checkbox").drag_to(page.locator("#classes a", has_text=BLUE))
    tile(page, dropped).get_by_role("button", name="Choose a class").click()
    page.get_by_role("option", name="Drop").click()
    expect(page.locator(".tile.changed")).to_have_count(3)
    expect(page.locator("#activity")).to_have_text("Answers are on disk")
    assert places_in(page) == places, "the refit moved nothing"
    given = on_disk(run)
    assert (given[corrected] != RED, given[dragged], given[dropped]) == (True, BLUE, "drop")

    accepted = names(page.locator(".tile.ticked"))
    page.get_by_role("button", name="Accept").dblclick()
    expect(tile(page, unticked)).to_have_count(0)
    assert set(on_disk(run)) == {*before, *accepted, corrected, dragged, dropped}
    page.get_by_role("button", name="Undo").click()
    expect(tile(page, unticked).get_by_role("checkbox")).not_to_be_checked()
    assert (sorted(names(page.locator(".tile"))), on_disk(run)) == (sorted(shown), given)
    expect(page.locator(".tile.changed")).to_have_count(3)

    page.get_by_role("button", name="Save model").click()
    expect(page.locator("#activity")).to_have_text("Model and report saved")
    assert on_disk(run, "corrections.csv") == given


def test_from_no_labels_to_a_model_by_keyboard_alone(run, serve, visit):
    run = run.parent / "first"
    page = visit(serve(run))
    order, classes = names(page.locator(".tile")), {"u0": "red", "u1": MARKUP, "u2": "blue"}
    for number, (prefix, name) in enumerate(classes.items(), 1):
        press(page, *["ArrowLeft"] * len(order))
        for each in order:
            press(page, *["Space"] * each.startswith(prefix), "ArrowRight")
        press(page, "c")
        page.keyboard.type(name)
        press(page, "Enter")
        expect(page.locator("#classes a")).to_have_count(number)
        expect(page.locator(".tile.pending")).to_have_count(0)
    assert on_disk(run) == {each: classes[each[:2]] for each in order}
    expect(page.locator("#classes bdi")).to_have_text(list(classes.values()))

    press(page, "Enter")
    expect(page.locator(".tile.ticked").first).to_be_visible()
    seen(page)
    (first,) = names(page.locator(".tile:focus-within"))
    press(page, "2", "d", "u")
    expect(page.locator("#toast")).to_contain_text("Undone")
    assert on_disk(run)[first] == MARKUP
    press(page, "Backspace")
    expect(tile(page, first).get_by_role("checkbox")).to_be_checked()
    press(page, "v", "+")
    expect(page.locator("#zoom")).to_have_text("1.5×")
    press(page, "s", "Enter", "Escape")
    expect(page.locator(".tile.changed")).to_have_count(2)
    assert (first in on_disk(run), len(on_disk(run))) == (False, len(order) + 1)

    tab_to(page, "blue")
    press(page, "Enter")
    ready(page, "blue")
    tab_to(page, "Rename")
    press(page, "Enter")
    page.keyboard.type("RED")
    press(page, "Enter")
    expect(page.locator("#question-error")).to_contain_text("There is a class 'red' already")
    press(page, "Control+a")
    page.keyboard.type("navy")
    press(page, "Enter")
    ready(page, "navy")
    press(page, "Control+s")
    expect(page.locator("#activity")).to_have_text("Model and report saved")
    assert sorted(load(run).classes) == [MARKUP, "navy", "red"]


def test_one_of_a_thousand_classes_is_chosen_by_typing_and_a_slip_makes_no_class(run, serve, visit):
    run = run.parent / "first"
    with Project.open(run) as project:
        project.log.declare("Python", [*(f"species {number}" for number in range(999)), "tulips"])
    page = visit(serve(run))
    for count, typed in enumerate(("sp 731", "tulpis"), 1):
        press(page, "c")
        page.keyboard.type(typed)
        press(page, "Enter", "ArrowRight")
        expect(page.locator(".tile.changed")).to_have_count(count)
    assert list(on_disk(run).values()) == ["species 731", "tulips"]


def test_a_second_tab_and_a_full_disk_are_explained(run, serve, visit):
    address = serve(run)
    other, page = visit(address), visit(address)
    with full_disk():
        page.get_by_role("button", name="Accept").click()
        expect(page.locator("#toast")).to_contain_text("That answer was not recorded")
        expect(page.locator("#toast")).to_contain_text("Free some space")
        expect(page.locator(".tile.changed")).to_have_count(0)
    held = []
    page.route("**/api/answer", lambda route: held.append(route))
    page.get_by_role("button", name="Accept").click()
    tile(other, "wrong0.png").get_by_role("button", name="Keep as").click()
    expect(other.locator(".tile.changed")).to_have_count(1)
    held[0].continue_()
    expect(tile(page, "wrong0.png")).to_contain_text("Changed in another tab")
    written(page)
    assert on_disk(run).items() >= {"wrong0.png": RED, "wrong1.png": GREEN}.items()
    expect(tile(other, "wrong1.png")).to_contain_class("changed")
    page.reload()
    expect(page.locator("#empty")).to_be_visible()
    press(page, "u")
    expect(tile(page, "wrong1.png").get_by_role("checkbox")).to_be_visible()
    assert on_disk(run) == {"wrong0.png": RED}


def test_a_killed_server_loses_no_answer_that_was_shown_as_done(run, serve, visit):
    with command(run) as (process, address):
        page = visit(address)
        tile(page, "wrong0.png").get_by_role("button", name="Keep as").click()
        expect(page.locator(".tile.changed")).to_have_count(1)
        process.send_signal(signal.SIGKILL)
        process.wait()
        press(page, "Enter")
    notice = page.get_by_role("alertdialog")
    expect(notice).to_contain_text("not answering")
    expect(notice.locator("code")).to_have_text(f"ssl-toolbox review {run}")
    assert (names(page.locator(".tile.changed")), on_disk(run)) == (["wrong0.png"], {"wrong0.png": RED})

    again = serve(run, int(address.split("/")[2].split(":")[1]))
    expect(notice).to_contain_text("The review was started again")
    page = visit(again)
    page.get_by_role("link", name="Your answers").click()
    tile(page, "wrong0.png").get_by_role("button", name="Take back").click()
    expect(page.locator(".tile.changed")).to_have_count(1)
    assert on_disk(run) == {}
