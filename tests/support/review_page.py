"""Using the review page in a browser."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

_SCROLL = "it => (it.scrollTop = it.scrollTop + it.clientHeight < it.scrollHeight - 1 ? it.scrollTop + 300 : 0)"
expect.set_options(timeout=60_000)


@contextmanager
def command(run, port=0):
    arguments = [sys.executable, "-m", "ssl_toolbox", "review", str(run), "--port", str(port), "--no-browser"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def ready(page, title=""):
    expect(page.locator("h1")).to_contain_text(title)
    expect(page.locator("#grid")).to_have_attribute("aria-busy", "false")


def tile(page, name):
    return page.locator(f'.tile[data-name$="/{name}"]')


def names(locator):
    return [Path(name).name for name in locator.evaluate_all("tiles => tiles.map(tile => tile.dataset.name)")]


def places_in(page):
    place = "tile => [tile.dataset.name, tile.offsetTop + tile.offsetParent.offsetTop, tile.getBoundingClientRect().x]"
    return page.locator(".tile").evaluate_all(f"tiles => tiles.map({place})")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def tab_to(page, text):
    for _ in range(40):
        if page.locator(":is(a, button):focus", has_text=text).count():
            return
        press(page, "Shift+Tab")
    pytest.fail(f"Tab never reaches {text}")


def seen(page):
    """Looks at every image of the grid."""
    ready(page)
    while re.search("not seen yet|Show the rest", page.locator("#bar").inner_text()):
        page.wait_for_timeout(300)
        page.locator("#scroller").evaluate(_SCROLL)


def written(page):
    expect(page.locator(".tile.pending")).to_have_count(0)
    expect(page.locator("#activity")).not_to_contain_text("Writing")


def go(page, link, title=None):
    page.locator("#side a, #top a").filter(has_text=link).last.click()
    ready(page, title or link)


def find(page, text):
    page.locator("#search").fill(text)
    page.keyboard.press("Enter")
    ready(page, text)


def point_at(page, name):
    tile(page, name).get_by_role("checkbox").hover(position={"x": 20, "y": 50})
    tile(page, name).get_by_role("checkbox").hover()
    expect(tile(page, name).get_by_role("checkbox")).to_be_focused()


def type_in(page, text):
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def save(page):
    page.get_by_role("button", name="Save model").click()
    expect(page.locator("#toast")).to_contain_text("saved")
