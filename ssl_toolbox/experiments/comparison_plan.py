"""From configs, grids and columns to the cells of a table, each checked before anything runs."""

import hashlib
import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssl_toolbox.compat.configs import read_as_semicls_does
from ssl_toolbox.core.config.arguments import check_arguments, signature_of
from ssl_toolbox.core.config.files import find_config
from ssl_toolbox.core.config.loading import TOP_LEVEL_KEYS, load_config
from ssl_toolbox.core.errors import ConfigError, UserError, keys_under, suggest
from ssl_toolbox.core.registry import (
    EVALUATORS,
    HEADS,
    MODELS,
    NOISES,
    OPTIMIZERS,
    SAMPLERS,
    SCHEDULERS,
    TRAINERS,
    Registry,
)
from ssl_toolbox.core.replacements import replacements_in
from ssl_toolbox.data.dataset import check_section
from ssl_toolbox.optim.groups import parameter_groups
from ssl_toolbox.optim.warmup import Warmup
from ssl_toolbox.trainers import build_trainer

logger = logging.getLogger(__name__)

Axes = Sequence[Sequence[str]]
SPLIT_KEYS = (
    *("type", "root", "train", "unlabeled", "val", "test", "num_labeled", "split_size", "val_size", "folds"),
    *("noise", "imbalance", "long_tail", "one_vs_rest", "unknown_classes"),
)
_NAMED_CLAUSES = re.compile(rf"(.+?)=\s*((?:{'|'.join(TOP_LEVEL_KEYS)})\s.*|)", re.DOTALL)
_LONGEST_NAME = 255  # bytes, on the usual file systems


@dataclass(frozen=True)
class Cell:
    """One config under one combination of overrides.

    Attributes:
        names: what the options may call its config.
        row, column: its place in the table.
        setting: the overrides that it shares with the other configs' cells.
        run: the config's own name and all its overrides. It names the folder, so renaming a row trains nothing.
    """

    names: tuple[str, ...]
    row: str
    column: str
    setting: str
    run: str
    cfg: dict[str, Any]

    def folder(self, out: Path, seed: int) -> Path:
        name = re.sub(r"[^\w.+-]+", "_", self.run).strip("_")
        if len(name.encode()) > _LONGEST_NAME:
            name = f"{name[:50]}_{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        return out / name / f"seed{seed}"


def plan(
    configs: Sequence[str | Path], overrides: str, grid: Axes, grid_for: Mapping[str, Axes], columns: Sequence[str]
) -> list[Cell]:
    given = list(map(_named_config, configs))
    paths = [find_config(config) for _, config in given]
    stems = [path.stem for path in set(paths)]
    stems = [path.stem if stems.count(path.stem) == 1 else f"{path.parent.name}/{path.stem}" for path in paths]
    names = [(name or stem, stem, str(config)) for (name, config), stem in zip(given, stems, strict=True)]
    if unknown := grid_for.keys() - (known := {name for own in names for name in own}):
        raise ConfigError(f"'{min(unknown)}' is not being compared. {suggest(min(unknown), known)}", "--grid-for")

    cells = []
    for column, shared in itertools.product(map(_named, columns or [""]), _combinations(grid)):
        for own_names, path in zip(names, paths, strict=True):
            for own in _combinations([axis for name in grid_for if name in own_names for axis in grid_for[name]]):
                clauses = [clause for _, clause in (column, *shared, *own)]
                row = _with_details(own_names[0], [name or clause for name, clause in (*shared, *own)])
                run, setting = _with_details(own_names[1], clauses), "|".join(clauses[: 1 + len(shared)])
                with _blaming(run):
                    cfg = read_as_semicls_does(load_config(path, "|".join([overrides, *clauses])))
                cells.append(Cell(own_names, row, column[0] or column[1], setting, run, cfg))
    if min(len({cell.folder(Path(), 0) for cell in cells}), len({(c.row, c.column) for c in cells})) < len(cells):
        raise UserError("two rows or columns would have the same name or runs. Rename a config, or drop the repeat.")
    _check_no_borrowed_parts(cells)
    for cell in cells:
        with _blaming(
            cell.run, " An axis that suits only one config goes in --grid-for." * bool(cell.setting.strip("|"))
        ):
            _check_parts(cell.cfg)
    for first, other in itertools.pairwise(cells):
        differing = [key for key in SPLIT_KEYS if first.cfg["data"].get(key) != other.cfg["data"].get(key)]
        if differing and first.setting == other.setting:
            logger.warning("%s and %s do not share a split: data.%s differs.", first.row, other.row, differing[0])
    return cells


def baseline_rows(cells: Sequence[Cell], baseline: str) -> list[str]:
    """For each cell, the row to test it against. A config that has a row for each setting is paired by setting."""
    by_title, found = {cell.row for cell in cells if cell.row == baseline}, []
    for cell in cells:
        rows = by_title or {other.row for other in cells if baseline in other.names and other.setting == cell.setting}
        if len(rows) != 1:
            problem = f"'{baseline}' names {'several rows' if rows else 'no row'}."
            raise ConfigError(f"{problem} {suggest(baseline, rows or {each.row for each in cells})}", "--baseline")
        found.append(min(rows))
    return found


def _named_config(text: str | Path) -> tuple[str, str | Path]:
    """Splits NAME=CONFIG. Either may hold an equals sign, so the longest end that is a config counts."""
    parts = str(text).split("=")
    for count in range(len(parts)):
        with suppress(UserError):
            find_config(config := "=".join(parts[count:]))
            return "=".join(parts[:count]).strip(), config
    return "", parts[-1]


def _named(text: str) -> tuple[str, str]:
    """Splits NAME=CLAUSES. Clauses without a name have an empty one."""
    match = _NAMED_CLAUSES.fullmatch(text)
    return (match[1].strip(), match[2].strip()) if match else ("", text)


def _combinations(axes: Axes) -> list[tuple[tuple[str, str], ...]]:
    return list(itertools.product(*([_named(each) for each in axis] for axis in axes)))


def _with_details(name: str, details: Sequence[str]) -> str:
    text = ", ".join(filter(None, details)).replace("|", ", ")
    return f"{name} ({text})" if text else name


@contextmanager
def _blaming(run: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{run}: {error}{advice}") from error


def _check_parts(cfg: dict[str, Any]) -> None:
    """Checks keys and values without reading any data, so that a mistake in the last cell is not found hours later."""
    check_section(cfg["data"])
    _check_keys(NOISES, cfg["data"].get("noise"), "data.noise")
    _check_keys(MODELS, cfg["model"], "model")
    _check_keys(HEADS, isinstance(cfg["model"], Mapping) and cfg["model"].get("head"), "model.head")
    _check_keys(OPTIMIZERS, cfg["optimizer"], "optimizer", "lars", *signature_of(parameter_groups).parameters)
    _check_keys(SCHEDULERS, cfg["scheduler"], "scheduler", *signature_of(Warmup).parameters)
    _check_keys(EVALUATORS, cfg["evaluation"]["evaluator"], "evaluation.evaluator")
    _check_keys(TRAINERS, trainer := cfg["train"]["trainer"], "train.trainer")
    if isinstance(trainer, Mapping):
        _check_keys(SAMPLERS, trainer.get("sampler"), "train.trainer.sampler")
        if TRAINERS.lookup(trainer["type"]).__module__.startswith("ssl_toolbox.trainers."):
            build_trainer(trainer)  # a plugin's constructor may need what only a run gives


def _check_keys(registry: Registry, spec: Any, key: str, *siblings: str) -> None:
    if spec and isinstance(spec, str | Mapping):
        given = {"type": spec} if isinstance(spec, str) else dict(spec)
        with keys_under(key):
            part = registry.lookup(name := given.pop("type", None))
            own = {key: value for key, value in given.items() if key not in siblings}
            check_arguments(part, own, dict.fromkeys(signature_of(part).parameters), siblings, name)


def _check_no_borrowed_parts(cells: Sequence[Cell]) -> None:
    """The runs share a process, so one config's plugin would take a built-in part's place in the others too."""
    for cell, other in itertools.permutations(cells, 2):
        foreign = _packages_of(other) - _packages_of(cell)
        for name, module in (each for names in replacements_in(cell.cfg).values() for each in names.items()):
            if module.partition(".")[0] in foreign:
                raise UserError(
                    f"{cell.names[0]} names the built-in '{name}', whose place {module} takes for {other.names[0]}. "
                    "To compare the two, give the plugin another name."
                )


def _packages_of(cell: Cell) -> set[str]:
    imports = (cell.cfg.get("custom_imports") or {}).get("imports", ())
    return {name.partition(".")[0] for name in ([imports] if isinstance(imports, str) else imports)}
