"""Top-level names of a config that were meant as settings, but that nothing reads."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ssl_toolbox.core.config.relocation import WRITTEN_IN
from ssl_toolbox.core.config.settings import LOOP_SECTIONS, Settings
from ssl_toolbox.core.errors import ConfigError, first_few, nearest

_WRITTEN_OUT = {"train", "model", "data", "optimizer", "scheduler", "log", "ckpt"}  # by SemiCLS and by `load_config`
# What USB, OpenMMLab, timm and most scripts call their settings.
_SETTING = re.compile(
    r"(\b|_)(lr|bs|wd|mu|net|arch|opt|ema|amp|data|model|loss|seed)s?(\b|_)|learning|epoch|iter|step|batch|optim|sched"
    r"|dataset|network|backbone|algorithm|method|trainer|thresh|cutoff|lambda|momentum|decay|warmup|workers|device|gpu"
    r"|num_?(label|class)|im(g|age)_size|load_|checkpoint|pretrain|weights|(work|save|out|output)_dir|precision|fp16",
    re.IGNORECASE,
)


def refuse_unread_variables(cfg: Mapping[str, Any], keys: Collection[str], files: Sequence[Path] | None) -> None:
    """`keys` are those that a run reads, and `files` the config's own and then its bases, or None if unknown."""
    if "trainer" in cfg and "trainer" not in (cfg.get("train") or ()):
        raise ConfigError("nothing reads this variable. Write train = dict(trainer=...).", "trainer")
    used = {*keys, *_used_in(files or ()), "resume", WRITTEN_IN}
    unread = [name for name in cfg if isinstance(name, str) and name not in used]
    # No default steps in for a config that is written out, which also keeps the variables that it was made with.
    is_whole = files is None or (len(files) <= 1 and cfg.keys() >= _WRITTEN_OUT)
    for name in unread:
        is_section = isinstance(cfg[name], Mapping)
        misspelt = nearest(name, set(keys) - cfg.keys(), 0.75) or (is_section and nearest(name, keys, 0.85))
        if misspelt or (not is_whole and (is_section or _SETTING.search(name) or home_of(name, keys, 0.85))):
            others = f", nor {first_few(sorted(set(unread) - {name}), 3)}" if len(unread) > 1 and not misspelt else ""
            meant = misspelt or home_of(name, keys, 0.75)
            remedy = f"Did you mean '{meant}'?" if meant else f"Settings belong under {', '.join(keys)}."
            raise ConfigError(f"nothing reads this variable{others}. {remedy} Otherwise remove it.", name)


def home_of(name: str, keys: Collection[str], cutoff: float = 0.6) -> str | None:
    """The one of `keys`, or the section and key of the loop's, that `name` most likely stands for."""
    homes = {key: f"{section} {key}" for section in LOOP_SECTIONS for key in vars(getattr(Settings.of({}), section))}
    meant = nearest(name, [*keys, *homes], cutoff)
    return meant and homes.get(meant, meant)


def _used_in(files: Sequence[Path]) -> set[str]:
    """A base has been evaluated before its child, so it does not use a name that the child assigns."""
    used, assigned = set[str](), set[str]()
    for file in files:
        content = file.read_bytes()
        text = content.decode(errors="replace")
        used.update(re.findall(r"_base_(?:\.|\[['\"])(\w+)", text), re.findall(r"(\w+):\s*&", text))  # YAML's anchors
        if file.suffix == ".py":
            names = [node for node in ast.walk(ast.parse(content)) if isinstance(node, ast.Name)]
            used |= {name.id for name in names if isinstance(name.ctx, ast.Load)} - assigned
            assigned |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return used
