"""The arguments and help texts that several commands share."""

import argparse
import re
from typing import Any

CHECKPOINT_HELP = "a checkpoint or a run folder"
CONFIG_HELP = "a config file, or the name of a shipped one"
IMAGES_HELP = "image files, folders, or lists (.csv, .txt)"
PRETRAINED_HELP = "initialise the model from a checkpoint or state dict"
REPLACING_CONFIG_HELP = "replaces the config in the checkpoint; needed for runs with plugins"
ROWS_HELP = "where the rows go (default: standard output)"


def add_command(commands: Any, name: str, summary: str, remark: str = "") -> argparse.ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}. {remark}".strip()
    return commands.add_parser(name, help=summary, description=description)


def add_overrides(
    command: argparse.ArgumentParser, summary: str = "config overrides, such as 'seed 1|train trainer T 0.5'"
) -> None:
    command.add_argument("--other-args", action="append", default=[], metavar="CLAUSES", help=summary)


READING = {
    "root": ("DIR", "the folder that a list's paths start from"),
    "label_column": ("NAME", "the column of the labels, or none"),
    "group_column": ("NAME", "the column of the patients, videos or other groups, or none"),
    "split_column": ("NAME", "the column that says train, val or test, or none"),
    "sheet": ("NAME", "the one to read of an Excel workbook"),
    "encoding": ("NAME", "that of tables which are not Unicode, such as cp1252"),
    "multi_label": (None, "an image may have several labels"),
    "exact_labels": (None, "every label is one class, exactly as it is written"),
    "nested": (None, "every folder that holds images is a class"),
}
_FLAGS_OF_KEYS = {"more": "add", "exclude": "remove"}
_DATA_KEY = re.compile(f"`({'|'.join([*READING, *_FLAGS_OF_KEYS, 'classes', 'test', 'drop_leaks'])})`")


def add_reading(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("reading the data")
    for name, (metavar, summary) in READING.items():
        kind: dict[str, Any] = {"metavar": metavar} if metavar else {"action": argparse.BooleanOptionalAction}
        group.add_argument(f"--{name.replace('_', '-')}", help=summary, **kind)


def with_own_remedies(message: str, options: argparse.Namespace) -> str:
    """The readers name their keys. A command has flags for them or a config, or else cannot offer that remedy."""

    def spelt(key: re.Match[str]) -> str:
        if hasattr(options, flag := _FLAGS_OF_KEYS.get(key[1], key[1])):
            return f"--{flag.replace('_', '-')}"
        if getattr(options, "folder", None) or getattr(options, "student", None):  # a project, which keeps them
            return f"`ssl-toolbox fit --{flag.replace('_', '-')}`"
        return f"data.{key[1]}" if hasattr(options, "other_args") else key[0]

    first, *others = re.split(r"(?<=\.) (?=[A-Z])", _DATA_KEY.sub(spelt, message))
    return " ".join([first, *(sentence for sentence in others if not _DATA_KEY.search(sentence))])


def overrides_of(options: argparse.Namespace) -> str:
    return "|".join(options.other_args)


def keywords_of(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The options that a workflow takes under their own names."""
    return {name: getattr(options, name) for name in names}
