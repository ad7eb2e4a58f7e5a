"""Markdown tables of the records: mean ± sample standard deviation over the draws."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product

import pandas as pd

from fit_study.edits import COPIES

NAMES = {
    "probe": "Logistic probe",
    "spreading": "Label spreading",
    "cleanlab": "cleanlab",
    "ours": "`fit`",
    "flowers": "Flowers",
    "eurosat": "EuroSAT",
    "labelme": "LabelMe",
    "steel": "Steel",
}


def few(runs: pd.DataFrame) -> str:
    return _by_set(runs, "accuracy", ["method"]) + _lead(runs, "spreading")


def richer(runs: pd.DataFrame) -> str:
    return _by_set(runs, "accuracy", ["task"])


def flipped(runs: pd.DataFrame) -> str:
    accuracy, flagging = _by_set(runs, "accuracy", ["method"]), _by_set(runs, "flagging F1", ["method"])
    return accuracy + _lead(runs, "cleanlab") + flagging + _lead(runs, "cleanlab", "flagging F1")


def chosen(runs: pd.DataFrame) -> str:
    return _by_set(runs, "accuracy", ["method", "task"])


def ood(runs: pd.DataFrame) -> str:
    figures, text = ["OOD missed", "in-distribution rejected", "OOD AUROC"], ""
    for title, group in runs.groupby("task", sort=False):
        text += f"{title}:\n\n" + _by_figure(group, figures, ["method", "set"])
        if group.set.nunique() > 1:
            text += _by_figure(group.groupby(["method", "seed"])[figures].mean().reset_index(), figures, ["method"])
    return text


def untidy(runs: pd.DataFrame) -> str:
    figures = ["balanced accuracy", "flagging F1", "OOD AUROC", "OOD missed", "in-distribution rejected"]
    return _by_figure(runs, [*figures, "balanced coverage", "balanced width"], ["method"])


def cifar10n(runs: pd.DataFrame) -> str:
    return _by_figure(runs, ["accuracy", "flagging F1", "flags", "noise", "estimated noise"], ["set", "method"])


def small(runs: pd.DataFrame) -> str:
    figures = [
        "found",
        "flagging F1",
        "accuracy",
        "noise",
        "estimated noise",
        "noise unknown",
        "errors expected",
        "errors left",
    ]
    ours = runs[(runs.method != "probe") & runs.task.str.contains("15%")]
    return _by_figure(_means(runs, figures), figures, ["task", "method"]) + "".join(
        _by_set(ours, figure, ["task", "method"]) for figure in figures[:2]
    )


def intervals(runs: pd.DataFrame) -> str:
    figures = ["coverage", "width", "estimate", "accuracy", "flagged"]
    ours = runs[runs.method == "ours"]
    return _by_figure(_means(runs, figures), figures, ["task", "method"]) + _by_set(ours, "coverage", ["task"])


def leaks(runs: pd.DataFrame) -> str:
    return _by_figure(runs, [*COPIES, "other photos"], ["set"])


def skew(runs: pd.DataFrame) -> str:
    """Confidence and precision are over all the draws' calls together."""

    def cells(group: pd.DataFrame) -> Iterable[str]:
        for kind, figure in product(("rare", "common"), ("confidence", "precision")):
            yield f"{(group[f'{kind} {figure}'] * group[f'{kind} calls']).sum() / group[f'{kind} calls'].sum():.1f}"
        yield _spread(group["rare recall"])

    header = ["", "Rare: confidence", "Precision", "Common: confidence", "Precision", "Rare: recall"]
    return _table(header, _rows(runs, ["task", "method"], cells))


def abstaining(runs: pd.DataFrame) -> str:
    """The percentage of each class's new images that are refused, as the mean over the draws."""

    def cells(group: pd.DataFrame) -> list[str]:
        means = group.filter(like="refused").mean()
        return [f"{means.mean():.1f}", f"{means.max():.1f}"]

    return _table(["", "Mean class", "Worst class"], _rows(runs, ["task", "set"], cells))


def digits(runs: pd.DataFrame) -> str:
    return _by_figure(runs, ["accuracy"], ["task", "method"])


def ablation(runs: pd.DataFrame) -> str:
    def cells(group: pd.DataFrame) -> Iterable[str]:
        return map(_spread, (group.groupby("seed")[side].mean() for side in ("with", "without")))

    return _table(["", "With", "Without"], _rows(runs, ["stage", "task", "figure"], cells))


def _means(runs: pd.DataFrame, figures: list[str]) -> pd.DataFrame:
    """Over the sets, for each draw."""
    return runs.groupby(["task", "method", "seed"], sort=False)[figures].mean().reset_index()


def refit(runs: pd.DataFrame) -> str:
    def cell(seconds: pd.Series) -> str:
        return f"{seconds.median():.2f}" + f" ({seconds.min():.2f}–{seconds.max():.2f})" * (len(seconds) > 1)

    rows = _rows(runs, ["method", "step"], lambda group: map(cell, _groups(group, "set", "seconds")))
    threads = " or ".join(map(str, runs.threads.unique()))
    return _table([f"Seconds on {threads} threads, median (range)", *runs.set.unique()], rows)


def calibration(runs: pd.DataFrame) -> str:
    """Calibration and intervals: by task, by set, and over all fits."""
    digits = {"ECE": 3, "unlabelled ECE": 3, "overconfidence": 1, "coverage": 1, "width": 1, "bias": 1}
    runs = (
        runs[runs.method == "ours"]
        .reindex(columns=["method", "task", "set", *digits])
        .sort_values("method", kind="stable")
    )

    def cells(group: pd.DataFrame) -> list[str]:
        means = (f"{group[name].mean():.{count}f}".replace("nan", "") for name, count in digits.items())
        return [str(len(group)), *means]

    rows = [row for keys in (["task"], ["set"], []) for row in _rows(runs, ["method", *keys], cells)]
    return _table(["", "Fits", *digits], rows)


def _by_set(runs: pd.DataFrame, figure: str, keys: list[str]) -> str:
    def cells(group: pd.DataFrame) -> Iterable[str]:
        return map(_spread, [*_groups(group, "set", figure), group.groupby("seed")[figure].mean()])

    return _table(
        [figure, *(NAMES.get(name, name) for name in runs.set.unique()), "Mean"],
        _rows(runs[runs[figure].notna()], keys, cells),
    )


def _by_figure(runs: pd.DataFrame, figures: list[str], keys: list[str]) -> str:
    return _table(["", *figures], _rows(runs, keys, lambda group: (_spread(group[name]) for name in figures)))


def _lead(runs: pd.DataFrame, peer: str, figure: str = "accuracy") -> str:
    """Paired by draw. The standard error speaks of other draws from the same 1,000 images."""
    own, other = (runs[runs.method == method].set_index(["set", "seed"])[figure] for method in ("ours", peer))
    gaps = dict(list((own - other).groupby("set", sort=False))) | {"mean": (own - other).groupby("seed").mean()}
    leads = ", ".join(f"{NAMES.get(name, name)} {gap.mean():+.2f} ({gap.sem():.2f})" for name, gap in gaps.items())
    ratio = f" Mean error {(100 - own.mean()) / (100 - other.mean()) - 1:+.1%}." * (figure == "accuracy")
    return f"Lead over {peer} in {figure} (standard error): {leads}.{ratio}\n\n"


def _groups(runs: pd.DataFrame, key: str, figure: str) -> list[pd.Series]:
    return [values for _, values in runs.groupby(key, sort=False)[figure]]


def _rows(runs: pd.DataFrame, keys: list[str], cells: Callable[[pd.DataFrame], Iterable[str]]) -> list[list[str]]:
    groups = runs.groupby(keys, sort=False)
    return [[", ".join(NAMES.get(name, name) for name in names), *cells(group)] for names, group in groups]


def _spread(values: pd.Series) -> str:
    return f"{values.mean():.1f}" + f" ± {values.std():.1f}" * (len(values) > 1) if values.notna().any() else ""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n\n"
