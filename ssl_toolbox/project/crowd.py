"""What the votes of several annotators say about them, and about the images."""

from collections import Counter

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.project.advice import Advice
from ssl_toolbox.project.findings import AnnotatorRow, Interval, OpenVote

_SETTLED = 0.9


def annotator_rows(advice: Advice) -> list[AnnotatorRow]:
    names, classes = advice.found.data.annotators, advice.classes
    return [
        AnnotatorRow(
            names[each.number],
            each.votes,
            Interval(each.accuracy, each.low, each.high),
            [(classes[true], classes[voted], times) for true, voted, times in each.mistakes],
        )
        for each in (advice.crowd.annotators() if advice.crowd else ())
    ]


def open_votes(advice: Advice) -> list[OpenVote]:
    """The images whose consensus is unsure, or is a class that nobody voted for."""
    if (crowd := advice.crowd) is None:
        return []
    consensus, chances = crowd.posterior.consensus
    unsettled = (chances < _SETTLED) | (crowd.votes.classes != consensus[:, None]).all(1)
    columns = (each[unsettled].tolist() for each in (chances, crowd.rows, consensus, crowd.votes.classes))
    return [
        OpenVote(advice.found.names[row], advice.classes[label], chance, _tally(votes, advice.classes))
        for chance, row, label, votes in sorted(zip(*columns, strict=True))
    ]


def _tally(votes: list[int], classes: list[str]) -> str:
    counts = Counter(vote for vote in votes if vote != NO_LABEL)
    return ", ".join(f"{classes[vote]} ({times})" for vote, times in counts.most_common())
