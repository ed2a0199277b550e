"""The failure in the user's log, and how to know it again."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from reducer.base.failure import Failure
from reducer.graph.case import Case
from reducer.oracle.signature import Signature
from reducer.session.logs import read_log
from reducer.session.session import Session
from reducer.subjects.backend import LogReading

_MOST_LINES = 20
_NUMBER = re.compile(r"(?<![\w./])\d{2,4}(?![\w/]|\.\w)")


@dataclass(frozen=True)
class LogFailure:
    signature: Signature
    read_log: Callable[[str], LogReading | None]

    @classmethod
    def read(cls, session: Session, case: Case) -> LogFailure | None:
        """None without a log, or if it shows no failure."""
        path, messages = session.settings.from_log, session.subject.messages
        if path is None:
            return None
        runtime, reading = read_log(path, session.subject.runtime)
        if reading.failure is None:
            return None
        return cls(Signature.of(reading.failure, case, messages), runtime.backend.read_log)

    @property
    def sizes(self) -> list[int]:
        """That the message holds or, since it may hold an index, implies. The largest comes first."""
        numbers = map(int, _NUMBER.findall(self.signature.messages.cause(self.signature.failure.message)))
        return sorted({size for number in numbers for size in (number, number + 1)}, reverse=True)

    def is_like(self, failure: Failure | None, case: Case) -> bool:
        """A runtime may word one error differently in its log and in its exception, so our log is read too."""
        if failure is None:
            return False
        as_logged = (reading := self.read_log(failure.log)) and reading.failure
        ours = [failure, *([as_logged] if as_logged and as_logged.kind is failure.kind else [])]
        # Nothing marks where a message ends and the user's own output begins.
        logged = self.signature.failure
        lines = logged.message.splitlines()
        shorter = [replace(logged, message="\n".join(lines[:count])) for count in range(1, len(lines))[:_MOST_LINES]]
        readings = (replace(self.signature, failure=each) for each in (logged, *shorter))
        return any(reading.reads_like(each, case) for reading in readings for each in ours)
