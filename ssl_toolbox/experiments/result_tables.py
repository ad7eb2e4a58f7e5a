"""The results of a comparison, as tables and a plot."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import ConfigError, suggest
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.data.tables.spreadsheets import FORMULA

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}
_RISING = re.compile(r"top\d|(balanced_)?accuracy|mAP|m[ai]cro_f1|tar_at_.*|rank\d+")


@dataclass(frozen=True)
class Row:
    """One config over its seeds: the `metrics.json` of each finished run, and the message of each failed one."""

    name: str
    planned: int
    runs: list[dict[str, Any]]
    failures: dict[int, str]
    column: str = ""
    baseline: str = ""
    folder: str = ""

    @property
    def title(self) -> str:
        return f"{self.name}, {self.column}" if self.column else self.name

    def by_seed(self, metric: str) -> dict[int, float]:
        return {run["seed"]: run[metric] for run in self.runs if metric in run}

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
        self.rows, self.path, self._has_columns = rows, Path(), any(row.column for row in rows)
        self._declared = {run["main_metric"]: run["higher_is_better"] for run in runs if "higher_is_better" in run}
        self.main_metrics = list(dict.fromkeys(run["main_metric"] for run in runs if "main_metric" in run))
        self.metrics = metrics or self.main_metrics
        known = {name for run in runs for name, value in run.items() if isinstance(value, int | float)}
        for metric in self.metrics:
            if runs and metric not in known:
                raise ConfigError(f"no run has a figure '{metric}'. {suggest(metric, known)}", "--metrics")

    def paired_test(self, row: Row, metric: str) -> tuple[float | None, float | None]:
        """The mean difference from the baseline over the seeds that both have, and its two-sided t-test's p.

        Differences without a spread, as a small test set often gives, allow no test.
        """
        from scipy.stats import t

        others = [each for each in self.rows if (each.name, each.column) == (row.baseline, row.column) and each != row]
        ours, theirs = (row.by_seed(metric), others[0].by_seed(metric)) if others else ({}, {})
        differences = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
        if len(differences) < 2:
            return (differences[0] if differences else None), None
        mean, error = statistics.fmean(differences), statistics.stdev(differences) / len(differences) ** 0.5
        return mean, float(2 * t.sf(abs(mean) / error, len(differences) - 1)) if error > 1e-9 * abs(mean) else None

    def write(self, out: Path, name: str = "results") -> None:
        """Under the first of `name`, `name`-2 and so on at which it would replace no other table."""
        made_folder(out)
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        name = next(each for each in names if self._may_replace(out / f"{each}.csv"))
        curves = "curves" + name.removeprefix("results") if re.fullmatch(r"results(-\d+)?", name) else f"{name}-curves"
        self.path = out / f"{name}.md"
        texts = {f"{name}.md": self.markdown(), f"{name}.tex": self.latex(), f"{name}.csv": self.csv()}
        for file_name, text in (texts | {f"{curves}.csv": self.curves_csv()}).items():
            with atomic_write(out / file_name) as file:
                file.write(text.encode())
        with atomic_write(out / f"{curves}.png") as file:
            self.plot().savefig(file, format="png", dpi=130)

    def _may_replace(self, file: Path) -> bool:
        """Whether this is that table, perhaps with more seeds, figures or a test: it has all of its columns."""
        if not file.exists():
            return True
        texts = file.read_text("utf-8-sig", "replace"), self.csv()
        old, new = (list(csv.DictReader(io.StringIO(text))) for text in texts)
        return len(old) == len(new) and all(
            before.keys() <= now.keys()
            and before.get("setting") == now.get("setting")
            and before.get("config") == now["config"]
            and all(before.get(key) in (None, now.get(key)) for key in ("baseline", "folder"))
            for before, now in zip(old, new, strict=True)
        )

    def markdown(self) -> str:
        header, *body = self._table(lambda text: text.replace("|", r"\|"), "**{}**")
        lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]
        notes = [line for note in self._notes() for line in ("", note)]
        failures = [f"- {row.title}, seed {seed}: {why}" for row in self.rows for seed, why in row.failures.items()]
        return "\n".join([*lines, *notes, *(["", "Failed:", "", *failures] if failures else [])]) + "\n"

    def latex(self) -> str:
        table = self._table(_latex_text, r"\textbf{{{}}}")
        header, *body = (" & ".join(row) + r" \\" for row in table)
        columns = "l" + "r" * (len(table[0]) - 1)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
        return "\n".join([*lines, *(f"% {note}" for note in self._notes())]) + "\n"

    def csv(self) -> str:
        """The summaries, and then the tests and each seed's values."""
        seeds = sorted({run["seed"] for row in self.rows for run in row.runs})

        def cells(row: Row) -> dict[str, Any]:
            own: dict[str, Any] = {"config": row.name, **({"setting": row.column} if self._has_columns else {})}
            own |= {"planned": row.planned, "finished": len(row.runs), "failed": len(row.failures)}
            for figure in [*self.metrics, "seconds"]:
                own[f"{figure}_mean"], own[f"{figure}_std"] = row.summary(figure)
            for metric in self.metrics if row.baseline else ():
                own["baseline"] = row.baseline
                own[f"{metric}_difference"], own[f"{metric}_p"] = self.paired_test(row, metric)
            own |= {f"{one}_seed{seed}": row.by_seed(one).get(seed) for one in self.metrics for seed in seeds}
            return own | {"folder": row.folder}

        body = list(map(cells, self.rows))
        return _csv_text([list(body[0]), *(list(each.values()) for each in body)])

    def curves_csv(self) -> str:
        body = [
            [row.title, run["seed"], entry["step"], entry["seconds"], run["main_metric"], entry[run["main_metric"]]]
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
                "label": row.title.replace("$", r"\$"),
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

    def _table(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """A row for each config. With columns, what is missing is said in each cell, and there are no seconds."""
        metrics = self.metrics or [""] * self._has_columns
        header = [
            ", ".join(filter(None, [column, metric if len(metrics) > 1 else ""])) or metric
            for column in dict.fromkeys(row.column for row in self.rows)
            for metric in metrics
        ]
        lines: dict[str, list[str]] = {}
        for row in self.rows:
            line = lines.setdefault(row.name, [escape(row.name)])
            seeds = str(len(row.runs)) + (f" of {row.planned}" if len(row.runs) < row.planned else "")
            seeds += f", {len(row.failures)} failed" if row.failures else ""
            for metric in metrics:
                figure, p = escape(_mean_and_spread(*row.summary(metric))), self.paired_test(row, metric)[1]
                remarks = [] if p is None else ["p < 0.001" if p < 0.001 else f"p = {p:.{2 if p >= 0.1 else 3}f}"]
                remarks += [f"seeds: {seeds}"] * (self._has_columns and len(row.runs) < row.planned)
                line.append(
                    _with_remarks(
                        bold.format(figure) if self._is_best(row, metric) else figure, escape(", ".join(remarks))
                    )
                )
            if not self._has_columns:
                seconds = row.summary("seconds")[0]
                line += ["-" if seconds is None else f"{seconds:.0f}", seeds]
        return [
            list(map(escape, ["Config", *header, *([] if self._has_columns else ["Seconds", "Seeds"])])),
            *lines.values(),
        ]

    def _is_best(self, row: Row, metric: str) -> bool:
        """Among two or more, as far as the table's digits tell, and only if it is known which way is better."""
        name = metric.rpartition("/")[2].removeprefix("raw_")
        is_higher = self._declared.get(metric, False if name == "loss" else _RISING.fullmatch(name))
        means = [
            mean for each in self.rows if each.column == row.column and (mean := each.summary(metric)[0]) is not None
        ]
        if is_higher is None or len(means) < 2:
            return False
        return _mean_and_spread(row.summary(metric)[0], None) == _mean_and_spread(
            (max if is_higher else min)(means), None
        )

    def _notes(self) -> list[str]:
        notes = []
        if baselines := dict.fromkeys(row.baseline for row in self.rows if row.baseline):
            notes.append(f"Each p is from a two-sided t-test against {' or '.join(baselines)}, paired by seed.")
        if noisy := [
            row.title for row in self.rows if any(f"{run.get('split')}_noise_rate" in run for run in row.runs)
        ]:
            notes.append(f"These are scored against noisy labels: {'; '.join(noisy)}.")
        return notes


def _with_remarks(figure: str, remarks: str) -> str:
    return f"{figure} ({remarks})" if remarks else figure


def _mean_and_spread(mean: float | None, spread: float | None) -> str:
    if mean is None:
        return "-"
    digits = 1 if abs(mean) >= 10 else 3
    return f"{mean:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")


def _latex_text(text: str) -> str:
    return re.sub(r"[\\~^±<>|&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), text)


def _csv_text(rows: list[list[Any]]) -> str:
    text = io.StringIO()
    as_text = ([f"'{each}" if isinstance(each, str) and FORMULA.match(each) else each for each in row] for row in rows)
    csv.writer(text).writerows(as_text)
    return text.getvalue()
