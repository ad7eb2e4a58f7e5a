"""Which method runs on which task, and the store that keeps each run's figures."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product
from pathlib import Path
from typing import Any

from image_sets import FOLDERS, sample

from fit_study import ours, peers, refit, tasks
from fit_study.scores import figures_of
from fit_study.tasks import Task

METHODS = ("probe", "spreading", "cleanlab", "ours")
Records = Iterator[dict[str, Any]]


@dataclass
class Study:
    """Each public method is a part of the benchmark, and gives a record for each fit."""

    root: Path
    out: Path
    draws: int
    rerun: Sequence[str]

    def few(self) -> Records:
        for name, task in self._splits():
            yield from self._compare("4 a class", name, tasks.few_labels(task, 4), "probe spreading ours")

    def flipped(self) -> Records:
        for name, task in self._splits():
            yield from self._compare("20% flipped", name, tasks.flipped(task, 0.2), "probe cleanlab ours")

    def chosen(self) -> Records:
        def rounds(task: Task) -> list[dict[str, Any]]:
            results = enumerate(ours.rounds(tasks.few_labels(task, 1)), 1)
            return [{"task": f"round {number}", **figures_of(*result)} for number, result in results]

        for name, task in self._splits():
            yield from self._stored("ours", "rounds", name, task.seed, partial(rounds, task))
            yield from self._compare("100 random", name, tasks.random_labels(task, 100), "ours")
            yield from self._compare("300 random", name, tasks.random_labels(task, 300), "ours")

    def ood(self) -> Records:
        for (own, other), seed in product(permutations(FOLDERS, 2), self._seeds(most=3)):
            yield from self._with_ood(own, other, 100, seed)
        for seed in self._seeds():
            yield from self._with_ood("flowers", "labelme", 10, seed)

    def untidy(self) -> Records:
        for seed in self._seeds(most=3):
            task = tasks.untidy_flowers(self.root, self.out / "near_duplicates", seed)
            yield from self._compare("untidy", "flowers", task, "probe ours")

    def cifar10n(self) -> Records:
        for name, key in {"aggregate": "aggre_label", "worst": "worse_label"}.items():
            task = tasks.cifar10n(self.root, key, seed=1)
            yield from self._compare("CIFAR-10N", name, task, "probe cleanlab ours")

    def refit(self) -> Records:
        whole = tasks.cifar10n(self.root, "aggre_label", seed=1)
        for count in (100, 1000, len(whole.train)):
            task, name = refit.with_labels(whole, count), f"{count} labels"
            yield from self._stored("ours", "refit", name, 1, partial(refit.timings_of, task))

    def _seeds(self, most: int | None = None) -> Sequence[int]:
        return range(1, self.draws + 1)[:most]

    def _splits(self) -> Iterator[tuple[str, Task]]:
        return ((name, tasks.split(self.root, name, seed)) for name, seed in product(FOLDERS, self._seeds()))

    def _with_ood(self, own: str, other: str, count: int, seed: int) -> Records:
        both = tasks.with_ood(tasks.split(self.root, own, seed), sample(self.root, other), count)
        for per_class in (4, 10):
            title, task = f"{count} OOD images, {per_class} a class", tasks.few_labels(both, per_class)
            yield from self._compare(title, f"{other} in {own}", task, "ours")

    def _compare(self, title: str, name: str, task: Task, methods: str) -> Records:
        def run(method: str) -> list[dict[str, Any]]:
            solve = ours.answer if method == "ours" else getattr(peers, method)
            return [figures_of(task, solve(task))]

        for method in methods.split():
            yield from self._stored(method, title, name, task.seed, partial(run, method))

    def _stored(
        self, method: str, title: str, name: str, seed: int, run: Callable[[], list[dict[str, Any]]]
    ) -> Records:
        file = self.out / "figures" / method / title / f"{name} {seed}.json"
        if not file.exists() or method in self.rerun:
            print(f"{title}, {name}, seed {seed}: {method}", file=sys.stderr, flush=True)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.with_suffix(".partial").write_text(json.dumps(run()))
            file.with_suffix(".partial").replace(file)
        for record in json.loads(file.read_text()):
            yield {"method": method, "task": title, "set": name, "seed": seed, **record}
