"""How to read TensorRT's errors. A failed call returns nothing, and the reason is only in the log."""

from __future__ import annotations

import re

from reducer.backends.cuda.common import CudaMessages
from reducer.base.failure import Failure, Kind, Stage
from reducer.subjects.messages import clip

_NEXT_ENTRY = r"(?=^\[TRT\] |^\[[EW!]\] |^Internal Error: |\Z)"
_LOGGED_ERROR = re.compile(rf"^\[TRT\] \[[EF]\] ([\s\S]*?){_NEXT_ENTRY}", re.MULTILINE)
_MYELIN_ERROR = re.compile(rf"^Internal Error: ([\s\S]*?){_NEXT_ENTRY}", re.MULTILINE)
_CODE = re.compile(r"Error Code (\d+)")
_WRAPPERS = re.compile(r"^IBuilder::\w+: |\(cudaError 35[^)]*\)")


class TensorRTMessages(CudaMessages):
    varying = r"""\S*-\(\w+\[[\s\S]*  # Myelin lists every operand with its layout,
        | (?<=\w\ =\ )\w+\(\S+(?:,\ \S+)*\)$  # and quotes an operation with its operands.
        | (?<=with\ name:\ ).*?(?=\ and\ operator:) | (?:(?<=node\ \()|(?<=Node\ \())[^()\n]*
        | \{ForeignNode\[.*?\]\} | \(Unnamed\ Layer\*\ \d+\)(?:\ \[\w+\])?\w*
    """
    invented_names = r"ONNXTRT_|node_of_|__my"
    logged_line = r"\[TRT\] "
    chatter = r"^\[[\d/]+-[\d:]+\] (?:\[TRT\] \[[IV]\] .*\n?)?"
    refusals = r"API Usage Error|OutOfMemory"
    internal_errors = r"internal.error|MyelinCheck|CHECK\("
    vague = r"Could not find any implementation|myelin_graph\.h|logged no error|No results returned"
    profile_errors = r"profile|API Usage Error|kMAX|kMIN"

    def error(self, stage: Stage, exception: str, message: str, log: str) -> Failure | None:
        if stage is not Stage.PARSE:
            if logged := _LOGGED_ERROR.search(log):
                message = logged[1]
            elif stage is Stage.RUN and not self.is_device_fault(message):
                return None
            elif stage is Stage.BUILD:
                message = f"TensorRT logged no error: {message}"
        found = _CODE.search(message)
        # TensorRT cuts off the message that it logs, and wraps it. Myelin's own is whole and specific.
        earliest = _MYELIN_ERROR.search(log)
        message = _WRAPPERS.sub("", earliest[1] if earliest else message).strip()
        return Failure(Kind.ERROR, stage, found[0] if found else "", found and int(found[1]), clip(message), log=log)

    def may_be_cut_off(self, failure: Failure) -> bool:
        return failure.number is not None
