"""How to read a Python tool's exceptions, and what the default reference says of the tool's output."""

from __future__ import annotations

import re

from reducer.backends.ort.messages import OrtMessages
from reducer.base.failure import Failure, Kind, Stage
from reducer.subjects.messages import Refusal, clip

_FRAME = re.compile(r"^  in (\S+), line \d+$", re.MULTILINE)
_FRAMES = 2
_NO_ADAPTER = r"No (?:Adapter|Previous Version|Op registered)\b.*?\b(?:for|of|For) (\w+)"


class ToolMessages(OrtMessages):
    varying = rf"{OrtMessages.varying} | (?<=node\ name:\ )[^)\n]* | (?s:==>\ Context:.*)"
    boilerplate = rf"{OrtMessages.boilerplate} | \w+:\ Assertion\ `.*?`\ failed: | (?s:==>\ Context:.*)"
    refusals = rf"{OrtMessages.refusals}|NotImplementedError|No Adapter|No Previous Version|already converted"
    refusals += r"|(can ?not|unable to) (be )?(convert|downgrade)|must be between"

    def error(self, stage: Stage, exception: str, message: str, log: str) -> Failure | None:
        """A message such as a KeyError's says little, so the place that raised it tells failures apart."""
        frames = tuple(reversed(_FRAME.findall(log)[-_FRAMES:])) if stage is Stage.TRANSFORM else ()
        return Failure(Kind.ERROR, stage, message.partition(":")[0], None, clip(message.strip()), frames, log=log)

    def refuses_in_words(self, failure: Failure) -> bool:
        return failure.stage is not Stage.VALIDATE and super().refuses_in_words(failure)

    def refused(self, failure: Failure, log: str) -> list[Refusal]:
        found = self.is_refusal(failure) and re.search(_NO_ADAPTER, failure.message)
        return [Refusal(self.cause(failure.message), found[1])] if found else []
