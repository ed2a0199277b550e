"""How to read onnxruntime-web's errors."""

from __future__ import annotations

import re
from dataclasses import replace

from reducer.backends.ort.messages import OrtMessages
from reducer.base.failure import Failure, Kind, Stage
from reducer.sandbox.reply import Reply
from reducer.subjects.messages import clip

_WRAPPERS = re.compile(r"^(?:Can't create a session|failed to call OrtRun\(\))\. ERROR_CODE: (\d+), ERROR_MESSAGE: ")
_NOT_IMPLEMENTED = 9
_PAGE_CRASH = "exit status 70"


class WebMessages(OrtMessages):
    # A kernel's label holds its node's name, which may be one that the runtime has made up.
    varying = rf"{OrtMessages.varying} | \[(?:Invalid\ )?\w+\ [^\]\n]*\]"
    boilerplate = rf"{OrtMessages.boilerplate} | \[WebGPU\]\ Kernel\ \".*?\"\ failed\.\ (?:\w*Error:)? | Error:\ "
    refusals = rf"{OrtMessages.refusals}|without 'f16' extension|requires f16|ShaderF16"
    fatal_errors = r"device is lost"

    def failure(self, reply: Reply) -> Failure | None:
        found = super().failure(reply)
        is_page = found and found.code == _PAGE_CRASH
        return replace(found, code=f"page crash, {_PAGE_CRASH}") if found and is_page else found

    def error(self, stage: Stage, exception: str, message: str, log: str) -> Failure | None:
        number = int(found[1]) if (found := _WRAPPERS.match(message)) else None
        code = "NOT_IMPLEMENTED" if number == _NOT_IMPLEMENTED else "Error"
        return Failure(Kind.ERROR, stage, code, number, clip(_WRAPPERS.sub("", message).strip()), log=log)

    def is_admission(self, failure: Failure) -> bool:
        """No runtime means to write a shader that does not compile."""
        broken = re.match(r"The shader of .* does not compile|The WebAssembly module has crashed", failure.message)
        return bool(broken and not self.refuses_in_words(failure)) or super().is_admission(failure)
