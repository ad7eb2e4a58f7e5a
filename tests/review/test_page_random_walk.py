"""Random actions in two tabs, with reloads, slow replies and restarts. After each, both tabs agree with the log."""

import json
import os
import random
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.review_page import names, point_at, press, ready, written
from support.reviewing import BLUE, GREEN, RED, on_disk

from ssl_toolbox.review.server import Server, listening
from ssl_toolbox.review.session import open_session

VIEWS = ["next", "next", "suspects", "answers", "skipped", "dropped", "class&number=1", "search&text=-0", "unknown"]
SHOWN = """async () => {
  await (await import("./static/navigation.js")).refresh(); // as the page does by itself every two seconds
  const text = (node, part) => node.querySelector(part)?.textContent;
  const tiles = [...document.querySelectorAll(".tile")].map((tile) =>
    [tile.dataset.name, tile.firstChild.ariaLabel, text(tile, ".verdict"), tile.matches(".ticked")]);
  return [tiles, [...document.querySelectorAll("#classes .count")].map((count) => Number(count.textContent))];
}"""


class Walk:
    def __init__(self, run, visit, seed):
        self.run, self.visit, self.rng, self.review, self.tabs = run, visit, random.Random(seed), ExitStack(), []
        (run.parent / "photos" / BLUE / "twin.png").unlink()
        self.given = {path.name: path.parent.name for path in (run.parent / "photos").glob("*/*.png")}

    def restart(self, _page=None):
        for page in self.tabs:
            page.close()
        self.review.close()
        server = Server(self.review.enter_context(open_session(self.run)), listening(0))
        threading.Thread(target=server.run, daemon=True).start()
        self.review.callback(server.stop)
        self.tabs = [self.visit(f"{server.address}") for _ in range(2)]

    def entries(self):
        return list(map(json.loads, (self.run / "answers.jsonl").read_text().splitlines()))

    def answer(self, page):
        if shown := names(page.locator(".tile")):
            name, (key, label) = self.rng.choice(shown), self.rng.choice([("1", RED), ("2", GREEN), ("d", "drop")])
            point_at(page, name)
            press(page, key)
            written(page)
            assert on_disk(self.run)[name] == label

    def other_key(self, page):
        if shown := names(page.locator(".tile")):
            point_at(page, self.rng.choice(shown))
            press(page, self.rng.choice(["s", "Backspace"]))

    def accept(self, page):
        if page.locator(".tile").count():
            page.wait_for_timeout(self.rng.choice([0, 400]))
            press(page, "Enter")

    def undo(self, page):
        press(page, "u")

    def open_view(self, page):
        page.evaluate(f"location.hash = 'queue={self.rng.choice(VIEWS)}'")
        page.wait_for_timeout(50)

    def reload(self, page):
        page.reload()

    def slow_reply(self, page):
        """The answer is written, and its reply is held while the other tab answers too."""
        if shown := names(page.locator(".tile")):
            held = []
            page.route("**/api/answer", lambda route: held.append((route, route.fetch())), times=1)
            point_at(page, name := self.rng.choice(shown))
            press(page, "3")
            while not held:
                page.wait_for_timeout(20)
            assert names(page.locator(".tile.pending")) == [name]
            self.check(other := self.tabs[page is self.tabs[0]])
            self.answer(other)
            held[0][0].fulfill(response=held[0][1])

    def check(self, page):
        written(page)
        ready(page)
        (tiles, counts), answers = page.evaluate(SHOWN), on_disk(self.run)
        labels = self.given | answers
        for path, words, verdict, is_ticked in tiles:
            label = labels[name := Path(path).name]
            assert words.split(", ")[1] == {"unlabeled": "no label", "drop": "dropped"}.get(label, f"labelled {label}")
            assert verdict in (None, "Skipped", {"unlabeled": "No label", "drop": "Dropped"}.get(label, label))
            assert not (is_ticked and name in answers)
        assert counts == [Counter(labels.values())[name] for name in (RED, GREEN, BLUE)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("WALKS", 1))))
def test_the_page_agrees_with_the_log_after_every_step(run, visit, seed):
    walk = Walk(run, visit, seed)
    steps = [walk.answer, walk.other_key, walk.accept, walk.undo, walk.open_view] * 6 + [
        walk.reload,
        walk.slow_reply,
    ] * 3
    steps += [walk.restart] * 2
    walk.rng.shuffle(steps)
    with walk.review:
        walk.restart()
        for step in steps:
            before = len(walk.entries())
            step(page := walk.rng.choice(walk.tabs))
            for each in sorted(walk.tabs, key=lambda each: each is not page):
                walk.check(each)
            assert len(walk.entries()) - before <= 1 + (step == walk.slow_reply)
