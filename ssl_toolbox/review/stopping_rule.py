"""Whether more review still pays, judged by what the latest answers did and by the images that fit no class."""

from typing import Literal, NamedTuple

from ssl_toolbox.core.errors import counted

_ENOUGH, _RECENT, _LONG_RUN = 30, 60, 120  # answers
_FEW_CHANGES, _MANY_UNKNOWN = 0.1, 0.05
_SMALL_GAIN = 0.5  # points of accuracy
_DRAWN_POINTS, _KIND = 40, 5  # so many look-alikes may be a class


class Verdict(NamedTuple):
    """`queue` is where to go on."""

    kind: Literal["early", "paying", "unknown", "level", "done"]
    headline: str
    grounds: str
    queue: str | None = None


class Left(NamedTuple):
    """What remains to be done, in images.

    Attributes:
        unknown: those that are unlike every class or whose prediction was passed over, skipped or not.
        look_alikes: the largest group of them that has not been skipped.
        audit: the first of its queues that has work.
    """

    images: int
    suspects: int = 0
    disputed: int = 0
    to_label: int = 0
    unknown: int = 0
    look_alikes: int = 0
    skipped: int = 0
    audit: str | None = None


def trend(estimates: dict[int, float]) -> list[tuple[int, float]]:
    return sorted(estimates.items(), reverse=True)[:: len(estimates) // _DRAWN_POINTS + 1][::-1]


def verdict(changed: list[bool], estimates: dict[int, float], left: Left, errors_left: str = "") -> Verdict:
    """From whether each answer changed a label or a prediction, and the accuracy estimated after so many."""

    def gain_over(answers: int) -> float | None:
        before = [value for count, value in sorted(estimates.items()) if count <= len(changed) - answers]
        return estimates[max(estimates)] - before[-1] if before else None

    if left.look_alikes >= _KIND:
        grounds = f"{left.look_alikes:,} images look alike, and fit none of your classes."
        return Verdict("unknown", "A class may be missing", grounds, "unknown")
    recent, onward = changed[-_RECENT:], "suspects" if left.suspects else "disputed" if left.disputed else "next"
    remain = f" Suspect labels remain: {left.suspects:,}." * bool(left.suspects)
    remain += f" Skipped images: {left.skipped:,}." * bool(left.skipped)
    corrections = f"{sum(recent)} of your last {len(recent)} answers changed a label or a prediction"
    if not (left.suspects or left.disputed or left.to_label):
        nothing = f"No label looks wrong, and no image is waiting for one. {errors_left}"
        stop = Verdict("done", "Nothing left to ask", nothing)
        if left.audit:
            stop = Verdict(
                "level", "The audit's findings are left", "The training labels need nothing more.", left.audit
            )
        elif left.skipped:
            stop = Verdict("level", "Only skipped images are left", f"You have set {left.skipped:,} aside.", "skipped")
    elif len(recent) < _ENOUGH:
        more = counted(_ENOUGH - len(recent), "more answer")
        return Verdict("early", "Too early to tell", f"{more} will show whether review still pays.", onward)
    elif sum(recent) <= _FEW_CHANGES * len(recent):
        changes = f"Only {sum(recent)}" if any(recent) else "None"
        grounds = f"{changes} of your last {len(recent)} answers changed anything, on images chosen to test the model."
        stop = Verdict("done", "More review is unlikely to pay", grounds + remain)
    elif (gain := gain_over(_LONG_RUN)) is not None and abs(gain) < _SMALL_GAIN:
        grounds = f"{corrections}, but the estimate has hardly moved in {_LONG_RUN}."
        stop = Verdict("level", "The gains have levelled off", grounds + remain)
    else:
        gain = gain_over(len(recent))
        rise = f", and the estimate rose {gain:.1f} points" if gain and gain >= _SMALL_GAIN else ""
        return Verdict("paying", "Review is still paying", f"{corrections}{rise}.", onward)
    if left.unknown >= max(_KIND, _MANY_UNKNOWN * left.images):
        grounds = f"{left.unknown:,} of {left.images:,} images are unknown or skipped. Give them a class, or drop them."
        return Verdict("unknown", "Many images fit no class", grounds, "unknown")
    return stop
