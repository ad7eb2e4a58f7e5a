"""How many actions the review page takes, with answers simulated from the true labels.

    python benchmarks/review_actions.py DATA [--sets SET...] [--tasks TASK...] [--seeds 5] [--doubtful-first]

It drives the session that the page drives, on each set's sample of 1,000 images. A seed picks 250 of them as the test
set. The simulated person never errs, and puts every image of a grid right. Each of these is one action: opening a
queue, creating a class, giving one image a class, accepting a grid, and saving. Looking, pointing and scrolling are
not counted. "Clicks" counts the same for one who uses neither keys nor dragging, and so has to open the list of
classes first unless the right one is the image's own second choice.

    nothing   an unsorted folder and no class names, until the test accuracy after a grid first reaches 90%
    round     300 labels, 20 of them wrong: suspects until 16 are fixed or none is left, 30 new labels, and a save
    missing   an unsorted folder with two kinds left unnamed. The person follows the page's advice until it says to
              stop, skips the images of those kinds, and names one only when it is most of a group of look-alikes
"""

import argparse
import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from image_sets import IMAGE_SIZE, ImageSet, sample

import ssl_toolbox
from ssl_toolbox.review import predictions
from ssl_toolbox.review.answering import Answer, Batch
from ssl_toolbox.review.pages import Json
from ssl_toolbox.review.queues import Queue, View
from ssl_toolbox.review.session import Session, open_session

TEST_SIZE, TARGET, BUDGET, GIVE_UP = 250, 90, 100, 250
LABELS, WRONG, FIXES, NEW_LABELS = 300, 20, 16, 30


class Person:
    def __init__(self, session: Session, pool: ImageSet) -> None:
        self.session, self.pool = session, pool
        self.actions = self.clicks = self.labels = self.fixes = 0

    def act(self, clicks: int = 1) -> None:
        self.actions, self.clicks = self.actions + 1, self.clicks + clicks

    def classes(self) -> dict[str, int]:
        state = self.session.state()
        return {state["names"][each["number"]]: each["number"] for each in state["classes"]}

    def review_grid(self, queue: Queue, names_classes: bool = True) -> bool:
        """Whether there was one."""
        self.session.settle()
        groups, accepted = self.session.page(View(queue=queue))["groups"], []
        for group in (group for group in groups if group["kind"] == "alike"):
            ((kind, count),) = Counter(map(self._truth, group["tiles"])).most_common(1)
            if kind not in self.classes() and 2 * count > len(group["tiles"]):
                self._create(kind)
        for tile in (tile for group in groups for tile in group["tiles"]):
            if self._truth(tile) not in self.classes() and names_classes:
                self._create(self._truth(tile))
            truth = self._label(tile)
            if truth == "skip" or (tile["ticked"] and tile["suggested"] == truth):
                accepted.append(tile)
            else:
                self._answer([tile], queue)
                self.act(1 if tile["alternative"] == truth else 2)
        if groups:
            self._answer(accepted, queue)
            self.act()
        return bool(groups)

    def accuracy(self, test: ImageSet) -> float:
        self.session.settle()
        result = self.session.predictions.result
        if result.solution is None:
            return 0.0
        names = np.array(result.labels.names)[result.solution.model.logits(torch.from_numpy(test.features)).argmax(1)]
        return 100 * float(np.mean(names == [path.parent.name for path in test.paths]))

    def _create(self, name: str) -> None:
        self.session.answer(Batch(tab="benchmark", new_class=name))
        self.act()

    def _truth(self, tile: Json) -> str:
        return self.pool.paths[int(Path(tile["name"]).stem)].parent.name

    def _label(self, tile: Json) -> list[int] | str:
        number = self.classes().get(self._truth(tile))
        return "skip" if number is None else [number]

    def _answer(self, tiles: list[Json], queue: Queue) -> None:
        statuses = self.session.state(images=[tile["id"] for tile in tiles])["statuses"]
        pairs = list(zip(tiles, statuses, strict=True))
        answers = [Answer(**tile | status | {"label": self._label(tile)}) for tile, status in pairs]
        self.session.answer(Batch(tab="benchmark", queue=queue, answers=answers))
        self.labels += sum(status["label"] is None and self._label(tile) != "skip" for tile, status in pairs)
        self.fixes += sum(status["label"] not in (None, self._label(tile)) for tile, status in pairs)


@contextmanager
def reviewing(pool: ImageSet, folders: list[str], seed: int, classes: Sequence[str] = ()) -> Iterator[Person]:
    with tempfile.TemporaryDirectory() as scratch:
        for number, (path, folder) in enumerate(zip(pool.paths, folders, strict=True)):
            (link := Path(scratch, "photos", folder, f"{number}.jpg")).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.absolute())
        ssl_toolbox.fit(
            Path(scratch, "photos"), Path(scratch, "run"), image_size=IMAGE_SIZE, seed=seed, classes=classes
        )
        with open_session(Path(scratch, "run")) as session:
            yield Person(session, pool)


def from_nothing(pool: ImageSet, test: ImageSet, seed: int) -> dict[str, float]:
    """Counts that never reach the target are infinite."""
    result = {"actions": np.inf, "clicks": np.inf, "labels": np.inf, f"accuracy within {BUDGET}": 0.0}
    with reviewing(pool, [""] * len(pool), seed) as person:
        while person.actions < (GIVE_UP if result["actions"] == np.inf else BUDGET) and person.review_grid("next"):
            accuracy = person.accuracy(test)
            if person.actions <= BUDGET:
                result[f"accuracy within {BUDGET}"] = accuracy
            if accuracy >= TARGET and result["actions"] == np.inf:
                result |= {"actions": person.actions, "clicks": person.clicks, "labels": person.labels}
    return result


def one_round(pool: ImageSet, test: ImageSet, seed: int) -> dict[str, float]:
    names, given = np.unique([path.parent.name for path in pool.paths]), pool.truth[:LABELS].copy()
    given[:WRONG] = (given[:WRONG] + np.random.default_rng(seed).integers(1, len(names), WRONG)) % len(names)
    with reviewing(pool, [*names[given], *["unlabeled"] * (len(pool) - LABELS)], seed) as person:
        while person.fixes < FIXES and person.review_grid("suspects"):  # where the page opens
            pass
        person.act()  # to the images to label next
        while person.labels < NEW_LABELS and person.review_grid("next"):
            pass
        person.session.save()
        person.act()
        counts = {"actions": person.actions, "clicks": person.clicks, "fixes": person.fixes, "labels": person.labels}
        return counts | {"accuracy": person.accuracy(test)}


def missing_classes(pool: ImageSet, test: ImageSet, seed: int) -> dict[str, float]:
    names = np.random.default_rng(seed).permutation(np.unique([path.parent.name for path in pool.paths])).tolist()
    grids, found_after = 0, np.inf
    with reviewing(pool, [""] * len(pool), seed, names[2:]) as person:
        while (advice := person.session.state()["verdict"])["kind"] not in ("level", "done") and grids < GIVE_UP:
            if not person.review_grid(advice["queue"], names_classes=False):
                break
            grids, accuracy = grids + 1, person.accuracy(test)
            if len(person.classes()) == len(names):
                found_after = min(found_after, grids)
        found = len(person.classes()) - len(names) + 2
        return {
            "kinds found": found,
            "grids until both": found_after,
            "grids until it says stop": grids,
            "accuracy": accuracy,
        }


def main() -> None:
    tasks = {"nothing": from_nothing, "round": one_round, "missing": missing_classes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that prepare_data.py wrote")
    parser.add_argument("--sets", nargs="+", choices=["eurosat", "flowers"], default=["eurosat", "flowers"])
    parser.add_argument("--tasks", nargs="+", choices=list(tasks), default=list(tasks))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--doubtful-first", action="store_true", help="always offer the images of to_label.csv")
    options = parser.parse_args()
    if options.doubtful_first:
        predictions.TYPICAL_WHILE_WRONG = 1
    logging.getLogger("ssl_toolbox").setLevel(logging.ERROR)
    for name in options.sets:
        images = sample(options.data, name)
        for title in options.tasks:
            results = []
            for seed in range(options.seeds):
                order = np.random.default_rng(seed).permutation(len(images))
                results.append(tasks[title](images[order[TEST_SIZE:]], images[order[:TEST_SIZE]], seed))
            print(f"{name}, {title}", flush=True)
            for figure in results[0]:
                values = [result[figure] for result in results]
                print(f"  {figure}: median {np.median(values):g} ({', '.join(f'{each:.4g}' for each in values)})")


if __name__ == "__main__":
    main()
