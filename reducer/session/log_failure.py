"""The failure in the user's log, and how to know it again."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from reducer.base.failure import Failure
from reducer.graph.case import Case
from reducer.oracle.signature import Signature
from reducer.session.logs import read_log
from reducer.session.session import Session

_MOST_LINES = 20
_NUMBER = re.compile(r"(?<![\w./])\d{2,4}(?![\w/]|\.\w)")


@dataclass(frozen=True)
class LogFailure:
    signature: Signature

    @classmethod
    def read(cls, session: Session, case: Case) -> LogFailure | None:
        """None without a log, or if it shows no failure."""
        path, messages = session.settings.from_log, session.subject.messages
        if path is None or not (failure := read_log(path, session.subject.runtime)[1].failure):
            return None
        return cls(Signature.of(failure, case, messages))

    @property
    def sizes(self) -> list[int]:
        """That the message holds or, since it may hold an index, implies. The largest comes first."""
        numbers = map(int, _NUMBER.findall(self.signature.messages.cause(self.signature.failure.message)))
        return sorted({size for number in numbers for size in (number, number + 1)}, reverse=True)

    def is_like(self, failure: Failure | None, case: Case) -> bool:
        # Nothing marks where a message ends and the user's own output begins.
        logged = self.signature.failure
        lines = logged.message.splitlines()
        shorter = [replace(logged, message="\n".join(lines[:count])) for count in range(1, len(lines))[:_MOST_LINES]]
        readings = (replace(self.signature, failure=each) for each in (logged, *shorter))
        return failure is not None and any(reading.reads_like(failure, case) for reading in readings)
