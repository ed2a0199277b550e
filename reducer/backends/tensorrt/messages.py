"""How to read TensorRT's errors. A failed call returns nothing, and the reason is only in the log."""

from __future__ import annotations

import re
from collections.abc import Iterator

from reducer.backends.cuda_support.common import CudaMessages
from reducer.base.failure import Failure, Kind, Stage
from reducer.subjects.messages import Refusal, clip

_NEXT_ENTRY = r"(?=^\[TRT\] |^\[[EWIV!]\] |^Internal Error: |^&&&& |^Traceback |\Z)"
_LOGGED_ERROR = re.compile(rf"^\[TRT\] \[[EF]\] ([\s\S]*?){_NEXT_ENTRY}", re.MULTILINE)
_MYELIN_ERROR = re.compile(rf"^Internal Error: ([\s\S]*?){_NEXT_ENTRY}", re.MULTILINE)
_CODE = re.compile(r"Error Code (\d+)")
_WRAPPERS = re.compile(r"^\d+: (?=\[)|^IBuilder::\w+: |\(cudaError 35[^)]*\)")
# The build goes on after these.
HARMLESS = re.compile(r"Skipping tactic|driver version is insufficient|cudaError 35\b|Requested amount of GPU memory")
# Running out of memory for one tactic is logged as an error, and the warning that it was skipped comes after it.
_SKIPPED = re.compile(
    r"(?:^\[TRT\] \[E\] .*(?:OutOfMemory|out of memory).*\n(?:(?!\[TRT\] \[E\] |.*Skipping tactic).*\n){0,8})+"
    r"(?=.*Skipping tactic)",
    re.MULTILINE,
)
_FROM_PARSER = re.compile(
    r"(\S*/)?(ModelImporter|parsers/onnx\S*)\.cpp|While parsing node|--- (Begin|End) node|In node -?\d+"
)
_PARSED_NODE = re.compile(r'While parsing node number (?P<number>-?\d+) \[(?P<op>\S+) -> "(?P<output>.*)"\]')
_PARSER_REASON = re.compile(r"ERROR: \S+ In function (\w+):\s+\[\d+\] ([\s\S]*)")
_FUSED_NAME = re.compile(r"PWN\([^()]*\)|\(Unnamed Layer\* \d+\)(?: \[\w+\])?\w*")


class TensorRTMessages(CudaMessages):
    varying = r"""\S*-\(\w+\[[\s\S]*  # Myelin lists every operand with its layout,
        | (?<=\w\ =\ )\w+\(\S+(?:,\ \S+)*\)$  # and quotes an operation with its operands.
        | (?<=with\ name:\ ).*?(?=\ and\ operator:) | (?:(?<=node\ \()|(?<=Node\ \())[^()\n]*
        | \{ForeignNode\[.*?\]\} | (?<=implementation\ for\ node\ )[^\n]*?(?=\.\)|\.$|\.?\ In\ \w+\ at)
    """
    boilerplate = r"""Error\ Code\ \d+:\ (?:Internal\ Error|API\ Usage\ Error|Myelin)\ \( | Error\ Code\ \d+:
        | MyelinCheckException: | In\ node\ -?\d+\ [^\n]*?\(\w+\):
        | \[checkMacros\.cpp::catchCudaError[^\n]*?\.cpp:\d+\ (?:\(cudaError\ 35[^)]*\))?\)  # For want of a GPU.
    """
    invented_names = r"ONNXTRT_|node_of_|__my"
    logged_line = r"\[TRT\] "
    entry_start = r"(?:\[[\d/]+-[\d:]+\] )?\[(?:[EFWIV!]|TRT|TensorRT)\] |&&&& |[A-Z]+: \[TRT\]: "
    chatter = r"^\[[\d/]+-[\d:]+\] (?:\[TRT\] \[[IV]\] .*\n?)?"
    refusals = (
        r"API Usage Error|OutOfMemory|must be a build.time constant|Plugin not found|not configured in the builder"
    )
    misuse = r"API Usage Error"
    internal_errors = r"internal.error|MyelinCheck|CHECK\("
    vague = r"Could not find any implementation|myelin_graph\.h|logged no error|No results returned"
    profile_errors = r"profile|API Usage Error|kMAX|kMIN"

    def error(self, stage: Stage, exception: str, message: str, log: str) -> Failure | None:
        """The first error that matters is the cause, and what follows are its consequences."""
        logged = self.causes(log)
        if stage is Stage.PARSE:
            # The parser mostly quotes the error that stopped it, but may only report what became of that.
            cause = next((text for text in logged if _CODE.search(text)), "")
            message = cause if cause and not _CODE.search(message) and self._is_consequence(message) else message
        elif logged:
            message = logged[0]
        elif stage is Stage.BUILD and exception in ("RuntimeError", "MemoryError"):
            message = f"TensorRT logged no error: {message}"
        elif not re.search(self.fatal_errors, message):
            return None
        found = _CODE.search(message)
        # TensorRT cuts off the message that it logs, and wraps it. Myelin's own is whole and specific.
        earliest = _MYELIN_ERROR.search(log)
        message = _WRAPPERS.sub("", earliest[1] if earliest else message).strip()
        return Failure(Kind.ERROR, stage, found[0] if found else "", found and int(found[1]), clip(message), log=log)

    def causes(self, log: str) -> list[str]:
        """The errors that TensorRT itself logged and did not get over."""
        logged = filter(str.strip, _LOGGED_ERROR.findall(_SKIPPED.sub("", log)))
        return [text for text in logged if not (HARMLESS.search(text) or _FROM_PARSER.match(text))]

    def parser_errors(self, log: str) -> list[str]:
        return [text for text in _LOGGED_ERROR.findall(log) if _FROM_PARSER.match(text)]

    def refused(self, failure: Failure, log: str) -> list[Refusal]:
        """The parser logs each node that it refuses, and then why. The builder names a layer after its node."""
        if failure.stage is not Stage.PARSE:
            layer = re.search(r"\bnode_of_(\S+?)(?:_OutputLayer)?:? ", failure.message)
            refuses = layer and self.refuses_in_words(failure)
            return [Refusal(self.cause(failure.message), output=layer[1])] if layer and refuses else []
        found = []
        for node, reason in self._parser_reasons(log):
            text = " ".join(reason[2].split())
            text = f"UNSUPPORTED_NODE, from {reason[1]}" if text == "false" else self.cause(text)
            # For a node in a body it names the outermost node, but the function is that of the inner one.
            op = re.sub(r"^(check|import)", "", reason[1])
            found += [Refusal(text, op, output=node["output"])] if node else []
        return found

    def parser_summaries(self, log: str) -> list[str]:
        """One line for each error that the parser logged over several entries. No release logs its own summary."""
        summaries = []
        for node, reason in self._parser_reasons(log):
            where = f"In node {node['number']} with name: {node['output']} and operator: {node['op']} " if node else ""
            summaries.append(f"{where}({reason[1]}): {reason[2].strip()}")
        return summaries

    def _parser_reasons(self, log: str) -> Iterator[tuple[re.Match[str] | None, re.Match[str]]]:
        node = None
        for entry in self.parser_errors(re.sub(self.chatter, "", log, flags=re.MULTILINE)):
            node = _PARSED_NODE.search(entry) or node
            if reason := _PARSER_REASON.search(entry):
                yield node, reason
                node = None

    def hint(self, failure: Failure) -> str:
        """Myelin's own message names no node, and the entry that wraps it does."""
        named = [text.replace("...", " ") for text in _LOGGED_ERROR.findall(failure.log) if not HARMLESS.search(text)]
        return "\n".join([failure.message.replace("...", " "), *named[:12]])

    def may_be_cut_off(self, failure: Failure) -> bool:
        return failure.number is not None

    def without_nested_names(self, message: str) -> str:
        while (shorter := _FUSED_NAME.sub("0", message)) != message:
            message = shorter
        return message

    def _is_consequence(self, message: str) -> bool:
        return bool(re.search(r"std::\w+|Invalid Node|INVALID_NODE|Assertion failed: (\S*[lL]ayer|\w+Ptr)\b", message))
