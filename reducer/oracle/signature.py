"""What "fails in the same way" means."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reducer.base.failure import ONLY_WHEN_ASKED, Difference, Failure, Kind, Wrong
from reducer.graph.case import Case
from reducer.oracle.complaint import exception_in, last_line
from reducer.subjects.messages import HIDDEN, HIDDEN_NAME, MessageReader, names_in
from reducer.subjects.observation import Observation

_FRAMES = 2
# A message that the runtime cut off is compared as far as it goes, if this many words are left.
_ENOUGH_WORDS = 24
# A candidate's mismatch must be this large, or half as large as the original's if that is less.
_SIGNIFICANT = Difference("", error=0.02, severity=4.0, fraction=0.02)


@dataclass(frozen=True)
class Filter:
    """The user's own demands on a failure."""

    kind: Kind | None = None
    patterns: Sequence[re.Pattern[str]] = ()
    codes: Sequence[int] = ()
    ignored_codes: Sequence[int] = ()
    same_last_line: bool = False  # For a check whose exit status alone does not tell the failure from others.

    def admits(self, failure: Failure) -> bool:
        kinds = {None, failure.kind}
        if failure.kind is Kind.NAN and failure.code == Wrong.FINITE_ON_REFERENCE:
            kinds.add(Kind.MISMATCH)
        if failure.kind is Kind.CHECK:
            kinds.add(Kind.CRASH if failure.by_signal or failure.by_exception else Kind.ERROR)
        numbers = {failure.number}
        if failure.by_signal and failure.number:
            numbers |= {-failure.number, 128 + failure.number}  # As Python and as a shell report a signal.
        text = "\n".join([failure.code, failure.message, failure.log])
        return (
            self.kind in kinds
            and numbers.isdisjoint(self.ignored_codes)
            and (not self.codes or not numbers.isdisjoint(self.codes))
            and (not self.patterns or any(pattern.search(text) for pattern in self.patterns))
        )

    def select(self, observation: Observation) -> Failure | None:
        admitted = [failure for failure in observation.failures if self.admits(failure)]
        return next((f for f in admitted if f.kind == self.kind), admitted[0] if admitted else None)


@dataclass(frozen=True)
class Signature:
    failure: Failure
    names: frozenset[str]  # Of the model that showed the failure.
    ops: frozenset[str]
    messages: MessageReader
    demands: Filter = Filter()
    significant: bool = True  # Keep a mismatch from drifting towards rounding noise.

    @classmethod
    def of(
        cls,
        failure: Failure,
        case: Case,
        messages: MessageReader,
        demands: Filter | None = None,
        significant: bool = True,
    ) -> Signature:
        names = case.names if failure.stops_the_run or failure.kind is Kind.CHECK else frozenset()
        return cls(failure, names, case.ops, messages, demands or Filter(), significant)

    def find(self, observation: Observation, case: Case) -> Failure | None:
        return next((failure for failure in observation.failures if self.matches(failure, case)), None)

    def matches(self, other: Failure, case: Case) -> bool:
        first, messages = self.failure, self.messages
        if case.original and other.code == Wrong.DTYPE != first.code:
            return False  # The cut has ended the two models on different sides of a Cast.
        if case.original and first.in_outputs and other.in_outputs and first.kind is not other.kind:
            # Where two models first part, NaN may be what ends as wrong values, and the reverse.
            return self.demands.admits(other) and (not other.wrong_values or self._is_significant(other.difference))
        if (other.kind, other.stage) != (first.kind, first.stage) or not self.demands.admits(other):
            return False
        if first.kind in ONLY_WHEN_ASKED:
            return other.code == first.code
        if first.kind is Kind.MISMATCH:
            # A wrong shape upstream explains wrong values downstream, but not the other way round.
            if not other.wrong_values:
                return first.code == other.code or (first.wrong_values and other.code != Wrong.DECLARATION)
            return first.wrong_values and self._is_significant(other.difference)
        if first.kind is Kind.CHECK:
            alike = bool(self.demands.codes or other.code == first.code) and first.message in (
                other.message,
                HIDDEN_NAME,
            )
            return alike and self._complains_alike(other, case)
        if (
            self.significant
            and first.difference
            and other.difference
            and first.difference.all_finite > other.difference.all_finite
        ):
            return False
        if messages.is_device_fault(first.message) and messages.is_device_fault(other.message):
            return True
        if first.code not in (other.code, HIDDEN_NAME) or first.kind in (Kind.NAN, Kind.HANG):
            return other.code == first.code
        if first.frames and other.frames and first.frames[:_FRAMES] != other.frames[:_FRAMES]:
            return False
        # Both messages lose the names of both models, or a word that is also a name would tell them apart.
        names = {*names_in(first.message + "\n" + other.message, self.names | case.names)}
        if HIDDEN.search(first.message):
            return messages.fits(first.message, other.message, names, self.ops)
        places = [messages.raised_in(failure.message) for failure in (first, other)]
        if all(places) and places[0] != places[1]:
            return False
        a, b = (messages.words(failure.message, names, self.ops) for failure in (first, other))
        common = min(len(a), len(b)) - 1
        return a == b or (messages.may_be_cut_off(first) and common >= _ENOUGH_WORDS and a[:common] == b[:common])

    def reads_like(self, other: Failure, case: Case) -> bool:
        """For a failure from a log or from another runtime, whose stage, code and stack cannot be compared."""
        first = replace(self.failure, stage=other.stage, frames=())
        if first.kind is Kind.ERROR:
            first = replace(first, code=other.code, number=other.number)
        return replace(self, failure=first).matches(other, case)

    def restated(self, other: Failure) -> Failure:
        """A failure of the runtime inside a wrapper, with the stage and the code that the wrapper would give it."""
        first = self.failure
        other = replace(other, stage=first.stage, frames=())
        return replace(other, code=first.code, number=first.number) if other.kind is Kind.ERROR else other

    @property
    def shown(self) -> str:
        """In the runtime's own words, which may hold the model's names."""
        if self.failure.cost:
            return f"{self.failure.kind}: {self.failure.message}"
        return self._line(" ".join(self.failure.message.split()))

    @property
    def brief(self) -> str:
        """A shorter form of `shown`, for a table's cell."""
        return textwrap.shorten(self._line(self.messages.cause(self.failure.message)), 200, placeholder=" ...")

    def __str__(self) -> str:
        """Masked, so that it reads the same for every model that fails in this way."""
        return self._line(self.messages.readable(self.failure.message, self.names, self.ops))

    def _line(self, text: str) -> str:
        failure = self.failure
        if failure.cost:
            what = "time" if failure.kind is Kind.SLOW else "peak memory"
            return f"{failure.kind}: over {failure.cost.ratio:g} times the reference's {what}"
        if failure.kind is Kind.FALLBACK:
            return f"fallback: {failure.message}"
        if failure.kind is Kind.HANG:
            return f"hang at {failure.stage}"
        if failure.kind is Kind.NAN:
            witness = "a wider run" if failure.difference and failure.difference.finite_in else "the reference"
            return "nan: NaN or Inf from finite inputs" + (f", where {witness} is finite" if failure.code else "")
        if failure.kind is Kind.MISMATCH:
            return f"mismatch: wrong {failure.code}"
        if failure.kind is Kind.CHECK:
            return f"the check fails: {', '.join(filter(None, [failure.code, failure.message]))}"
        code = "" if failure.kind is Kind.ERROR and failure.code in failure.message else failure.code
        where = f"in {failure.frames[0]}" if failure.frames else ""
        return f"{failure.kind} at {failure.stage}: {' '.join(filter(None, [code, where, text]))}"

    def _complains_alike(self, other: Failure, case: Case) -> bool:
        """The user's own pattern takes the place of the message. A report keeps no log to compare with."""
        read = exception_in if self.failure.message else last_line if self.demands.same_last_line else None
        if read is None or self.demands.patterns or (self.failure.message and not self.failure.log):
            return True
        first, second = read(self.failure.log), read(other.log)
        names = {*names_in(first.text + "\n" + second.text, self.names | case.names)}
        a, b = (self.messages.words(each.text, names, self.ops) for each in (first, second))
        return a == b and bool(a or first.place == second.place)

    def _is_significant(self, found: Difference | None) -> bool:
        first = self.failure.difference
        if not (self.significant and first and found):
            return True
        return (
            found.severity >= min(first.severity / 2, _SIGNIFICANT.severity)
            and found.error >= min(first.error / 2, _SIGNIFICANT.error)
            and (not found.stepped or found.fraction >= min(first.fraction / 2, _SIGNIFICANT.fraction))
        )
