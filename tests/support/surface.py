"""What a program can depend on, as one line for each fact.

At a release, `python -m support.surface` in tests/ adds today's facts to the stored list. It never removes one.
"""

import argparse
import dataclasses
import importlib
import inspect
import pkgutil
import re
import typing
from contextlib import suppress
from unittest import mock

import ssl_toolbox
from ssl_toolbox import cli, trainers
from ssl_toolbox.core.config.arguments import signature_of
from ssl_toolbox.core.config.files import shipped_configs
from ssl_toolbox.core.config.settings import Settings
from ssl_toolbox.core.registry import REGISTRIES
from support.paths import FIXTURES

STORED = FIXTURES / "released_surface.txt"
REQUIRES = " requires "

# The import paths that the docs show or imply, beside every name in these modules' `__all__`.
PACKAGES = ["compat", "data.samplers", "data.transforms", "evaluation", "models", "optim", "testing", "trainers"]
PATHS = {
    "cli": ["main"],
    "core.registry": [kind.upper() for kind in REGISTRIES],
    "losses.contrastive": ["SoftSupConLoss"],
    "models.heads": ["Angle", "ArcFace", "CosFace", "Linear", "NormSoftmax", "add_angle", "label_columns", "sine_of"],
}


def released():
    return set(STORED.read_text("utf-8").splitlines())


def facts():
    return {*_python_facts(), *_command_facts(), *_config_facts()}


def _python_facts():
    modules = {"ssl_toolbox": ssl_toolbox.__all__} | {f"ssl_toolbox.{name}": names for name, names in PATHS.items()}
    for name in PACKAGES:
        modules[f"ssl_toolbox.{name}"] = importlib.import_module(f"ssl_toolbox.{name}").__all__
    for module, names in modules.items():
        for name in names:
            yield from _facts_of(f"{module}.{name}", getattr(importlib.import_module(module), name))
    listed = {found.name for found in pkgutil.iter_modules(trainers.__path__) if not found.ispkg}
    stored = released()
    for name in listed | {fact.rpartition(".")[2] for fact in stored if fact.startswith("module ")}:
        with suppress(ImportError):
            module = importlib.import_module(f"ssl_toolbox.trainers.{name}")
            yield f"module ssl_toolbox.trainers.{name}"
            for member, value in vars(module).items():
                fact = f"name ssl_toolbox.trainers.{name}.{member}"
                if inspect.isclass(value) and (value.__module__ == module.__name__ or fact in stored):
                    yield fact


def _facts_of(path, value):
    yield f"name {path}"
    if not _is_ours(value) or not (inspect.isclass(value) or inspect.isfunction(value)):
        return
    with suppress(ValueError):  # an exception has no signature
        yield from _signature_facts(path, value)
    if inspect.isclass(value):
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        for name in [*fields, *(name for base in value.__mro__ if _is_ours(base) for name in vars(base))]:
            if not name.startswith("_"):
                yield f"name {path}.{name}"
                if inspect.isfunction(member := getattr(value, name, None)) or inspect.ismethod(member):
                    yield from _signature_facts(f"{path}.{name}", member)


def _signature_facts(path, function):
    parameters = inspect.signature(function).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    for position, parameter in enumerate(named):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
        yield f"name {path} {place} {parameter.name}"
        yield _default_fact(f"name {path}", parameter)


def _command_facts():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse:
        with suppress(SystemExit):
            cli.main([])
        commands = parse.call_args.args[0]._subparsers._group_actions[0].choices
    for name, command in commands.items():
        yield f"command {name}"
        for position, action in enumerate(one for one in command._actions if not one.option_strings):
            yield f"command {name} {position} nargs={action.nargs}"
        for action in command._actions:
            for flag in action.option_strings:
                yield f"command {name} {flag} nargs={action.nargs} default={action.default!r}"
                yield from [f"command {name}{REQUIRES}{flag}"] * action.required
                yield from (f"command {name} {flag} {choice}" for choice in action.choices or ())


def _config_facts():
    yield from (f"config {name}" for name in shipped_configs())
    parts = {
        f"{kind} {name}": part for kind, registry in REGISTRIES.items() for name, part in registry.entries().items()
    }
    sections = {f"section {name}": kind for name, kind in typing.get_type_hints(Settings).items()}
    for name, part in (parts | sections).items():
        if _is_ours(part):
            yield name
            for key in signature_of(part).parameters.values():
                yield f"{name} {key.name}"
                yield _default_fact(name, key)
            for spelling in [*getattr(part, "aliases", ()), *getattr(part, "ignored_keys", ())]:
                yield f"{name} {spelling}"


def _default_fact(owner, parameter):
    if parameter.default is parameter.empty:
        return f"{owner}{REQUIRES}{parameter.name}"
    return f"{owner} {parameter.name}={re.sub(r' at 0x[0-9a-f]+', '', repr(parameter.default))}"


def _is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("ssl_toolbox.")


if __name__ == "__main__":
    STORED.write_text("".join(f"{fact}\n" for fact in sorted(released() | facts())), "utf-8")
