"""Running a grid of configs and seeds, so that an interruption loses nothing."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ssl_toolbox.core.checkpoint import METRICS
from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import ConfigError, Interrupted, RunFolderError, ToolboxError, UserError
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.engine.checkpointing.run_folder import CONFIG, RunFolder
from ssl_toolbox.engine.checkpointing.same_run import config_changes
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.experiments.comparison_plan import Axes, Cell, baseline_rows, plan
from ssl_toolbox.experiments.result_tables import Comparison, Row
from ssl_toolbox.experiments.training import train

logger = logging.getLogger(__name__)

FAILURE = "failure.txt"


def compare(
    configs: Sequence[str | Path],
    out: str | Path,
    *,
    seeds: Sequence[int] = (1, 2, 3),
    overrides: str = "",
    grid: Axes = (),
    grid_for: Mapping[str, Axes] | None = None,
    columns: Sequence[str] = (),
    baseline: str | None = None,
    name: str = "results",
    shard: tuple[int, int] = (0, 1),
    metrics: Sequence[str] = (),
) -> Comparison:
    """Trains every config with every seed, skipping finished runs and resuming others, and writes the tables.

    Args:
        configs: files or shipped configs' names. Here and in the overrides below, `NAME=` in front gives a title.
        overrides: for every run, in the `--other-args` grammar.
        grid: axes of alternative overrides; every combination is run.
        grid_for: further axes for single configs, by their names.
        columns: alternative overrides, each of which is a column of the table.
        baseline: the row or config that the others are tested against, paired by seed.
        name: that of the table's files. If another table has it, a number is added.
        shard: (i, n) trains only every n-th run, from the i-th. The tables always cover all that have finished.
        metrics: the figures to tabulate; by default the evaluator's main one.
    """
    out, seeds = Path(out).expanduser(), list(dict.fromkeys(seeds))
    if not 0 <= shard[0] < shard[1]:
        raise ConfigError(f"share {shard[0]} of {shard[1]} does not exist. Count from 0.", "--shard")
    if not re.fullmatch(r"\w[\w.+ -]*", name):
        raise ConfigError(f"'{name}' should be a file's name without its folder, such as table2.", "--name")
    if launcher.is_one_of_several():
        raise UserError("compare trains each run in one process. Start it without a launcher, once for each --shard.")
    with transcript():
        cells = plan(configs, overrides, grid, grid_for or {}, columns)
        baselines = baseline_rows(cells, baseline) if baseline else [""] * len(cells)
        runs = [(cell, seed) for seed in seeds for cell in cells]  # a first seed of everything comes first
        for cell, seed in runs:
            _check_is_the_same_run(cell, seed, cell.folder(out, seed))
    for cell, seed in runs[shard[0] :: shard[1]]:
        _run(cell, seed, cell.folder(out, seed))
        Comparison([_row(cell, [seed], out)], list(metrics))  # a misspelt metric shows after one run, not after all
    rows = [_row(cell, seeds, out, against) for cell, against in zip(cells, baselines, strict=True)]
    comparison = Comparison(rows, list(metrics))
    comparison.write(out, name)
    return comparison


def _check_is_the_same_run(cell: Cell, seed: int, folder: Path) -> None:
    if (folder / CONFIG).exists():
        before = load_config(folder / CONFIG, trusted=False)
        changes = config_changes(before, cell.cfg | {"seed": seed})
        if changes and ((folder / METRICS).exists() or any(folder.glob("*.pth.tar"))):
            raise RunFolderError(
                f"{folder} holds a run of another config: {next(iter(changes.values()))}. "
                "Delete it, or choose another --out."
            )


def _run(cell: Cell, seed: int, folder: Path) -> None:
    if (folder / METRICS).exists():
        return
    (made_folder(folder) / FAILURE).unlink(missing_ok=True)
    try:
        train(cell.cfg, folder, seed=seed, resume=True)
    except (Interrupted, RunFolderError):
        raise
    except Exception as error:  # one run's crash must not cost the rest of the grid
        message = str(error) if isinstance(error, ToolboxError) else f"{type(error).__name__}: {error}"
        RunFolder(made_folder(folder)).write_text(FAILURE, message)  # a run that wrote nothing removes its folder
        with transcript():
            logger.warning("%s failed with seed %d: %s", cell.run, seed, message)


def _row(cell: Cell, seeds: Sequence[int], out: Path, baseline: str = "") -> Row:
    folders = {seed: cell.folder(out, seed) for seed in seeds}
    finished = [json.loads((path / METRICS).read_bytes()) for path in folders.values() if (path / METRICS).exists()]
    failures = {
        seed: (path / FAILURE).read_text("utf-8") for seed, path in folders.items() if (path / FAILURE).exists()
    }
    return Row(cell.row, len(seeds), finished, failures, cell.column, baseline, cell.folder(out, 0).parent.name)
