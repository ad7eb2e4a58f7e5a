"""From a file, a name or a dict, with overrides, to the one config that a run records."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ssl_toolbox.core.config.files import config_text, find_config, import_plugins, read_config
from ssl_toolbox.core.config.overrides import apply_overrides
from ssl_toolbox.core.config.relocation import relocated
from ssl_toolbox.core.config.settings import LOOP_SECTIONS, LOOP_VALUES, Settings
from ssl_toolbox.core.config.variables import home_of, refuse_unread_variables
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.files import atomic_write

logger = logging.getLogger(__name__)

ConfigSource = str | Path | Mapping[str, Any]

DEFAULT_PARTS: dict[str, dict[str, Any]] = {
    "data": {"type": "Digits"},
    "model": {"type": "small_cnn"},
    "optimizer": {"type": "SGD", "lr": 0.03, "momentum": 0.9, "nesterov": True, "weight_decay": 5e-4},
    "scheduler": {"type": "cosine"},
}
TOP_LEVEL_KEYS = (*LOOP_SECTIONS, *DEFAULT_PARTS, *LOOP_VALUES, "custom_imports")


def load_config(source: ConfigSource, overrides: str = "", *, trusted: bool = True) -> dict[str, Any]:
    """A config as a plain dict, with defaults and `overrides` applied and its plugins imported.

    Args:
        source: a file, a shipped config's name, or a dict, which is left unchanged.
        overrides: clauses in the `--other-args` grammar.
        trusted: False for a config out of a checkpoint, whose `custom_imports` must not run.
    """
    files: list[Path] = []
    if isinstance(source, str | Path):
        file = find_config(source)
        cfg = relocated(read_config(file, files), file.parent)
    else:
        cfg = _copied(source.to_dict() if hasattr(source, "to_dict") else source)
    if trusted:
        refuse_unread_variables(cfg, TOP_LEVEL_KEYS, None if hasattr(source, "to_dict") else files)
    else:
        cfg.pop("custom_imports", None)
    if cfg.get("resume"):
        logger.warning("The config key 'resume' has no effect. Pass --resume to continue a run.")
    _fill_sections(cfg)
    variables = set(cfg) - set(TOP_LEVEL_KEYS)
    for top_key, *_ in apply_overrides(cfg, overrides):
        _check_override_is_read(top_key, variables)
    _fill_sections(cfg)
    settings = Settings.of(cfg)
    cfg.update({name: {**asdict(getattr(settings, name)), **_parts_in(cfg[name])} for name in LOOP_SECTIONS})
    if cfg.get("custom_imports"):
        import_plugins(cfg["custom_imports"])
    return cfg


def save_config(cfg: Mapping[str, Any], path: str | Path) -> None:
    """Writes a config as a .py file that `load_config` reads back."""
    with atomic_write(Path(path)) as file:
        file.write(config_text(cfg).encode())


def _copied(value: Any) -> Any:
    """A copy of the containers that shares the objects in them, which may be whole data sets."""
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copied(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _parts_in(section: Mapping[str, Any]) -> dict[str, Any]:
    """The parts that a section names, which `asdict` would deep-copy if they are built already."""
    return {key: section[key] for key in ("trainer", "evaluator", "loggers") if key in section}


def _fill_sections(cfg: dict[str, Any]) -> None:
    for name in LOOP_SECTIONS:
        cfg[name] = cfg.get(name) or {}
        if not isinstance(cfg[name], dict):
            raise ConfigError(f"got {cfg[name]!r}, but it should be a dict of keys.", name)
    for section, defaults in ((cfg, DEFAULT_PARTS), (cfg["train"], {"trainer": {"type": "Classifier"}})):
        for name, default in defaults.items():
            part = section.get(name) or {}
            part = {"type": part} if isinstance(part, str) else part
            section[name] = {**default, **part} if isinstance(part, dict) and "type" not in part else part
    cfg.setdefault("seed", None)
    cfg.setdefault("pretrained", None)


def _check_override_is_read(key: str, variables: set[str]) -> None:
    if key in TOP_LEVEL_KEYS:
        return
    if key in variables:
        problem = f"'{key}' is a variable of the config file, which has been evaluated already"
        raise ConfigError(f"{problem}, so changing it would do nothing. Set the keys that use it.", "--other-args")
    meant = home_of(key, TOP_LEVEL_KEYS)
    remedy = f"Did you mean '{meant}'?" if meant else f"Start with: {', '.join(TOP_LEVEL_KEYS)}."
    raise ConfigError(f"the config has no key '{key}'. {remedy}", "--other-args")
