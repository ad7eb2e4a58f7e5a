"""Running a grid of configs and seeds, so that an interruption loses nothing."""

import itertools
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssl_toolbox.compat.configs import read_as_semicls_does
from ssl_toolbox.core.checkpoint import METRICS
from ssl_toolbox.core.config.files import find_config
from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import ConfigError, Interrupted, RunFolderError, ToolboxError, UserError
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.core.replacements import replacements_in
from ssl_toolbox.engine.checkpointing.run_folder import CONFIG, RunFolder
from ssl_toolbox.engine.checkpointing.same_run import config_changes
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.experiments.result_tables import Comparison, Row
from ssl_toolbox.experiments.training import train

logger = logging.getLogger(__name__)

FAILURE = "failure.txt"
SPLIT_KEYS = (
    "type",
    "root",
    "train",
    "unlabeled",
    "val",
    "test",
    "num_labeled",
    "split_size",
    "val_size",
    "noise",
    "imbalance",
    "long_tail",
    "unknown_classes",
    "folds",
)


@dataclass(frozen=True)
class Cell:
    """One config under one combination of the grid's overrides."""

    name: str
    variant: str
    cfg: dict[str, Any]

    @property
    def title(self) -> str:
        return f"{self.name} ({self.variant.replace('|', ', ')})" if self.variant else self.name

    def folder(self, out: Path, seed: int) -> Path:
        return out / re.sub(r"[^\w.+-]+", "_", self.title).strip("_") / f"seed{seed}"


def compare(
    configs: Sequence[str | Path],
    out: str | Path,
    *,
    seeds: Sequence[int] = (1, 2, 3),
    overrides: str = "",
    grid: Sequence[Sequence[str]] = (),
    shard: tuple[int, int] = (0, 1),
    metrics: Sequence[str] = (),
) -> Comparison:
    """Trains every config with every seed, skipping finished runs and resuming others, and writes the tables.

    Args:
        overrides: for every run, in the `--other-args` grammar.
        grid: axes of alternative overrides; every combination is run.
        shard: (i, n) trains only every n-th run, from the i-th. The tables always cover all that have finished.
        metrics: the figures to tabulate; by default the evaluator's main one.
    """
    out, seeds = Path(out).expanduser(), list(dict.fromkeys(seeds))
    if not 0 <= shard[0] < shard[1]:
        raise ConfigError(f"share {shard[0]} of {shard[1]} does not exist. Count from 0.", "--shard")
    if launcher.is_one_of_several():
        raise UserError("compare trains each run in one process. Start it without a launcher, once for each --shard.")
    with transcript():
        cells = _cells(configs, overrides, grid, out)
        runs = [(cell, seed) for seed in seeds for cell in cells]  # a first seed of everything comes first
        for cell, seed in runs:
            _check_is_the_same_run(cell, seed, cell.folder(out, seed))
    for cell, seed in runs[shard[0] :: shard[1]]:
        _run(cell, seed, cell.folder(out, seed))
        Comparison([_row(cell, [seed], out)], list(metrics))  # a misspelt metric shows after one run, not after all
    comparison = Comparison([_row(cell, seeds, out) for cell in cells], list(metrics))
    comparison.write(out)
    return comparison


def _cells(configs: Sequence[str | Path], overrides: str, grid: Sequence[Sequence[str]], out: Path) -> list[Cell]:
    """Loads every config first, so that a mistake in the last is not found hours later."""
    paths = [find_config(config) for config in configs]
    stems = [path.stem for path in paths]
    names = [path.stem if stems.count(path.stem) == 1 else f"{path.parent.name}/{path.stem}" for path in paths]
    variants = ["|".join(filter(None, combination)) for combination in itertools.product(*grid)]
    cells = [
        Cell(name, variant, read_as_semicls_does(load_config(path, f"{overrides}|{variant}")))
        for variant in variants
        for name, path in zip(names, paths, strict=True)
    ]
    if len({cell.folder(out, 0) for cell in cells}) < len(cells):
        raise UserError("two rows of the comparison would have the same name. Rename a config, or drop the repeat.")
    _check_no_borrowed_parts(cells)
    for first, other in itertools.pairwise(cells):
        differing = [key for key in SPLIT_KEYS if first.cfg["data"].get(key) != other.cfg["data"].get(key)]
        if differing and first.variant == other.variant:
            logger.warning("%s and %s do not share a split: data.%s differs.", first.name, other.name, differing[0])
    return cells


def _check_no_borrowed_parts(cells: Sequence[Cell]) -> None:
    """The runs share a process, so one config's plugin would take a built-in part's place in the others too."""
    for cell, other in itertools.permutations(cells, 2):
        foreign = _packages_of(other) - _packages_of(cell)
        for name, module in (each for names in replacements_in(cell.cfg).values() for each in names.items()):
            if module.partition(".")[0] in foreign:
                raise UserError(
                    f"{cell.name} names the built-in '{name}', whose place {module} takes for {other.name}. "
                    "To compare the two, give the plugin another name."
                )


def _packages_of(cell: Cell) -> set[str]:
    imports = (cell.cfg.get("custom_imports") or {}).get("imports", ())
    return {name.partition(".")[0] for name in ([imports] if isinstance(imports, str) else imports)}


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
            logger.warning("%s failed with seed %d: %s", cell.title, seed, message)


def _row(cell: Cell, seeds: Sequence[int], out: Path) -> Row:
    folders = {seed: cell.folder(out, seed) for seed in seeds}
    finished = [json.loads((path / METRICS).read_bytes()) for path in folders.values() if (path / METRICS).exists()]
    failures = {
        seed: (path / FAILURE).read_text("utf-8") for seed, path in folders.items() if (path / FAILURE).exists()
    }
    return Row(cell.title, len(seeds), finished, failures)
