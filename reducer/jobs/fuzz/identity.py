"""When are two findings one bug? Different bugs can share a message, and one bug can have many."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Kind
from reducer.bundle import wording
from reducer.bundle.report import Report, Status, failure_in, parse_report
from reducer.graph.case import Case
from reducer.jobs.fuzz.needs import EMPTY, EXTREME, FOLDING, STRINGS, circumstances, is_one_node, traits
from reducer.subjects.backend import Backend
from reducer.subjects.messages import MessageReader

# Operators that a repro often needs only to carry a tensor to the one at fault.
_CARRIERS = frozenset({"Identity", "Cast", "Constant", "Abs", "Neg", "Tanh", "Clip", "Shape"})
# Runtimes implement each of these groups with shared code.
_FAMILIES = {
    "reduction": r"Reduce.*|ArgM..|Global.*Pool",
    "pooling": r"(Max|Average|Lp)Pool",
    "convolution": r"(QLinear)?Conv(Integer)?",
    "product": r"Gemm|(QLinear)?MatMul(Integer)?",
    "recurrence": r"RNN|GRU|LSTM",
    "softmax": r"(Log)?Softmax|Hardmax",
    "normalisation": r".*Normalization",
    "indexing": r"(Gather|Scatter).*",
    "quantisation": r"(Dynamic|De)?[Qq]uantizeLinear",
    "window": r".*Window",
    "conversion": r"Cast(Like)?",
    "reshaping": r"Reshape|Flatten|Squeeze|Unsqueeze|Transpose|Expand|Tile|Slice|Concat|Split",
    "arithmetic": r"Add|Sub|Mul|Div|Mod|Pow|Sum|Mean|Max|Min|Clip|Abs|Neg|Sign|Relu|PRelu|Where|Equal|(Greater|Less).*"
    r"|And|Or|Xor|Not|Bit.*",
}
_EDGES = frozenset({EMPTY, EXTREME, FOLDING, STRINGS})
_GIST_WORDS = 14


@dataclass(frozen=True)
class Bug:
    failure: Failure
    ops: tuple[str, ...]  # Of the reduced graph.
    optimisers: frozenset[str] = frozenset()  # Disabling one of these cures it.
    needs: frozenset[str] | None = None  # It passes without any one of these traits. None if that was not measured.

    @classmethod
    def of(cls, report: Report) -> Bug:
        named = report.get("optimisers") or (report["explanation"]["optimisers"] if "explanation" in report else [])
        needs = frozenset(report["needs"]) if "needs" in report else None
        return cls(failure_in(report), tuple(report["reduced"]["ops"]), frozenset().union(*named), needs)

    @property
    def core(self) -> frozenset[str]:
        return core_of(self.ops)

    @property
    def pattern(self) -> frozenset[str]:
        """Where no cure names the fusion, any operator that computes may tell one from another."""
        return frozenset(self.ops) - {"Identity", "Cast", "Constant"} or self.core

    @property
    def is_one_node(self) -> bool:
        return sum(op != "Constant" for op in self.ops) <= 1


class Likeness:
    """Compares the bugs of one backend, whose messages and optimisers it must know."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._messages = backend.messages

    def is_same(self, first: Bug, second: Bug) -> bool:
        a, b = first.failure, second.failure
        cured = bool(first.optimisers and second.optimisers)
        if cured and not self.share_a_cure(first, second):
            return False
        if cured and a.kind is b.kind is Kind.ERROR and first.core == second.core:
            return True  # Whoever meets a broken graph first says so in its own words.
        if symptom(a) != symptom(b):
            return False
        if self._is_specific(a) or self._is_specific(b):
            ops = {*first.ops, *second.ops}
            return self.reads_alike(a, b, ops=ops) or (
                not cured and first.core == second.core and _equal(first, second)
            )
        if first.core == second.core and (a.stops_the_run or (_may_need_less(first, second) and not a.wrong_values)):
            return True
        # What mangles strings, or an empty tensor's shape, is mostly code that all operators share.
        shared = (first.needs or frozenset()) & (second.needs or frozenset())
        if not cured and (STRINGS in shared or (EMPTY in shared and not a.wrong_values)):
            return True
        if cured:
            return _overlap(_families(first.core), _families(second.core), 2) and _need_alike(first, second)
        if first.is_one_node != second.is_one_node:
            return first.core == second.core and _equal(first, second)
        if not first.is_one_node:
            return _overlap(first.pattern, second.pattern, 3) and _need_alike(first, second)
        related = _families(first.core) == _families(second.core) and bool(first.needs and second.needs)
        return (first.core == second.core or related) and _need_alike(first, second)

    def share_a_cure(self, first: Bug, second: Bug) -> bool:
        ours, theirs = (set(map(self._backend.optimiser_family, bug.optimisers)) for bug in (first, second))
        return not ours.isdisjoint(theirs)

    def explains(self, bug: Bug, failure: Failure, case: Case) -> bool:
        """Whether an unreduced failure is this bug again, as far as can be told without running anything."""
        if not bug.failure.in_outputs or not failure.in_outputs:
            if not self.reads_alike(bug.failure, failure, case.names, case.ops.union(bug.ops)):
                return False
            if self._is_specific(failure):
                return True
        if bug.optimisers:
            return _families(bug.core) <= _families(case.ops)
        if is_one_node(case) and (symptom(bug.failure) != symptom(failure) or not bug.needs or not bug.is_one_node):
            return False  # It takes few runs to know.
        return bug.pattern <= case.ops and (bug.needs or set()) <= {*traits(case), *circumstances(case)}

    def reads_alike(self, a: Failure, b: Failure, names: Collection[str] = (), ops: Collection[str] = ()) -> bool:
        if (symptom(a), a.frames[:1]) != (symptom(b), b.frames[:1]):
            return False
        return gist(self._messages, a, names, ops) == gist(self._messages, b, names, ops)

    def _is_specific(self, failure: Failure) -> bool:
        said = failure.stops_the_run and bool(failure.message) and not self._messages.is_vague(failure.message)
        return bool(failure.frames) or said


def gist(messages: MessageReader, failure: Failure, names: Collection[str], ops: Collection[str]) -> list[str]:
    """The start of the message's own words, without types and operators: one bug mostly shows for several."""
    if failure.in_outputs:
        return []
    found = messages.words(messages.cause(failure.message), names, ())
    typed = r"(?i)k?(u?int|b?float|double|half|bool|bf|fp?|[iu])\d*(_t)?"
    return [word for word in found if word not in ops and not re.fullmatch(typed, word)][:_GIST_WORDS]


def core_of(ops: Iterable[str]) -> frozenset[str]:
    found = frozenset(ops)
    return found - _CARRIERS or found - {"Constant"} or found


def read_bugs(folder: Path) -> dict[Path, Report]:
    """The verified bundles in a folder, or the folder itself if it is one."""
    if not folder.is_dir():
        raise ReducerError(f"{folder} is not a folder of findings")
    found = {}
    for path in sorted([*folder.glob("report.json"), *folder.glob("*/report.json")]):
        report = parse_report(path.read_bytes(), str(path))
        if report["status"] is Status.VERIFIED:
            found[path.parent] = report
    return found


def is_of(report: Report, backend: Backend) -> bool:
    """Whether a bundle is about this backend, or one that shares its code."""
    theirs = wording.backend_of(report)
    return theirs is None or theirs.product == backend.product


def symptom(failure: Failure) -> tuple[str, ...]:
    """Its kind. Garbage may read as NaN, and a wild access may end in any signal."""
    if failure.kind is Kind.NAN or failure.wrong_values:
        return (Kind.MISMATCH,)
    return (failure.kind, failure.stage, "" if failure.kind is Kind.CRASH else failure.code)


def _families(ops: Iterable[str]) -> frozenset[str]:
    return frozenset(next((name for name, members in _FAMILIES.items() if re.fullmatch(members, op)), op) for op in ops)


def _overlap(a: frozenset[str], b: frozenset[str], least: int) -> bool:
    """One pattern holds the other, or they differ in one place of at least so many."""
    return a <= b or b <= a or (len(a - b) == len(b - a) == 1 and len(a) >= least)


def _may_need_less(*bugs: Bug) -> bool:
    """No experiment takes an empty tensor away, so it may be there by chance."""
    return any(EMPTY in (bug.needs or ()) for bug in bugs)


def _equal(first: Bug, second: Bug) -> bool:
    return first.needs is None or second.needs is None or first.needs == second.needs


def _need_alike(first: Bug, second: Bug) -> bool:
    """A trait may be needed by chance, so one list may hold the other. An empty list is in no other."""
    if first.needs is None or second.needs is None or first.needs == second.needs:
        return True
    fewer, more = sorted([first.needs, second.needs], key=len)
    return (
        bool(fewer or not (first.is_one_node and second.is_one_node)) and fewer < more and not (more - fewer) & _EDGES
    )
