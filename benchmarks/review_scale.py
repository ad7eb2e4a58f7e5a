"""How quickly the review page responds with many images: the real command, in Chromium.

    python benchmarks/review_scale.py [--images 100000] [--keep DIR]

The images are generated JPEGs of 96 px, so their thumbnails cost less than those of photos. Their features are
synthetic too, and put into a feature cache as the default backbone's: ten Gaussian classes, of which a tenth is
labelled, and a tenth of those wrongly. Times are taken in the page, from the action until what it asked for is drawn.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import ssl_toolbox
from ssl_toolbox.data.features.cache import cached_features
from ssl_toolbox.models.encoders.pretrained import DEFAULT_BACKBONE
from ssl_toolbox.project.recipe import encoder_for

CLASSES, IMAGE_SIZE, ROUNDS, ANSWERS_A_ROUND = 10, 112, 3, 5
VIEWS = ("queue=next", "queue=class&number=3&part=predicted", "queue=search&text=77", "queue=suspects")
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

TIMED = """async ([key, view]) => {
  const grid = document.getElementById("grid"), first = grid.querySelector(".tile");
  if (key) await new Promise((resolve) => setTimeout(resolve, 400)); // until the images count as seen
  const started = performance.now();
  const tile = [...grid.querySelectorAll(".tile:not(.changed)")].at(-1), isAnswer = key === "1";
  const isLoaded = () => grid.ariaBusy === "false" && [...grid.querySelectorAll("img")].every((each) => each.complete);
  const isDone = () => (isAnswer ? tile.matches(".changed") : grid.querySelector(".tile") !== first && isLoaded());
  if (isAnswer) tile.dispatchEvent(new PointerEvent("pointermove", { movementX: 1 }));
  if (key) document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  else location.hash = view;
  while (!isDone() && performance.now() < started + 30_000) await new Promise(requestAnimationFrame);
  return (performance.now() - started) / 1000;
}"""

MAP_OPENED = """async () => {
  const started = performance.now();
  location.hash = "queue=map";
  while (document.getElementById("atlas").hidden) await new Promise(requestAnimationFrame);
  for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
  return (performance.now() - started) / 1000;
}"""
PANNED = """async () => {
  const { panMap } = await import("./static/map.js"), times = [];
  for (let frame = 0; frame <= 120; frame++) {
    panMap(frame % 40 < 20 ? 6 : -6, 0);
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, n) => (time - times[n]) / 1000);
}"""


def make_run(home: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    truth = rng.integers(CLASSES, size=count)
    given = np.where(rng.random(count) < 0.1, (truth + rng.integers(1, CLASSES, count)) % CLASSES, truth)
    folders = [f"class {label}" if rng.random() < 0.1 else "unlabeled" for label in given]
    paths = [home / "photos" / folder / f"{number}.jpg" for number, folder in enumerate(folders)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize((96, 96)).save(path)
    encoder = encoder_for(DEFAULT_BACKBONE, IMAGE_SIZE, count, torch.device("cpu"))
    centres = 0.15 * torch.randn(CLASSES, sum(encoder.widths), generator=torch.manual_seed(0))

    def embed(classes: torch.Tensor) -> torch.Tensor:
        return centres[classes] + torch.randn(len(classes), centres.shape[1])

    cached_features(paths, lambda path: torch.tensor(truth[int(path.stem)]), embed, encoder.fingerprint())
    ssl_toolbox.fit(home / "photos", home / "fitted", image_size=IMAGE_SIZE)


def measure(page: Page, picture: Path | None) -> dict[str, list[float]]:
    seconds = defaultdict(list)

    def is_refitting() -> bool:
        return bool(page.request.get(page.url.partition("#")[0] + "api/state?tab=benchmark").json()["learning"])

    def timed(name: str, key: str = "", view: str = "") -> None:
        moment = "during a refit" if is_refitting() else "at rest"
        seconds[f"{name}, {moment}"].append(page.evaluate(TIMED, [key, view]))

    def rest() -> None:
        while is_refitting():
            time.sleep(0.1)

    seconds["laying out the map, once"].append(page.evaluate(MAP_OPENED))
    for _ in range(ROUNDS):
        rest()
        page.evaluate("location.hash = 'queue=dropped'")
        page.wait_for_selector("#atlas", state="hidden")
        seconds["opening the map"].append(page.evaluate(MAP_OPENED))
        if picture:
            page.screenshot(path=picture)
        for zoom in ("whole map", "zoomed in 5 times"):
            seconds[f"a frame of panning, {zoom}"] += page.evaluate(PANNED)
            for _ in range(4):
                page.keyboard.press("+")
        page.get_by_role("button", name="Whole map").click()
        for view in VIEWS:
            timed("opening a page", view=view)
        for _ in range(ANSWERS_A_ROUND):
            timed("an answer", "1")
        timed("accepting a grid and opening the next", "Enter")
        for view in VIEWS:
            timed("opening a page", view=view)
        rest()
        started = time.perf_counter()
        timed("an answer", "1")
        rest()
        seconds["a refit"].append(time.perf_counter() - started)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="make the data there, or use what is there")
    parser.add_argument("--picture", type=Path, metavar="PNG", help="save a screenshot of the map")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        home = options.keep or Path(scratch)
        os.environ["SSL_TOOLBOX_CACHE"] = str(home / "features")
        if not (home / "fitted").exists():
            make_run(home, options.images)
        shutil.rmtree(home / "run", ignore_errors=True)
        shutil.copytree(home / "fitted", home / "run")
        command = [sys.executable, "-m", "ssl_toolbox", "review", str(home / "run"), "--port", "0", "--no-browser"]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().split()[-1]
                print(f"start-up: {time.perf_counter() - started:.0f} s")
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
                page = browser.new_page(viewport={"width": 1920, "height": 1200})
                page.goto(address)
                page.wait_for_selector(".tile")
                for name, seconds in sorted(measure(page, options.picture).items()):
                    print(f"{name}: median {np.median(seconds):.3f} s, slowest {max(seconds):.3f} s of {len(seconds)}")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
