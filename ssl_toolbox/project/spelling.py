"""New classes in the answers that are probably old ones, misspelt."""

import re
from typing import NamedTuple

from ssl_toolbox.core.errors import nearest
from ssl_toolbox.data.dataset import listing
from ssl_toolbox.project.plan import Plan
from ssl_toolbox.project.survey import Survey, class_sizes


class NearMiss(NamedTuple):
    written: str
    likely: str
    answers: int

    def question(self) -> str:
        return f"{self._fact()} Do they mean '{self.likely}'?"

    def notice(self) -> str:
        return (
            f"{self._fact()} If they mean '{self.likely}', merge the two in the review page, or run fit at a "
            "terminal, which asks. If it is a class of its own, name it after --classes."
        )

    def _fact(self) -> str:
        return f"'{self.written}' is a new class, which only your answers name ({self.answers})."


def near_misses(found: Survey, plan: Plan) -> list[NearMiss]:
    """Those that only answers name, and that resemble a class with more standing. Numbered names are meant."""
    labels, classes = found.samples.labels, found.data.classes
    totals, given = (
        dict(zip(classes, class_sizes(chosen, len(classes)).tolist(), strict=True))
        for chosen in (labels, labels[~found.confirmed])
    )
    settled = {name for name in classes if given[name] or not totals[name]} | {*plan.classes, *plan.renamed.values()}
    misses = []
    for name in classes:
        if name not in settled:
            rivals = (each for each in classes if each in settled or (totals[each], each) > (totals[name], name))
            if likely := nearest(name, [each for each in rivals if _letters(each) != _letters(name)], cutoff=0.8):
                misses.append(NearMiss(name, likely, totals[name]))
    # An empty folder is a class too, and so is one whose labels have all been confirmed.
    own = listing(found.config["data"] | {"corrections": []}, plan.seed).classes if misses else []
    return [miss for miss in misses if miss.written not in own]


def _letters(name: str) -> str:
    return re.sub(r"[0-9]", "", name)
