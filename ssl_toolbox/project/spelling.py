"""New classes in the answers that are probably old ones, misspelt."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ssl_toolbox.core.errors import nearest
from ssl_toolbox.project.labels import Labels


class NearMiss(NamedTuple):
    written: str
    likely: str
    fact: str

    def question(self) -> str:
        return f"{self.fact} Do they mean '{self.likely}'?"

    def notice(self) -> str:
        return (
            f"{self.fact} If they mean '{self.likely}', merge the two in the review page, or run fit at a "
            "terminal, which asks. If it is a class of its own, name it after --classes."
        )


def near_misses(labels: Labels) -> Iterator[NearMiss]:
    """Those that only answers name, and that resemble a class with more standing. Numbered names are meant."""
    counts = zip(labels.names, labels.class_counts(), strict=True)
    standing = {name: (name not in labels.answered_only, count, name) for name, count in counts}
    for name in sorted(labels.answered_only):
        rivals = (each for each in labels.names if standing[each] > standing[name])
        if likely := nearest(name, [each for each in rivals if _letters(each) != _letters(name)], cutoff=0.8):
            yield NearMiss(
                name, likely, f"'{name}' is a new class, which only your answers name ({standing[name][1]})."
            )


def _letters(name: str) -> str:
    return re.sub(r"[0-9]", "", name)
