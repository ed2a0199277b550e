"""How to read OpenVINO's errors."""

from __future__ import annotations

import re

from reducer.base.failure import Failure, Kind, Stage
from reducer.subjects.messages import MessageReader, Refusal, clip

# Each layer that an exception passes through adds a line.
_WRAPPERS = re.compile(
    r"Exception from \S+:\d+:\s*|Check 'false' failed at \S+:\d+:\s*|FrontEnd API failed with \w+:\s*"
    r"|Model wasn't fully converted\.(?: Failed operations detailed log:)?\s*"
)
_NO_RULE = re.compile(
    r"(No conversion rule found for operations|OpenVINO does not support the following ONNX operations): (.*)"
)
_FAILED = re.compile(r"^-- (\S+) with a message:\n(.*?)(?=^-- \S+ with a message:|^Summary:|\Z)", re.M | re.S)
_ONNX_NODE = re.compile(r"While validating ONNX node '<Node\((?P<op>\w+)\): (?P<name>.*?)>':")
_PLUGIN_NODE = re.compile(r"(?P<op>\w+) (?:operation .*Operation name: |node with name ')(?P<name>[^'\n]+)")


class OpenVinoMessages(MessageReader):
    varying = r"""(?<=While\ validating\ node\ )'.*'(?=\ with\ friendly_name) | (?<=END:\ node:\ ).*?(?=\ CALLBACK)
        | (?<=Operation\ name:\ ).* | (?<=\ Node:\ ).*
    """
    boilerplate = r"""While\ validating\ (?:ONNX\ )?node\ '.*': | Check\ '.*?'\ failed\ at\ \S+ | END:\ node:.*?THROWN:
        | --\ \S+\ with\ a\ message: | Summary:\s+--\ Conversion\ is\ failed\ for:.* | Summary:\s+-- | Unexpected:
    """
    refusals = r"No conversion rule found|doesn't support|needs to be known|NotImplemented"

    def error(self, stage: Stage, exception: str, message: str, log: str) -> Failure | None:
        """Its reader reports every operator that it cannot convert. The first is the failure, and the log has all."""
        text = re.sub(r"\n\n+", "\n", _WRAPPERS.sub("", message)).strip() or message
        if reasons := _reasons(text):
            log = clip(f"{log}\n{text}".strip())
        return Failure(Kind.ERROR, stage, exception, None, clip(reasons[0][1] if reasons else text), log=log)

    def refused(self, failure: Failure, log: str) -> list[Refusal]:
        if failure.stage is Stage.PARSE:
            node = _ONNX_NODE.search(failure.message)  # Old releases give no summary.
            reasons = _reasons(failure.log) or ([(node["op"], failure.message)] if node else [])
            return [self._refusal(op, text) for op, text in reasons]
        found = self.is_refusal(failure) and _PLUGIN_NODE.search(failure.message)
        return [Refusal(self.cause(failure.message), found["op"], found["name"], found["name"])] if found else []

    def _refusal(self, op: str, text: str) -> Refusal:
        node = _ONNX_NODE.search(text)
        return Refusal(self.cause(text), op, node["name"], node["name"]) if node else Refusal(self.cause(text), op)


def _reasons(report: str) -> list[tuple[str, str]]:
    """Each operator that was not converted, with why. One with no rule comes first, as it makes its readers fail."""
    lacking = [(words, name) for words, listed in _NO_RULE.findall(report) for name in listed.split(", ")]
    return [
        *((_operator(name), f"{words}: {name}") for words, name in lacking),
        *((_operator(name), text.strip()) for name, text in _FAILED.findall(report)),
    ]


def _operator(name: str) -> str:
    """It writes `Det-18`, `com.example.Op` or `util::SequenceAt`."""
    return re.split(r"\.|::", re.sub(r"-\d+$", "", name))[-1]
