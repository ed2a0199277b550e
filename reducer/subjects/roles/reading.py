"""How to read what a runtime says, in our own runs and in the user's log."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from reducer.base.failure import Failure
from reducer.subjects.messages import MessageReader
from reducer.subjects.roles.running import Options


@dataclass(frozen=True)
class LogReading:
    """What a backend finds in the user's log."""

    certainty: int  # Of the backends that find a failure, the highest is chosen.
    failure: Failure | None
    options: Options = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)  # By keyword of the API, and `model`.
    notes: Sequence[str] = ()
    typed: bool = True  # The options are from the user's own command line, and not defaults that a tool printed.
    refused: Sequence[str] = ()  # The settings in the log that we cannot reproduce.
    override: str = ""  # The flag that replaces all of its settings.
    default_shapes: str = ""  # What its program chose for the inputs that were given no shape, as in --shapes.


class Reading:
    """By default its messages are read like any runtime's, and no log is known as its own."""

    messages: MessageReader = MessageReader()
    logs_errors: bool = False  # The whole message is in its log, and not in the exception.

    def read_log(self, text: str) -> LogReading | None:
        return None
