"""`list`: what a config can name."""

import argparse
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ssl_toolbox.cli.options import add_command

FILLED_IN_BY_THE_RUN = {
    "datasets": {"seed"},
    "noises": {"labels", "classes", "generator", "inputs"},
    "samplers": {"labels", "batch_size", "seed", "repeats"},
    "models": {
        "num_classes",
        "in_channel",
        "input_shape",
        "fetch_weights",
        "architecture",
        "whole_backbone",
        "encoder",
        "adapters_merged",
    },
    "heads": {"in_features", "num_classes"},
    "losses": {"num_classes"},
    "trainers": {"num_classes", "multi_label", "pseudo_with_ema", "machinery"},
    "optimizers": {"params"},
    "schedulers": {"optimizer", "total_steps"},
    "loggers": {"folder", "first_step", "config"},
}


class Entry(NamedTuple):
    name: str
    keys: list[str]
    summary: str


def add_commands(commands: Any) -> None:
    command = add_command(commands, "list", "show every registered part with its keys, and the shipped configs")
    command.add_argument("kind", nargs="?", help="only one kind, such as trainers, models or configs")
    command.add_argument("--cfg", help="include the plugins that this config imports")
    command.add_argument("--markdown", action="store_true", help="as tables, which is how docs/reference.md is made")
    command.set_defaults(run=_list)


def _list(options: argparse.Namespace) -> None:
    from ssl_toolbox.core.config.files import shipped_configs
    from ssl_toolbox.core.config.loading import load_config
    from ssl_toolbox.core.errors import UserError, suggest
    from ssl_toolbox.core.registry import REGISTRIES, load_installed_plugins

    if options.kind not in (None, "configs", *REGISTRIES):
        raise UserError(f"there are no '{options.kind}' to list. {suggest(options.kind, [*REGISTRIES, 'configs'])}")
    if options.cfg:
        load_config(options.cfg)
    load_installed_plugins()
    kinds = {
        kind: [_entry(kind, *entry) for entry in sorted(registry.entries().items())]
        for kind, registry in REGISTRIES.items()
        if options.kind in (None, kind)
    }
    configs = [name for name in shipped_configs() if not name.startswith("_") and options.kind in (None, "configs")]
    print(*(_as_markdown if options.markdown else _as_text)(kinds, configs), sep="\n")


def _entry(kind: str, name: str, component: Callable[..., Any]) -> Entry:
    from ssl_toolbox.core.config.arguments import signature_of

    keys = [
        key if parameter.default is parameter.empty else f"{key}={parameter.default!r}"
        for key, parameter in signature_of(component).parameters.items()
        if key not in FILLED_IN_BY_THE_RUN.get(kind, ())
    ]
    summary = inspect.cleandoc(component.__doc__ or "").partition("\n\n")[0]
    return Entry(name, keys, " ".join(summary.split()))


def _as_text(kinds: dict[str, list[Entry]], configs: list[str]) -> Iterator[str]:
    for kind, entries in kinds.items():
        yield f"{kind}:"
        for name, keys, summary in entries:
            yield textwrap.fill(f"{name}({', '.join(keys)})", 116, initial_indent="  ", subsequent_indent=" " * 8)
            yield from textwrap.wrap(summary, 116, initial_indent=" " * 6, subsequent_indent=" " * 6)
    if configs:
        yield "\n  ".join(["configs:", *configs])


def _as_markdown(kinds: dict[str, list[Entry]], configs: list[str]) -> Iterator[str]:
    yield "# Reference\n\nEvery registered part, with its keys and their defaults. `make reference` writes this page."
    for kind, entries in kinds.items():
        yield f"\n## {kind.capitalize()}\n\n| Name | What it is | Keys |\n|---|---|---|"
        for name, keys, summary in entries:
            cells = f"`{name}`", summary, ", ".join(f"`{key}`" for key in keys)
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
    if len(kinds) > 1:
        yield from _plugin_types()
    if configs:
        yield "\n## Configs\n"
        for _, names in itertools.groupby(configs, lambda name: name.rpartition("/")[0]):
            yield "- " + ", ".join(f"`{name}`" for name in names)


def _plugin_types() -> Iterator[str]:
    """What plugins build and are handed, from the fields that each docstring lists."""
    from ssl_toolbox.data.samples import Samples, Source
    from ssl_toolbox.trainers import Needs, RunInfo

    yield "\n## Types for plugins"
    for kind in (Samples, Source, Needs, RunInfo):
        summary, listed = re.split(r"\n\n(?:Args|Attributes):\n", inspect.cleandoc(kind.__doc__ or ""))
        yield f"\n### {kind.__name__}\n\n{summary}\n\n| Field | Meaning |\n|---|---|"
        for name, meaning in re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", listed, re.MULTILINE):
            default = inspect.signature(kind).parameters[name].default
            shown = f"{name}={default!r}" if default is None or isinstance(default, int) else name
            yield f"| `{shown}` | {meaning[0].upper()}{' '.join(meaning[1:].split())} |"
