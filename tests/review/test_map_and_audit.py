import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from support import fitting
from support.fitting import COLOURS
from support.review_page import go, names, press, ready, save, seen, tile
from support.reviewing import BLUE, GREEN, RED, on_disk

from ssl_toolbox.project.project import Project
from ssl_toolbox.review import likeness


def on_screen(page, places, spans):
    box = page.locator("#canvas").bounding_box()
    middle = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
    return middle + (places - 5000) * 0.9 * min(box["width"] / spans[0], box["height"] / spans[1])


def test_a_lasso_on_the_map_opens_its_images_and_a_click_opens_more_like_one(run, serve, visit):
    page = visit(address := serve(run))
    go(page, "Map")
    expect(page.locator("#colours button")).to_have_text([RED, GREEN, BLUE, "No class"])
    points = page.request.get(f"{address}api/map").json()
    is_green = np.array([points["sets"][code] == [1] for code in points["codes"]])
    green = on_screen(page, np.c_[points["x"], points["y"]][is_green], points["spans"])
    page.mouse.move(*green[0])
    expect(page.locator("#hovered")).to_contain_text(GREEN)

    (left, top), (right, bottom) = green.min(0) - 4, green.max(0) + 4
    page.get_by_role("button", name="Lasso").click()
    page.mouse.move(left, top)
    page.mouse.down()
    for corner in ((right, top), (right, bottom), (left, bottom)):
        page.mouse.move(*corner)
    page.mouse.up()
    ready(page, "In the lasso")
    expect(page.locator("h1")).to_contain_text("of 41")  # twenty labelled, twenty not, and one wrongly
    seen(page)
    assert {name[1] for name in names(page.locator(".tile"))} <= {"1", "r"}
    press(page, "Enter")
    expect(page.locator("h1")).to_contain_text("31–41")
    assert set(on_disk(run).values()) == {GREEN}

    page.get_by_role("link", name="Back to the map").click()
    ready(page, "Map")
    page.mouse.click(*green[0])
    ready(page, "More like this")
    assert {name[1] for name in names(page.locator(".tile"))} <= {"1", "r"}
    with page.expect_response(re.compile("/tiny")):
        go(page, "Map")
        page.mouse.move(*green[0])
        page.mouse.wheel(0, -600)
    assert (run / ".cache/map.npz").exists()


def test_images_beyond_the_sample_are_placed_in_their_own_cluster(monkeypatch):
    monkeypatch.setattr(likeness, "_LANDMARKS", 150)
    kinds = np.arange(900) % 3
    places = likeness.layout_of(
        (np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.1, (900, 8))).astype("float32")
    )
    middles = np.array([places[kinds == kind].mean(0) for kind in range(3)])
    assert (np.linalg.norm(places[:, None] - middles, axis=2).argmin(1) == kinds).all()
    assert len(np.unique(places, axis=0)) > 890


@pytest.mark.parametrize("points", [np.ones((1, 4)), np.eye(2), np.eye(4), np.ones((50, 4)), np.eye(5)[:, :1]])
def test_the_smallest_and_the_dullest_sets_have_a_layout(points):
    places = likeness.layout_of(points.astype("float32"))
    assert places.shape == (len(points), 2)
    assert 0 <= places.min() <= places.max() <= 10_000


def test_the_large_view_has_a_heat_map_before_any_save(run, serve, visit):
    (run / "checkpoint.pth.tar").unlink()
    page = visit(serve(run))
    press(page, "v")
    expect(page.get_by_role("img", name="Heat map")).to_be_visible()
    press(page, "h")
    expect(page.locator("#large")).to_have_attribute("src", re.compile("/heat"))


def test_the_audits_findings_are_settled_in_their_queues(run, fitted, serve, visit, tmp_path):
    photos, test = run.parent / "photos", tmp_path / "test"
    for number, name in enumerate([*COLOURS] * 10):
        fitting.save(test / name / f"t{number}.png", name, 2000 + number)
    fitting.save(test / RED / "mislabelled.png", BLUE, 3000)
    Image.open(photos / GREEN / "g1-00.png").save(test / GREEN / "leak.png", compress_level=1)
    Image.new("RGB", (16, 16), (200, 40, 40)).save(photos / RED / "blank.png")
    page = visit(serve(out := fitted(photos, test=test)))

    go(page, "Test labels")
    seen(page)
    assert (names(page.locator(".tile")), page.locator(".tile.ticked").count()) == (["mislabelled.png"], 0)
    press(page, "Space", "Enter")
    expect(page.locator("#empty")).to_be_visible()
    expect(page.locator("#save")).to_contain_class("due")
    go(page, "Leaks")
    seen(page)
    assert names(page.locator(".tile")) == ["leak.png", "g1-00.png"]
    press(page, "Enter")
    expect(page.locator("#empty")).to_be_visible()
    go(page, "Bad images")
    tile(page, "blank.png").get_by_role("checkbox").click()
    seen(page)
    press(page, "Enter")
    expect(page.locator("#empty")).to_be_visible()
    assert on_disk(out) == {"mislabelled.png": BLUE, "g1-00.png": "drop", "blank.png": "drop"}

    save(page)
    expect(page.locator("#save")).not_to_contain_class("due")
    assert len(Project.read(out).prepare().evaluated["test"]) == 32, "the leak's test image counts again"
    assert fitting.table(out / "corrections.csv")[-1]["label"] == BLUE
