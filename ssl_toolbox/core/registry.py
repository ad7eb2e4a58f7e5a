"""The registries: every part that a config names by `type` lives in one of them."""

import importlib
import importlib.metadata
import logging
import sys
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any

import mmengine

from ssl_toolbox.core.config.arguments import check_arguments
from ssl_toolbox.core.errors import ConfigError, on_one_line, suggest

logger = logging.getLogger(__name__)

PLUGIN_ENTRY_POINTS = "ssl_toolbox.plugins"
ASKED_FOR: ContextVar[set[tuple["Registry", str]] | None] = ContextVar("asked_for", default=None)
"""Collects the entries that are looked up, while it holds a set."""


class Registry(mmengine.Registry):
    """mmengine's registry, made strict: it resolves registered names only, and checks keys and values."""

    def __init__(self, name: str, *homes: str) -> None:
        super().__init__(name, scope="ssl_toolbox")
        self._homes = homes
        self.replaced: set[str] = set()  # the names of built-in entries whose place a plugin has taken

    def entries(self) -> dict[str, Callable[..., Any]]:
        """Every entry by name. The built-in ones are imported on first use, so that start-up stays fast."""
        for home in self._homes:
            importlib.import_module(home)
        return dict(self.module_dict)

    def get(self, key: str) -> Any:
        # Unlike mmengine's, never imports a dotted name: a checkpoint's config must not be able to run code.
        self.entries()
        load_installed_plugins()  # also for a known name, whose place one of them may take
        return self.module_dict.get(key)

    def lookup(self, name: Any) -> Callable[..., Any]:
        """The entry called `name`, or an error that suggests one."""
        if not isinstance(name, str):
            raise ConfigError(f"needs the name of a {self.name}. {suggest('', self.entries())}", "type")
        if (component := self.get(name)) is None:
            remedy = f"{suggest(name, self.entries())} A plugin must be listed in the config's custom_imports."
            raise ConfigError(f"no {self.name} is called '{name}'. {remedy}", "type")
        if (asked := ASKED_FOR.get()) is not None:
            asked.add((self, name))
        return component

    def build(self, cfg: Any, key: str = "", *, siblings: Collection[str] = (), **context: Any) -> Any:
        """Builds `dict(type=name, **arguments)` or a bare name; anything else is taken as already built.

        `key` says where `cfg` stands in its section, for messages. Each item of `context` reaches the component
        only if it has a parameter of that name which `cfg` does not set.
        """
        if not isinstance(cfg, str | Mapping):
            return cfg
        given = {"type": cfg} if isinstance(cfg, str) else dict(cfg)
        try:
            component = self.lookup(name := given.pop("type", None))
            return component(**check_arguments(component, given, context, siblings, name))
        except ConfigError as error:
            raise error.under(key) from error.__cause__
        except ValueError as error:  # how constructors, torch's included, refuse a value
            raise ConfigError(str(error), key) from error

    def _register_module(self, module: Any, module_name: Any = None, force: bool = False) -> None:
        if not _is_ours(module):  # our own register while a home is half imported, and the next home may need it whole
            self.entries()  # so that a clash is blamed on the plugin, not on the built-in
        for name in [module_name] if isinstance(module_name, str) else module_name or [module.__name__]:
            is_built_in = name not in self.replaced and _is_ours(self.module_dict.get(name))
            if name in self.module_dict and not force and not is_built_in:
                raise ConfigError(
                    f"a {self.name} called '{name}' exists already, from {self.module_dict[name].__module__}. "
                    "Rename yours, or replace it with register_module(force=True)."
                )
            super()._register_module(module, name, force=True)
            if is_built_in:
                self.replaced.add(name)


def _is_ours(component: Any) -> bool:
    return str(getattr(component, "__module__", "")).startswith("ssl_toolbox.")


@cache
def load_installed_plugins() -> None:
    """Imports the modules that installed packages announce under our entry-point group."""
    for entry_point in importlib.metadata.entry_points(group=PLUGIN_ENTRY_POINTS):
        if entry_point.module not in sys.modules:  # or it is the one that is asking
            try:
                entry_point.load()
            except Exception as error:  # which must not stop the runs that do without it
                logger.warning("The installed plugin %s cannot be loaded: %s.", entry_point.module, on_one_line(error))


DATASETS = Registry("dataset", "ssl_toolbox.data.sources", "ssl_toolbox.compat.datasets")
NOISES = Registry("label noise", "ssl_toolbox.data.noise")
SAMPLERS = Registry("sampler", "ssl_toolbox.data.samplers")
TRANSFORMS = Registry("transform", "ssl_toolbox.data.transforms")
MODELS = Registry("model", "ssl_toolbox.models")
HEADS = Registry("head", "ssl_toolbox.models")
LOSSES = Registry("loss", "ssl_toolbox.losses")
REWEIGHTERS = Registry("reweighting", "ssl_toolbox.trainers")
TERMS = Registry("term", "ssl_toolbox.trainers")
TRAINERS = Registry("trainer", "ssl_toolbox.trainers")
OPTIMIZERS = Registry("optimizer", "ssl_toolbox.optim")
SCHEDULERS = Registry("scheduler", "ssl_toolbox.optim")
EVALUATORS = Registry("evaluator", "ssl_toolbox.evaluation")
LOGGERS = Registry("logger", "ssl_toolbox.engine.logging.loggers")

REGISTRIES = {
    "datasets": DATASETS,
    "noises": NOISES,
    "samplers": SAMPLERS,
    "transforms": TRANSFORMS,
    "models": MODELS,
    "heads": HEADS,
    "losses": LOSSES,
    "reweighters": REWEIGHTERS,
    "terms": TERMS,
    "trainers": TRAINERS,
    "optimizers": OPTIMIZERS,
    "schedulers": SCHEDULERS,
    "evaluators": EVALUATORS,
    "loggers": LOGGERS,
}
