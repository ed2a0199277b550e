"""How to read ONNX Runtime's errors."""

from __future__ import annotations

import re

from reducer.backends.cuda.common import CudaMessages
from reducer.backends.tensorrt.messages import TensorRTMessages
from reducer.base.failure import Failure, Kind, Stage
from reducer.subjects.messages import clip

_CODE = re.compile(r"\[ONNXRuntimeError\] : (\d+) : (\w+)")
_WRAPPERS = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Failed to load model with error: "
    r"|\s+Stacktrace:[\s\S]*"
)


class OrtMessages(CudaMessages):
    varying = r"(?<=with\ name:\ ).*?(?=\ and\ operator:) | (?:(?<=node\ \()|(?<=Node\ \()|(?<=arg\ \())[^()\n]*"
    invented_names = r"_inlfunc_|_if_"
    chatter = r"^.*\[[IV]:onnxruntime.*\n?"
    refusals = r"NOT_IMPLEMENTED|Could not find an implementation|ValidateOpsetForDomain"
    vague = r"is not a graph input"
    model_refusals = r"IR version|official support for domain|only \*guarantees\* support"

    def error(self, stage: Stage, exception: str, message: str, log: str) -> Failure | None:
        found = _CODE.search(message)
        code, number = (found[2], int(found[1])) if found else (exception, None)
        return Failure(Kind.ERROR, stage, code, number, clip(_WRAPPERS.sub("", message).strip()), log=log)


class OrtTensorRTMessages(OrtMessages):
    varying = f"{OrtMessages.varying}\n|{TensorRTMessages.varying}"
    invented_names = f"{OrtMessages.invented_names}|{TensorRTMessages.invented_names}"
    refusals = f"{OrtMessages.refusals}|{TensorRTMessages.refusals}"
    vague = f"{OrtMessages.vague}|{TensorRTMessages.vague}"
