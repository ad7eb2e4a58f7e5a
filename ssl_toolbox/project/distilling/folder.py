"""The files that `distill` puts beside a student's run, and whether a run that is there may carry on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssl_toolbox.core.checkpoint import LATEST, METRICS, read_checkpoint
from ssl_toolbox.core.config.files import config_text
from ssl_toolbox.core.config.relocation import WRITTEN_IN, relocated
from ssl_toolbox.core.errors import RunFolderError, first_few
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.tables.paths import paths_from
from ssl_toolbox.data.tables.spreadsheets import csv_bytes
from ssl_toolbox.engine.checkpointing.same_run import config_changes
from ssl_toolbox.engine.teacher.cache import read_cache
from ssl_toolbox.project.distilling.recipe import SCORED
from ssl_toolbox.project.distilling.split import DistillationSplit
from ssl_toolbox.project.folder import RECIPE
from ssl_toolbox.project.teaching import TAUGHT, TEACHER_CACHE

_HEADER = "# Written by `ssl-toolbox distill`. `ssl-toolbox train --cfg` on this file gives the same weights again.\n"


def earlier_recipe(out: Path) -> dict[str, Any] | None:
    """That of the student whose checkpoint is in `out`. Refuses a folder that holds someone else's files."""
    if not ((out / RECIPE).is_file() and (out / RECIPE).read_bytes().startswith(_HEADER.strip().encode())):
        for name in (RECIPE, LATEST, METRICS, TAUGHT, SCORED, TEACHER_CACHE):
            if (out / name).exists():
                raise RunFolderError(f"{out} holds {name}, which distill would replace. Choose another --out.")
    return relocated(read_checkpoint(out / LATEST)["config"], out) if (out / LATEST).exists() else None


def write_recipe(out: Path, recipe: Mapping[str, Any]) -> None:
    with atomic_write(out / RECIPE) as file:
        file.write((_HEADER + config_text({**recipe, WRITTEN_IN: str(out)})).encode())


def write_lists(out: Path, split: DistillationSplit) -> None:
    for name, content in _lists(out, split).items():
        with atomic_write(out / name) as file:
            file.write(content)


def check_same_student(
    out: Path, earlier: Mapping[str, Any], recipe: Mapping[str, Any], split: DistillationSplit, teacher_key: str
) -> None:
    changes = list(config_changes(earlier, recipe))
    if read_cache(out / TEACHER_CACHE).teacher != teacher_key:
        changes.append("the teacher")
    if any(not (out / name).exists() or (out / name).read_bytes() != own for name, own in _lists(out, split).items()):
        changes.append("the images or their labels")
    if changes:
        raise RunFolderError(
            f"{out} holds another student, which differs in {first_few(changes)}. Choose another --out."
        )


def _lists(out: Path, split: DistillationSplit) -> dict[str, bytes]:
    labels = {TAUGHT: split.taught, SCORED: split.scored}
    rows = {name: zip(map(paths_from(out), own), own.values(), strict=True) for name, own in labels.items() if own}
    return {name: csv_bytes(["path", "label"], own) for name, own in rows.items()}
