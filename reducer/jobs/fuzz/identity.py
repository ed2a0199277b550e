"""When are two findings one bug? Different bugs can share a message, and one bug can have many."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure
from reducer.bundle import wording
from reducer.bundle.report import (
    Report,
    Status,
    failure_in,
    parse_report,
)
from reducer.graph.case import Case
from reducer.subjects.backend import Backend
from reducer.subjects.messages import MessageReader

# Operators that a repro often needs only to carry a tensor to the one at fault.
_CARRIERS = frozenset({"Identity", "Cast", "Constant", "Abs", "Neg", "Tanh", "Clip", "Shape"})


@dataclass(frozen=True)
class Bug:
    failure: Failure
    ops: frozenset[str]  # Of the reduced graph.
    optimisers: frozenset[str] = frozenset()  # Disabling one of these cures it.
    backend: Backend | None = None

    @classmethod
    def of(cls, report: Report) -> Bug:
        named = report.get("optimisers") or (report["explanation"]["optimisers"] if "explanation" in report else [])
        optimisers = frozenset(name for names in named for name in names)
        return cls(failure_in(report), frozenset(report["reduced"]["ops"]), optimisers, wording.backend_of(report))

    @property
    def core(self) -> frozenset[str]:
        return self.ops - _CARRIERS or self.ops

    @property
    def _messages(self) -> MessageReader:
        return self.backend.messages if self.backend else MessageReader()

    @property
    def _families(self) -> set[str]:
        return set(map(self.backend.optimiser_family, self.optimisers) if self.backend else self.optimisers)

    def is_same(self, other: Bug) -> bool:
        alike = _reads_alike(self._messages, self.failure, other.failure)
        if self.optimisers and other.optimisers:
            return bool(self._families & other._families) and (
                alike or self.core <= other.core or other.core <= self.core
            )
        if self.core == other.core:
            return True
        return alike and (_is_specific(self._messages, self.failure) or bool(self.core & other.core))

    def explains(self, failure: Failure, case: Case) -> bool:
        """Whether an unreduced failure is this bug again, as far as can be told without reducing it."""
        return _reads_alike(self._messages, self.failure, failure, case.names) and (
            _is_specific(self._messages, failure) or self.core <= case.ops
        )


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


def _reads_alike(messages: MessageReader, first: Failure, second: Failure, names: frozenset[str] = frozenset()) -> bool:
    if first.difference or second.difference:
        return bool(first.difference and second.difference)
    if (first.kind, first.stage, first.code, first.frames[:1]) != (
        second.kind,
        second.stage,
        second.code,
        second.frames[:1],
    ):
        return False
    a, b = (_gist(messages, failure, names) for failure in (first, second))
    return a == b


def _gist(messages: MessageReader, failure: Failure, names: frozenset[str]) -> list[str]:
    """The start of the message, without types: one bug mostly shows for several."""
    found = messages.words(failure.message, names, ())
    return [word for word in found if not re.fullmatch(r"(?i)k?(u?int|b?float|half|bool|bf|fp?|i)\d*", word)][:14]


def _is_specific(messages: MessageReader, failure: Failure) -> bool:
    return bool(failure.frames) or (
        failure.stops_the_run and bool(failure.message) and not messages.is_vague(failure.message)
    )
