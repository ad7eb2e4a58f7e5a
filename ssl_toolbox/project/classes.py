"""Classes are numbers that have names, so a name can change, be reused or be swapped."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.rows import label_key

_LONGEST_NAME = 200


@dataclass
class Classes:
    """What the entries of an answer log say about the classes.

    Attributes:
        merged: the class that each merged one has become.
        declared: those that were named on purpose, and so stay without an image.
        of_source: the class that each name of a folder, or label in a list, stands for.
    """

    names: dict[int, str] = field(default_factory=dict)
    merged: dict[int, int] = field(default_factory=dict)
    declared: set[int] = field(default_factory=set)
    of_source: dict[str, int] = field(default_factory=dict)
    former_names: dict[str, int] = field(default_factory=dict)

    def apply(self, entry: Mapping[str, Any]) -> None:
        self.former_names |= {
            self.names[number]: number for number, _ in entry.get("names", ()) if number in self.names
        }
        self.names |= dict(entry.get("names", ()))
        self.merged |= dict(entry.get("merged", ()))
        self.declared = self.declared.union(entry.get("declared", ())).difference(entry.get("undeclared", ()))
        sources = self.of_source | entry.get("sources", {})
        self.of_source = {text: number for text, number in sources.items() if number is not None}

    def surviving(self, number: int) -> int:
        while number in self.merged:
            number = self.merged[number]
        return number

    def name_of(self, number: int) -> str:
        return self.names[self.surviving(number)]

    def current(self) -> dict[str, int]:
        return {name: number for number, name in self.names.items() if number not in self.merged}

    def spellings(self) -> dict[str, int]:
        """The class that each name means. A former name serves until another class takes it."""
        current = self.current()
        taken = {DROP, *map(label_key, current)}
        former = self.of_source | self.former_names | {self.names[number]: number for number in self.merged}
        return {name: self.surviving(n) for name, n in former.items() if label_key(name) not in taken} | current

    def numbered(self, names: Iterable[str]) -> dict[str, int]:
        """Numbers for new classes."""
        return {name: number for number, name in enumerate(dict.fromkeys(names), max(self.names, default=-1) + 1)}


def find(name: str, among: Mapping[str, int]) -> int | None:
    """By the exact name, or else by the only one that differs in case or spaces."""
    if name in among:
        return among[name]
    alike = {number for each, number in among.items() if label_key(each) == label_key(name)}
    return alike.pop() if len(alike) == 1 else None


def checked_name(name: str) -> str:
    if len(name) > _LONGEST_NAME or any(unicodedata.category(each) in ("Cc", "Cs") for each in name):
        raise DataError(f"a class name has at most {_LONGEST_NAME} characters, and no control codes.")
    name = " ".join(unicodedata.normalize("NFC", name).split())
    if not name or label_key(name) == DROP:
        raise DataError(f"a class cannot be called '{name}'. Choose another name.")
    return name
