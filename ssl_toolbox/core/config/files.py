"""Finding, reading and writing config files, and importing the plugins that they name."""

import codecs
import importlib
import keyword
import pprint
import re
import sys
import tempfile
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

import yaml
from mmengine import Config
from mmengine.fileio.handlers import yaml_handler

from ssl_toolbox.core.config.settings import read_section
from ssl_toolbox.core.errors import ConfigError, nearest

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel has the configs inside the package, and a checkout beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
FROM_PYTHON = "given from Python"


class _PlainYaml(yaml.SafeLoader):
    """Values alone, with the tuples that mmengine writes. Its own loader calls any function that a tag names."""


_PlainYaml.add_constructor(
    "tag:yaml.org,2002:python/tuple", lambda loader, node: tuple(loader.construct_sequence(node, deep=True))
)


def shipped_configs() -> dict[str, Path]:
    paths = sorted(path for path in SHIPPED.rglob("*.py") if path.name != "__init__.py")
    return {path.relative_to(SHIPPED).with_suffix("").as_posix(): path for path in paths}


def find_config(name: str | Path, beside: Path = Path()) -> Path:
    """A file, or else the shipped config of that name."""
    path = beside / Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    shipped, stem = shipped_configs(), Path(name).as_posix().removesuffix(".py").removeprefix("configs/")
    if stem in shipped:
        return shipped[stem]
    match = nearest(stem, shipped)
    remedy = f"Did you mean the shipped config '{match}'?" if match else "`ssl-toolbox list configs` names ours."
    raise ConfigError(f"there is no config file {path}. {remedy}")


def read_config(path: Path, files: list[Path] | None = None) -> dict[str, Any]:
    """Evaluates a .py, .yaml or .json config with its bases, and adds them all to `files`. A .py config is code."""
    originals: dict[str, Path] = {}

    def readable(original: Path) -> str:
        """mmengine chokes on the byte-order mark that Windows editors write, so it gets a copy without."""
        content, copy = original.read_bytes(), original
        if content.startswith(codecs.BOM_UTF8) and b"fileDirname" not in content:
            copy = Path(tempfile.mkdtemp(dir=scratch), original.name)
            copy.write_bytes(content.removeprefix(codecs.BOM_UTF8))
        originals[str(copy)] = original
        return str(copy)

    def find_base(name: str, child: str) -> tuple[str, None]:
        return readable(find_config(name, originals[child].parent)), None

    # mmengine has no option for where bases come from, and ours may be shipped names.
    mmengine_find_base, Config._get_cfg_path = vars(Config)["_get_cfg_path"], staticmethod(find_base)
    mmengine_yaml, yaml_handler.Loader = yaml_handler.Loader, _PlainYaml
    try:
        with tempfile.TemporaryDirectory() as scratch:
            cfg = Config.fromfile(readable(path), import_custom_modules=False, lazy_import=False).to_dict()
    except ConfigError as error:
        raise ConfigError(f"{path}: in _base_, {error}") from None
    except Exception as error:  # the config is the user's program, and may raise anything
        lines = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in originals]
        place = f"{originals[lines[-1].filename]}, line {lines[-1].lineno}" if lines else str(path)
        raise ConfigError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        Config._get_cfg_path, yaml_handler.Loader = mmengine_find_base, mmengine_yaml
    if isinstance(plugins := cfg.get("custom_imports"), dict):
        folders = [str(file.parent) for file in originals.values() if SHIPPED not in file.parents]
        given = [str(path.parent / folder) for folder in plugins.get("paths", ())]
        plugins["paths"] = list(dict.fromkeys([*given, *folders]))
    if files is not None:
        files.extend(originals.values())
    return cfg


@dataclass
class CustomImports:
    imports: str | list[str]
    paths: list[str] = field(default_factory=list)
    allow_failed_imports: bool = False


def import_plugins(section: Any) -> None:
    """Imports a config's `custom_imports`, looking beside the config and its bases first."""
    plugins = read_section(CustomImports, section, "custom_imports")
    folders = [*plugins.paths, str(Path.cwd())]
    # The folders stay on the path: spawned loader workers import the plugins again.
    sys.path[:0] = [folder for folder in plugins.paths if folder not in sys.path]
    sys.path.extend(folder for folder in folders if folder not in sys.path)
    importlib.invalidate_caches()
    for name in [plugins.imports] if isinstance(plugins.imports, str) else plugins.imports:
        try:
            importlib.import_module(name)
        except ImportError as error:
            if not plugins.allow_failed_imports:
                raise ConfigError(
                    f"cannot import '{name}': {error}. Give a module's name, without .py, that is installed "
                    f"or lies in {' or '.join(folders)}.",
                    "custom_imports",
                ) from error


def plain(value: Any) -> Any:
    """`value` in built-in types alone, as a checkpoint or a config file can hold it."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(plain(item) for item in value)
    if type(value) in (bool, int, float, str, type(None)):
        return value
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist") and sum(value.shape) <= 4096 and value.ndim <= 1:
        return value.tolist()
    return f"<{type(value).__name__} {FROM_PYTHON}>"


def config_text(cfg: Mapping[str, Any]) -> str:
    """The config as a .py file that `read_config` reads back."""
    # A YAML or JSON file may call its own variables anything, which must not become code here. Nothing reads them.
    names = [key for key in cfg if str(key).isidentifier() and not keyword.iskeyword(key)]
    lines = [f"{key} = {pprint.pformat(plain(cfg[key]), width=110, sort_dicts=False)}" for key in names]
    text = "\n".join(lines) + "\n"
    return "from math import inf, nan\n" * bool(re.search(r"\b(inf|nan)\b", text)) + text
