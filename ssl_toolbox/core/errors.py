"""The errors that the Python API raises and the command line turns into an exit status."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ToolboxError(Exception):
    """Base of every deliberate error. The message is complete: it is shown without a traceback."""

    exit_status = 1


class UserError(ToolboxError):
    """A mistake in the input. The message names the file, line or key, and the remedy."""

    exit_status = 2


class ConfigError(UserError):
    """A config, flag or override that cannot be used. `key` is the dotted path of the offending entry."""

    def __init__(self, problem: str, key: str = "") -> None:
        super().__init__(problem, key)
        self.problem, self.key = problem, key

    def under(self, parent: str) -> "ConfigError":
        """The same error, seen from the section that holds this one."""
        return ConfigError(self.problem, ".".join(filter(None, (parent, self.key))))

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}" if self.key else self.problem


class DataError(UserError):
    """Data that is missing, malformed or unfit for the config."""


class CheckpointError(UserError):
    """A checkpoint that is missing, damaged or made for something else."""


class DamagedCheckpointError(CheckpointError):
    """A checkpoint whose bytes are broken, so that nothing is lost by replacing it."""


class RunFolderError(UserError):
    """An output folder that is taken or cannot be written."""


class TrainingError(ToolboxError):
    """Training cannot go on, as when the loss stays non-finite. The last good checkpoint is untouched."""

    exit_status = 3


class Interrupted(ToolboxError):
    """A signal stopped the run after it saved. The status is the shell's convention, 128 + the signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message, signal_number)
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        return str(self.args[0])


@contextmanager
def keys_under(section: str) -> Iterator[None]:
    """Completes the key of a `ConfigError` that was raised by code that knows only its own section."""
    try:
        yield
    except ConfigError as error:
        raise error.under(section) from error.__cause__


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".:")


def on_one_line(error: BaseException) -> str:
    """A library's long message, cut to fit inside one of ours."""
    return " ".join(str(error).split())[:400].rstrip(". ") or type(error).__name__


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """A list for a message: "a, b, c and 7 more"."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if len(texts) > limit else "")


def counted(number: int, one: str, several: str | None = None) -> str:
    """A count for a message: "1 image", "1,200 images"."""
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def nearest(name: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The valid name that `name` is most likely a misspelling of."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, cutoff=cutoff)
    matches.sort(key=lambda match: not match.startswith(name.lower()))  # names are more often cut short than mistyped
    return by_lower_case[matches[0]] if matches else None


def suggest(name: str, valid: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest valid one, or else all of them."""
    choices = sorted(valid)
    if match := nearest(name, choices):
        return f"Did you mean '{match}'?"
    if not choices:
        return "Remove it: none is accepted here."
    return f"Choose from: {', '.join(choices[:40])}{', …' if len(choices) > 40 else ''}."
