"""Which method runs on which task, and the store that keeps each run's figures."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, permutations, product
from pathlib import Path
from typing import Any

from image_sets import FOLDERS, cifar, sample

from fit_study import edits, ours, peers, real_collections, refit, tasks
from fit_study.ablation import STAGES
from fit_study.scores import figures_of
from fit_study.tasks import Task

EDITED = ("flowers", "eurosat", "labelme")  # every method gets all of Steel right
METHODS = ("probe", "spreading", "cleanlab", "ours")
Records = Iterator[dict[str, Any]]


@dataclass
class Study:
    """Each public method is a part of the benchmark, and gives a record for each fit."""

    root: Path
    out: Path
    draws: int
    rerun: Sequence[str]
    repeated: set[Path] = field(default_factory=set)

    def few(self) -> Records:
        return self._run("probe spreading ours", "4 a class")

    def richer(self) -> Records:
        def run(task: Task, variant: str) -> list[dict[str, Any]]:
            with STAGES["Self-training"].removed() if variant == "without Self-training" else nullcontext():
                task = tasks.with_two_backbones(task) if variant == "with ResNet-18" else task
                return [figures_of(task, ours.answer(task))]

        tails = (("long tail", tasks.long_tailed(self.root, seed)) for seed in self._seeds())
        for name, task in chain(self._splits(), tails):
            task = tasks.few_labels(task, 4)
            for variant in ("without Self-training", "", "with ResNet-18"):
                title = f"4 a class, {variant}".removesuffix(", ")
                yield from self._stored("ours", title, name, task.seed, partial(run, task, variant))

    def flipped(self) -> Records:
        return self._run("probe cleanlab ours", "20% flipped")

    def small(self) -> Records:
        yield from self._run("probe cleanlab ours", "10 a class, 15% flipped", "20 a class, 15% flipped")
        for name, task in self._tasks("20 a class, 15% flipped"):
            run = partial(lambda task: [figures_of(*ours.reviewed(task))], task)
            yield from self._stored("ours", "20 a class, after a review", name, task.seed, run)
        yield from self._run("ours", "45% to the next class")

    def intervals(self) -> Records:
        return self._run(
            "probe ours", "bursts", "copies", "augmented", "few groups", "half unnamed", "before drift", "drift"
        )

    def leaks(self) -> Records:
        for name in EDITED:
            run = partial(lambda name: [real_collections.leaks(sample(self.root, name), self.out / "edited")], name)
            yield from self._stored("ours", "leaks", name, 1, run)

    def skew(self) -> Records:
        return self._run("probe ours", "95:5 Flowers", "95:5 CIFAR-10", "99:1 CIFAR-10")

    def abstaining(self) -> Records:
        return self._run("ours", "long tail", "good and defects")

    def digits(self) -> Records:
        return self._run("probe ours", "digits, in order", "digits, shuffled")

    def ablation(self) -> Records:
        for stage, (title, figure, removed) in STAGES.items():
            for name, task in self._tasks(title):
                (whole,) = self._compare(title, name, task, "ours")
                with removed():
                    run = partial(lambda task: [figures_of(task, ours.answer(task))], task)
                    (without,) = self._stored("ours", f"{title}, without {stage}", name, task.seed, run)
                yield whole | {"stage": stage, "figure": figure, "with": whole[figure], "without": without.get(figure)}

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
        for count in (100, 1000):
            task, name = refit.with_labels(whole, count), f"{count} labels"
            yield from self._stored("ours", "refit", name, 1, partial(refit.timings_of, task))

    def _run(self, methods: str, *titles: str) -> Records:
        for title in titles:
            for name, task in self._tasks(title):
                yield from self._compare(title, name, task, methods)

    def _tasks(self, title: str) -> Iterator[tuple[str, Task]]:
        made, scratch = real_collections, self.out / "edited"
        from_split: dict[str, Callable[[Task], Task]] = {
            "4 a class": lambda task: tasks.few_labels(task, 4),
            "20% flipped": lambda task: tasks.flipped(task, 0.2),
            "10 a class, 15% flipped": lambda task: made.small(task, 10),
            "20 a class, 15% flipped": lambda task: made.small(task, 20),
            "4 a class, alone": lambda task: made.small(task, 4, 0),
            "45% to the next class": lambda task: made.flipped_to_next(task, 0.45),
            "half unnamed": made.half_unnamed,
            "long tail": made.long_tail,
            "good and defects": made.good_and_defects,
        }
        from_edits: dict[str, Callable[..., Task]] = {
            "bursts": partial(made.clips, per_class=5, grouped=False),
            "few groups": partial(made.clips, per_class=3, grouped=True),
            "copies": made.copies,
            "augmented": partial(made.copies, edit=edits.augmented),
            "before drift": lambda *arguments: made.drift(*arguments)[0],
            "drift": lambda *arguments: made.drift(*arguments)[1],
        }
        others: dict[str, Callable[[int], Task]] = {
            "95:5 Flowers": lambda seed: made.skewed(sample(self.root, "flowers"), seed, 760, 0.05),
            "95:5 CIFAR-10": lambda seed: made.skewed(cifar(self.root, "train", 10_000), seed, 2000, 0.05),
            "99:1 CIFAR-10": lambda seed: made.skewed(cifar(self.root, "train", 10_000), seed, 2000, 0.01),
            "digits, in order": lambda seed: made.digits(seed, shuffled=False),
            "digits, shuffled": lambda seed: made.digits(seed, shuffled=True),
        }
        if title in from_split:
            return ((name, from_split[title](task)) for name, task in self._splits())
        if title in from_edits:
            pairs = product(EDITED, self._seeds())
            return ((name, from_edits[title](sample(self.root, name), scratch, seed)) for name, seed in pairs)
        return ((title, others[title](seed)) for seed in self._seeds())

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
        if not file.exists() or (method in self.rerun and file not in self.repeated):
            self.repeated.add(file)
            print(f"{title}, {name}, seed {seed}: {method}", file=sys.stderr, flush=True)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.with_suffix(".partial").write_text(json.dumps(run()))
            file.with_suffix(".partial").replace(file)
        for record in json.loads(file.read_text()):
            yield {"method": method, "task": title, "set": name, "seed": seed, **record}
