"""Taking answers from several tabs, and taking them back."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pydantic import BaseModel, Field

from ssl_toolbox.core.errors import DataError, UserError
from ssl_toolbox.review.ledger import GONE, Ledger
from ssl_toolbox.review.payoff import Payoff


class Answer(BaseModel):
    """`label` is a class, "drop", or None to take the answer back. `revision` and `proposal` are what the tab saw."""

    id: int = Field(ge=0)
    revision: int
    label: str | None
    proposal: str | None = None


class Batch(BaseModel):
    """One action, which one undo reverses. `asked`: the model chose these images, to learn from."""

    tab: str
    answers: list[Answer] = []
    skip: list[int] = []
    asked: bool = False


class Outcome(NamedTuple):
    """`conflicts` are the images that were left alone, as another tab had changed them."""

    images: list[int]
    conflicts: list[int]


@dataclass
class _Step:
    """Each pair is before and after. A step without a tab is an answer from before the server started."""

    tab: str | None
    answers: dict[int, tuple[str | None, str | None]] = field(default_factory=dict)
    skipped: list[int] = field(default_factory=list)
    renamed: tuple[dict[str, str], dict[str, str]] | None = None


class Desk:
    def __init__(self, ledger: Ledger, payoff: Payoff) -> None:
        self.ledger, self._payoff = ledger, payoff
        self._steps = [_Step(None, {image: (None, ledger.answer_of(image))}) for image in ledger.answered()]

    def take(self, batch: Batch) -> Outcome:
        ledger, given, conflicts = self.ledger, dict[int, str | None](), list[int]()
        for image in (*(answer.id for answer in batch.answers), *batch.skip):
            self.require(image)
        for answer in batch.answers:
            label = None if answer.label is None else ledger.answer_for(answer.label)
            if answer.revision == ledger.revisions[answer.id]:
                given[answer.id] = label
            elif not ledger.confirmed[answer.id] or ledger.label_of(answer.id) != label:
                conflicts.append(answer.id)
        step = _Step(batch.tab, {image: (ledger.answer_of(image), label) for image, label in given.items()})
        expected = {each.id: ledger.label_of(each.id) or each.proposal for each in batch.answers if each.id in given}
        if given:
            ledger.record(given)
        step.skipped = [image for image in batch.skip if not ledger.skipped[image]]
        ledger.skipped[list(given)], ledger.skipped[step.skipped] = False, True
        for image, label in given.items():
            if label is None:
                self._payoff.forget([image])
            elif batch.asked and (before := expected[image]):
                self._payoff.note_answer(image, label != ledger.current_name(before))
        if step.answers or step.skipped:
            self._steps.append(step)
        return Outcome([answer.id for answer in batch.answers], conflicts)

    def rename(self, tab: str, old: str, new: str, merge: bool) -> None:
        before = self.ledger.plan.renamed
        (self.ledger.merge_classes if merge else self.ledger.rename_class)(old, new)
        self._steps.append(_Step(tab, renamed=(before, self.ledger.plan.renamed)))

    def can_undo(self, tab: str) -> bool:
        return self._last_of(tab) is not None

    def undo(self, tab: str) -> Outcome:
        """Reverses that tab's last step, except where another tab has since answered otherwise."""
        if (position := self._last_of(tab)) is None:
            raise UserError("there is nothing to undo. Answers from before the last save can only be changed.")
        ledger, step = self.ledger, self._steps[position]
        if step.renamed and position != len(self._steps) - 1:
            del self._steps[position]
            raise UserError("another tab has used the changed classes since, so they stay as they are.")
        if step.renamed:
            ledger.adopt(replace(ledger.plan, renamed=step.renamed[0]))
        restored = {image: old for image, (old, new) in step.answers.items() if ledger.answer_of(image) == new}
        if restored:
            ledger.record(restored)
        ledger.skipped[step.skipped] = False
        self._payoff.forget(restored)
        del self._steps[position]
        return Outcome([*step.answers, *step.skipped], [image for image in step.answers if image not in restored])

    def require(self, image: int) -> None:
        if not 0 <= image < len(self.ledger.paths) or self.ledger.labels[image] == GONE:
            raise DataError(f"this run has no image number {image}. Reload the page.")

    def _last_of(self, tab: str) -> int | None:
        return next((n for n in reversed(range(len(self._steps))) if self._steps[n].tab in (tab, None)), None)
