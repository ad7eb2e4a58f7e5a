"""`fit` with default options beside simple methods and cleanlab on the same features.

    python benchmarks/own_data.py DATA_ROOT OUT TASK... [--seeds 1 2 3]

DATA_ROOT is what prepare_data.py writes. The noisy-label tasks need `pip install cleanlab`. The plain probe is
scikit-learn's logistic regression on standardised features, with C cross-validated on the given labels.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import own_data_tasks as tasks
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.preprocessing import StandardScaler

import ssl_toolbox
from ssl_toolbox.data.lists.spreadsheets import write_csv
from ssl_toolbox.models.encoders.interface import encoder_of

TASKS: dict[str, Callable[[Path, Path, np.random.Generator], tasks.Task]] = {
    "flowers-few": lambda root, _, rng: tasks.few_labels(tasks.flowers(root), 5, rng),
    "flowers-noisy": lambda root, _, rng: tasks.flipped(tasks.flowers(root), 0.2, rng),
    "flowers-untidy": tasks.untidy_flowers,
    "cifar-few": lambda root, _, rng: tasks.few_labels(tasks.cifar(root), 4, rng),
    "cifar10n-aggregate": lambda root, *_: tasks.cifar10n(root, "aggre_label"),
    "cifar10n-worst": lambda root, *_: tasks.cifar10n(root, "worse_label"),
}


class Peers:
    """The other methods, on the features that a fit used."""

    def __init__(self, result: ssl_toolbox.Result, task: tasks.Task) -> None:
        encoder = encoder_of(ssl_toolbox.load(result.checkpoint).network)
        data = ssl_toolbox.build_dataset(
            ssl_toolbox.load_config(result.out / "recipe.py")["data"], encoder=lambda: encoder
        )
        self.raw, test = (data.splits[name].items.float().numpy() for name in ("unlabeled", "test"))
        assert len(self.raw) == len(task.paths), "an image was unreadable"
        scaler = StandardScaler().fit(self.raw)
        self.features, self.test = scaler.transform(self.raw), scaler.transform(test)
        self.number = {name: index for index, name in enumerate(data.classes)}
        self.truth, self.test_labels = self.numbered(task.truth), data.splits["test"].labels.numpy()

    def take_labels(self, task: tasks.Task, seed: int) -> None:
        """A task has the same images for every seed, so only this is repeated."""
        self.given, self.seed = self.numbered(task.given), seed
        self.labeled = self.given >= 0

    def numbered(self, names: np.ndarray) -> np.ndarray:
        return np.array([self.number.get(name, -1) for name in names])

    def probe(self, labels: np.ndarray, **options: object) -> LogisticRegression:
        rows = np.random.default_rng(self.seed).permutation(np.flatnonzero(labels >= 0))[:3000]
        search = GridSearchCV(LogisticRegression(max_iter=200, **options), {"C": [1e-3, 1e-2, 1e-1]}, cv=3, refit=False)
        return LogisticRegression(max_iter=200, **options, **search.fit(self.features[rows], labels[rows]).best_params_)

    def accuracy(self, labels: np.ndarray, balanced: bool = False) -> float:
        model = self.probe(labels, class_weight="balanced" if balanced else None)
        guesses = model.fit(self.features[labels >= 0], labels[labels >= 0]).predict(self.test)
        return 100 * (
            balanced_accuracy_score(self.test_labels, guesses) if balanced else (guesses == self.test_labels).mean()
        )

    @cached_property
    def all_labels(self) -> float:
        return self.accuracy(self.truth)

    @cached_property
    def graph(self) -> torch.Tensor:
        """The ten nearest neighbours by cosine, made symmetric and normalised."""
        unit = torch.nn.functional.normalize(torch.from_numpy(self.raw))
        nearest = torch.cat([(rows @ unit.T).topk(11).indices[:, 1:] for rows in unit.split(1024)])
        edges = torch.stack([torch.arange(len(unit)).repeat_interleave(10), nearest.flatten()])
        edges = torch.cat([edges, edges.flip(0)], 1)
        weights = torch.bincount(edges[0]).float().rsqrt()[edges].prod(0)
        return torch.sparse_coo_tensor(edges, weights, check_invariants=False).coalesce().to_sparse_csr()

    def propagated(self) -> np.ndarray:
        """Label spreading (Zhou et al., 2004)."""
        spread = start = torch.nn.functional.one_hot(torch.from_numpy(self.given) + 1)[:, 1:].float()
        for _ in range(100):
            spread = 0.99 * (self.graph @ spread) + start
        return spread.argmax(1).numpy()

    def cleanlab(self) -> dict[str, float]:
        from cleanlab.classification import CleanLearning

        probe = self.probe(self.given)
        held_out = cross_val_predict(probe, self.features, self.given, cv=5, method="predict_proba")
        learner = CleanLearning(probe, seed=self.seed, find_label_issues_kwargs={"n_jobs": 1})
        learner.fit(self.features, self.given, pred_probs=held_out)
        return {
            "cleanlab, accuracy": 100 * (learner.predict(self.test) == self.test_labels).mean(),
            "cleanlab, flagging F1": f1_score(self.given != self.truth, learner.get_label_issues()["is_label_issue"]),
        }


def measure(name: str, root: Path, out: Path, seed: int, built: dict[str, Peers]) -> dict[str, float]:
    out.mkdir(parents=True, exist_ok=True)
    task = TASKS[name](root, out, np.random.default_rng(seed))
    write_csv(out / "train.csv", ["path", "label"], zip(task.paths, task.given, strict=True))
    write_csv(out / "test.csv", ["path", "label"], ((path, path.parent.name) for path in task.test_paths))
    started = time.perf_counter()
    result = ssl_toolbox.fit(out / "train.csv", out / "fit", test=out / "test.csv", seed=seed)
    figures = {"fit, seconds": time.perf_counter() - started, "fit, accuracy": result.metrics["top1"]}
    findings, peers = result.findings, built.setdefault(name, built.get(name) or Peers(result, task))
    peers.take_labels(task, seed)
    figures["plain probe, accuracy"] = peers.accuracy(peers.given)
    if (peers.labeled & (peers.given != peers.truth)).any():
        flagged = np.isin([str(path) for path in task.paths], [issue.path for issue in findings.issues])
        figures["fit, flagging F1"] = f1_score(peers.labeled & (peers.given != peers.truth), flagged)
        figures["fit, estimated noise rate"] = findings.noise_rate
    if name == "flowers-untidy":
        unknown_scores = [prediction.unknown_score for prediction in findings.predictions]
        figures["fit, unknown AUROC"] = roc_auc_score(peers.truth[~peers.labeled] < 0, unknown_scores)
        figures["fit, balanced accuracy"] = result.metrics["balanced_accuracy"]
        figures["class-weighted probe, balanced accuracy"] = peers.accuracy(peers.given, balanced=True)
        for kind, key in (("accuracy", "top1"), ("balanced_accuracy", "balanced_accuracy")):
            _, low, high = getattr(findings.estimate, kind)
            figures |= {f"{kind} interval, low": low, f"{kind} interval, high": high}
            figures[f"{kind} interval, holds the test figure"] = float(low <= result.metrics[key] <= high)
    elif peers.labeled.all():
        figures |= peers.cleanlab()
    else:
        figures["label spreading, accuracy"] = peers.accuracy(peers.propagated())
        figures["probe on all labels, accuracy"] = peers.all_labels
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path, help="finished runs in it are not repeated")
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    for name in options.tasks:
        runs, built = [], {}
        for seed in options.seeds:
            folder = options.out.absolute() / name / f"seed{seed}"
            if not (folder / "figures.json").exists():
                figures = measure(name, options.root.absolute(), folder, seed, built)
                (folder / "figures.json").write_text(json.dumps(figures))
            runs.append(json.loads((folder / "figures.json").read_text()))
        print(f"\n| {name} | Mean | Deviation | Seeds {options.seeds} |\n|---|---|---|---|")
        for figure in runs[0]:
            values = [run[figure] for run in runs]
            spread = f"{statistics.stdev(values):.3f}" if len(values) > 1 else "-"
            print(f"| {figure} | {statistics.fmean(values):.3f} | {spread} | {' '.join(f'{v:.3f}' for v in values)} |")


if __name__ == "__main__":
    main()
