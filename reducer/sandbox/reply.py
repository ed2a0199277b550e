"""How one job ended."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from reducer.base.enums import StrEnum
from reducer.base.failure import Stage
from reducer.sandbox.worker.protocol import Result

_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|bad_alloc|MemoryError|Failed to allocate|Unable to allocate|ALLOC_FAILED", re.IGNORECASE
)


class Status(StrEnum):
    OK = "ok"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    CANCELLED = "cancelled"


@dataclass
class Reply:
    status: Status
    stage: Stage = Stage.WORKER
    code: str = ""  # The exception's type, or the signal's name.
    message: str = ""
    log: str = ""
    signal: int | None = None
    frames: list[str] = field(default_factory=list)
    result: Result = field(default_factory=Result)
    stages: dict[Stage, float] = field(default_factory=dict)  # Seconds.

    @property
    def seconds(self) -> float:
        return sum(self.stages.values())

    @property
    def ran_out_of_memory(self) -> bool:
        if self.status in (Status.ERROR, Status.CRASH):
            return mentions_memory(self.code + self.message + self.log[-2000:])
        return self.status is Status.MEMORY


def mentions_memory(text: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(text))
