"""Comparing rounds on equal terms: each keeps its predictions, to be scored on the labels of later ones."""

import hashlib
import os
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.probe.multi_label import SetEstimate, SetSolution
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project.advice import Advice
from ssl_toolbox.project.findings import Estimate, Round
from ssl_toolbox.project.folder import GUESSES, earlier_rounds
from ssl_toolbox.project.survey import Survey

_SHOWN = 8


class History:
    def __init__(self, advice: Advice, solution: Solution | SetSolution) -> None:
        self.advice, self.classes, self.solution, self.keys = advice, advice.classes, solution, _keys(advice.found)

    def write(self, folder: Path, estimate: Estimate | SetEstimate | None) -> None:
        """`estimate` is the saved model's. The predictions are the solution's, which are cross-validated."""
        solution, accuracy = self.solution, estimate.accuracy.value if estimate else np.nan
        guesses = self.advice.guesses.where(~self.advice.by_names, self.advice.runners_up).int().numpy()
        with atomic_write(folder / GUESSES) as file:
            np.savez(
                file,
                keys=self.keys,
                guesses=guesses,
                classes=self.classes,
                labels=len(solution.rows),
                accuracy=accuracy,
            )

    def rounds(self, out: Path) -> list[Round]:
        """Those in `out` that kept their predictions, for some of the same images."""
        found = (self._round(number, folder) for number, folder in list(enumerate(earlier_rounds(out), 1))[-_SHOWN:])
        return [each for each in found if each]

    def _round(self, number: int, folder: Path) -> Round | None:
        try:
            with np.load(folder / GUESSES, allow_pickle=False) as file:
                stored = dict(file)
        except (OSError, ValueError, EOFError, BadZipFile):
            return None
        _, ours, theirs = np.intersect1d(self.keys, stored["keys"], return_indices=True)
        if not len(ours):
            return None
        numbers = {name: number for number, name in enumerate(self.classes)}
        today = torch.tensor([numbers.get(name, NO_LABEL) for name in stored["classes"].tolist()])
        guesses = torch.full((len(self.keys),), NO_LABEL)
        guesses[ours] = today[stored["guesses"][theirs]]
        accuracy = None if np.isnan(stored["accuracy"]) else float(stored["accuracy"])
        if isinstance(self.solution, SetSolution):
            known = torch.zeros(len(guesses), dtype=torch.bool).index_fill(0, torch.from_numpy(ours), True)
            lead = self.solution.lead_over(guesses == self.advice.labels, known)
        else:
            lead = self.solution.lead_over(guesses)
        return Round(number, int(stored["labels"]), accuracy, lead)


def _keys(found: Survey) -> np.ndarray:
    """A hash for each sample: of the last two parts of its path, or of its feature vector."""
    if found.encoder is None:
        contents = (row.tobytes() for row in found.features[:, :64].numpy())
    else:
        contents = (os.fsencode("/".join(path.split(os.sep)[-2:])) for path in found.names)
    return np.frombuffer(b"".join(hashlib.blake2b(each, digest_size=8).digest() for each in contents), np.uint64)
