"""Whether more review still pays, judged by what the latest answers did."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from ssl_toolbox.core.errors import counted

_ENOUGH, _RECENT, _LONG_RUN = 30, 60, 120  # answers
_FEW_CHANGES = 0.1
_SMALL_GAIN = 0.5  # points of accuracy
_DRAWN_POINTS = 40


class Verdict(NamedTuple):
    kind: Literal["early", "paying", "level", "done"]
    headline: str
    grounds: str


class StoppingRule:
    """Only answers to the images that the model asked about are evidence: easy ones would say "stop" too soon."""

    def __init__(self) -> None:
        self._changed: dict[int, bool] = {}
        self._estimates: list[tuple[int, float]] = []

    def note_answer(self, image: int, changed: bool) -> None:
        """`changed`: it overruled a suggestion or a given label."""
        self._changed[image] = changed

    def forget(self, images: Iterable[int]) -> None:
        for image in images:
            self._changed.pop(image, None)

    def note_estimate(self, accuracy: float) -> None:
        count = len(self._changed)
        self._estimates = [*(each for each in self._estimates if each[0] < count), (count, accuracy)]

    def trend(self) -> list[tuple[int, float]]:
        """The estimate after so many answers."""
        return self._estimates[::-1][:: len(self._estimates) // _DRAWN_POINTS + 1][::-1]

    def verdict(self, has_model: bool, suspects: int, to_label: int, errors_left: str = "") -> Verdict:
        if not has_model:
            return Verdict("early", "No model yet", "It starts to learn once two classes have an image.")
        if not suspects and not to_label:
            return Verdict(
                "done", "Nothing left to ask", f"No label looks wrong, and no image is waiting for one. {errors_left}"
            )
        recent = list(self._changed.values())[-_RECENT:]
        if len(recent) < _ENOUGH:
            more = counted(_ENOUGH - len(recent), "more answer")
            return Verdict("early", "Too early to tell", f"{more} will show whether review still pays.")
        changes = f"{sum(recent) or 'None'} of your last {len(recent)} answers changed anything"
        left = f" Suspect labels remain: {suspects:,}." * bool(suspects)
        if sum(recent) <= _FEW_CHANGES * len(recent):
            grounds = f"{'Only ' * any(recent)}{changes}, on images chosen to test the model.{left}"
            return Verdict("done", "More review is unlikely to pay", grounds)
        corrections = f"{sum(recent)} of your last {len(recent)} answers were corrections"
        if (gain := self._gain_over(_LONG_RUN)) is not None and abs(gain) < _SMALL_GAIN:
            grounds = f"{corrections}, but the estimate has hardly moved in {_LONG_RUN}.{left}"
            return Verdict("level", "The gains have levelled off", grounds)
        gain = self._gain_over(len(recent))
        rise = f", and the estimate rose {gain:.1f} points" if gain and gain >= _SMALL_GAIN else ""
        return Verdict("paying", "Review is still paying", f"{corrections}{rise}.")

    def _gain_over(self, answers: int) -> float | None:
        before = [value for count, value in self._estimates if count <= len(self._changed) - answers]
        return self._estimates[-1][1] - before[-1] if before else None
