"""The results of a comparison, as tables and a plot."""

import csv
import io
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import ConfigError, suggest
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.outputs import made_folder

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}


@dataclass(frozen=True)
class Row:
    """One config over its seeds: the `metrics.json` of each finished run, and the message of each failed one."""

    name: str
    planned: int
    runs: list[dict[str, Any]]
    failures: dict[int, str]

    def summary(self, metric: str) -> tuple[float | None, float | None]:
        """The mean and the sample standard deviation, where there are enough runs for them."""
        values = [run[metric] for run in self.runs if metric in run]
        return statistics.fmean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None

    def curve(self) -> list[tuple[int, float, list[float]]]:
        """At each evaluation that all seeds reached: the step, the mean seconds, and each seed's main metric."""
        metric = self.runs[0].get("main_metric") if self.runs else None
        return [
            (entries[0]["step"], statistics.fmean(one["seconds"] for one in entries), [one[metric] for one in entries])
            for entries in zip(*(run.get("history", []) for run in self.runs), strict=False)
        ]


class Comparison:
    def __init__(self, rows: list[Row], metrics: list[str]) -> None:
        runs = [run for row in rows for run in row.runs]
        self.rows = rows
        self.main_metrics = list(dict.fromkeys(run["main_metric"] for run in runs if "main_metric" in run))
        self.metrics = metrics or self.main_metrics
        known = {name for run in runs for name, value in run.items() if isinstance(value, int | float)}
        for metric in self.metrics:
            if runs and metric not in known:
                raise ConfigError(f"no run has a figure '{metric}'. {suggest(metric, known)}", "--metrics")

    def write(self, out: Path) -> None:
        made_folder(out)
        texts = {"results.md": self.markdown(), "results.tex": self.latex()}
        for name, text in (texts | {"results.csv": self.csv(), "curves.csv": self.curves_csv()}).items():
            with atomic_write(out / name) as file:
                file.write(text.encode())
        with atomic_write(out / "curves.png") as file:
            self.plot().savefig(file, format="png", dpi=130)

    def markdown(self) -> str:
        header, *body = ([cell.replace("|", r"\|") for cell in row] for row in self._table())
        lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]
        failures = [f"- {row.name}, seed {seed}: {why}" for row in self.rows for seed, why in row.failures.items()]
        return "\n".join([*lines, *(["", "Failed:", "", *failures] if failures else [])]) + "\n"

    def latex(self) -> str:
        header, *body = (" & ".join(map(_latex_text, row)) + r" \\" for row in self._table())
        columns = "l" + "r" * (len(self.metrics) + 2)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def csv(self) -> str:
        figures = [*self.metrics, "seconds"]
        header = ["config", "planned", "finished", "failed", *(f"{f}_{s}" for f in figures for s in ("mean", "std"))]
        body = [
            [row.name, row.planned, len(row.runs), len(row.failures), *(v for f in figures for v in row.summary(f))]
            for row in self.rows
        ]
        return _csv_text([header, *body])

    def curves_csv(self) -> str:
        body = [
            [row.name, run["seed"], entry["step"], entry["seconds"], run["main_metric"], entry[run["main_metric"]]]
            for row in self.rows
            for run in row.runs
            for entry in run.get("history", [])
        ]
        return _csv_text([["config", "seed", "step", "seconds", "metric", "value"], *body])

    def plot(self) -> Any:
        """The main metric against training time: the mean over seeds, and the band from the worst to the best."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.5), layout="constrained")
        axes = figure.subplots()
        for number, row in enumerate(row for row in self.rows if row.curve()):
            _, seconds, values = zip(*row.curve(), strict=True)
            style: dict[str, Any] = {
                "label": row.name.replace("$", r"\$"),
                "linestyle": ["-", "--", ":"][number // 10 % 3],
            }
            (line,) = axes.plot(seconds, list(map(statistics.fmean, values)), marker=".", **style)
            axes.fill_between(
                seconds, list(map(min, values)), list(map(max, values)), color=line.get_color(), alpha=0.15
            )
        axes.set(xlabel="seconds of training", ylabel=", ".join(self.main_metrics))
        axes.grid(alpha=0.3)
        if axes.lines:
            figure.legend(loc="outside right upper", fontsize="small")
        return figure

    def _table(self) -> list[list[str]]:
        def cells(row: Row) -> list[str]:
            seeds = str(len(row.runs)) + (f" of {row.planned}" if len(row.runs) < row.planned else "")
            seconds = row.summary("seconds")[0]
            return [
                row.name,
                *(_mean_and_spread(*row.summary(metric)) for metric in self.metrics),
                "-" if seconds is None else f"{seconds:.0f}",
                seeds + (f", {len(row.failures)} failed" if row.failures else ""),
            ]

        return [["Config", *self.metrics, "Seconds", "Seeds"], *map(cells, self.rows)]


def _mean_and_spread(mean: float | None, spread: float | None) -> str:
    if mean is None:
        return "-"
    digits = 1 if abs(mean) >= 10 else 3
    return f"{mean:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")


def _latex_text(text: str) -> str:
    return re.sub(r"[\\~^±&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), text)


def _csv_text(rows: list[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
