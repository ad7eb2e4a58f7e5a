"""Finding images by what a person types or pastes."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from urllib.parse import unquote

import numpy as np


def folded(text: str) -> str:
    """Without case, accents, or the kind of apostrophe or slash."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return re.sub("[\u0300-\u036f]", "", letters).replace("\u2019", "'").replace("\\", "/")


class Search:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    def matches(self, text: str) -> np.ndarray:
        """Marks those with that text in their own name or their folder's. A text with a slash may be a whole path."""
        text = text.strip().strip("\"'")
        text = unquote(text.removeprefix("file://")) if text.startswith("file://") else text
        wanted = re.sub(r"^([.~]+/)+", "", folded(text))
        return np.array([wanted in each for each in (self._whole if "/" in wanted else self._ends)])

    @cached_property
    def _whole(self) -> list[str]:
        return list(map(folded, self._paths))

    @cached_property
    def _ends(self) -> list[str]:
        return ["/".join(path.rsplit("/", 2)[1:]) for path in self._whole]
