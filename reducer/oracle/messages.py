"""Find the message that identifies a failure, and mask what varies between graphs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from reducer.oracle.verdict import Failure
from reducer.sandbox.worker import Reply

_MASK = "\0"
_TOKEN = re.compile(r"[\w/#@$%](?:[\w./:\-+#@$%~]*[\w/])?")
_SOURCE_FILE = re.compile(r"(?:.*/)?(\w+\.(?:cpp|cc|cu|cuh|h|hpp|py))(?:::?\d+|::\w+)*")
_DTYPE = re.compile(r"(?:k?u?int|b?float|mlfloat|complex|bf|fp|[fiu])(?:4|8|16|32|64|128)(?:e\dm\d\w*|_t)?", re.I)
_INVENTED_NAME = re.compile(r"ONNXTRT_|node_of_|__my|_inlfunc_|_if_")
_VARYING = re.compile(
    r"""(?<!\w)'[^'\n]*'(?!\w)|(?<!\w)"[^"\n]*"
    | (?<=hostname=)\S+ | <path> | (?<![\w.])/(?:[\w.+-]+/)+(?![\w.+-]+\.(?:cpp|cc|cu|cuh|h|hpp|py)\b|[\w.+-]+/)[\w.+-]+
    | (?<=with\ name:\ ).*?(?=\ and\ operator:)
    | (?:(?<=node\ \()|(?<=Node\ \()|(?<=arg\ \())[^()\n]*
    | \{ForeignNode\[.*?\]\} | \(Unnamed\ Layer\*\ \d+\)(?:\ \[\w+\])?\w*
    | \[[\w,\ ?*+-]*\] | \{[\w,\ ?*+-]*\}
    | (?<=\w\ =\ )\w+\(\S+(?:,\ \S+)*\)$     # Myelin quotes an operation with its operands.
    """,
    re.VERBOSE | re.MULTILINE,
)
_OPERAND_DUMP = re.compile(r"\S*-\(\w+\[.*", re.DOTALL)  # Myelin lists every operand with its layout.
_WRAPPERS = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Failed to load model with error: "
    r"|^IBuilder::\w+: |\(cudaError 35[^)]*\)|\s+Stacktrace:[\s\S]*"
)
_MYELIN_ERROR = re.compile(r"^Internal Error: ([\s\S]*?)(?=^\[TensorRT |^Internal Error: |\Z)", re.MULTILINE)
_LAST_WORDS = re.compile(r"assert|terminate called|what\(\)|corrupt|free\(\)|malloc|check failed|fatal", re.I)
_ERROR_CODES = re.compile(r"\[ONNXRuntimeError\] : (\d+) : (\w+)|Error Code (\d+)")
_KERNEL_FAULT = re.compile(
    r"CUDA failure (700|71[4-9])\b|illegal memory access"
    r"|cudaError(IllegalAddress|InvalidAddressSpace|MisalignedAddress|LaunchFailure)"
)
_LOG_CHARACTERS = 20_000


def failure_of(reply: Reply) -> Failure:
    """Describe a reply that is an error, a crash or a timeout."""
    log = clip(re.sub(r"\x1b\[[\d;]*m", "", reply.log))
    if reply.status == "timeout":
        return Failure("hang", reply.stage, log=log)
    if reply.status == "crash":
        last = [line for line in log.splitlines() if _LAST_WORDS.search(line) and not line.startswith("[TensorRT ")]
        return Failure(
            "crash", reply.stage, reply.code, reply.signal, "\n".join(last[-2:]), tuple(reply.frames), log=log
        )
    code, number = "" if reply.code == "Rejected" else reply.code, None
    if match := _ERROR_CODES.search(reply.message):
        code, number = match[2] or match[0], int(match[1] or match[3])
    # TensorRT cuts off the message that it logs, and wraps it. The first line on stderr is whole and specific.
    earliest = _MYELIN_ERROR.search(log)
    message = _WRAPPERS.sub("", earliest[1] if earliest else reply.message).strip()
    return Failure("error", reply.stage, code, number, clip(message), log=log)


def is_kernel_fault(message: str) -> bool:
    """A wild access on the GPU. Its code depends on the address, and its place on which call comes next."""
    return bool(_KERNEL_FAULT.search(message))


def clip(text: str) -> str:
    half = _LOG_CHARACTERS // 2
    return text if len(text) <= _LOG_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def names_in(text: str, names: Collection[str]) -> list[str]:
    """The names that the text mentions, alone or as part of a derived name, longest first."""
    found = [name for token in _TOKEN.findall(text) for name in _parts(token) if name in names]
    return sorted(dict.fromkeys([*found, *_odd_names(text, names)]), key=len, reverse=True)


def words(message: str, names: Collection[str], ops: Collection[str]) -> list[str]:
    """What remains of a message without names, counters, shapes, addresses and source lines."""
    return _TOKEN.findall(_mask(message, names, ops))


def readable(message: str, names: Collection[str], ops: Collection[str]) -> str:
    return " ".join(re.sub(r"\0(?:[\s,:.+-]*\0)*", "*", _mask(message, names, ops)).split())


def fragments(message: str, names: Collection[str], ops: Collection[str]) -> list[str]:
    """The longest pieces of a message that hold nothing masked, for a script to look for."""
    if is_kernel_fault(message):
        return [word for word in ("CUDA", "Cuda") if word in message][:1]
    pieces = re.split(r"[\0\n]|\S+\.(?:cpp|cc|cu|cuh|h|hpp|py)\S*", _mask(message, names, ops))
    stripped = [piece.strip(" ,.:;([") for piece in pieces]
    longest = sorted({piece for piece in stripped if piece and piece in message}, key=lambda p: (-len(p), p))[:2]
    return [piece[:100] for piece in sorted(longest, key=message.index)]


def _mask(message: str, names: Collection[str], ops: Collection[str]) -> str:
    def token(match: re.Match[str]) -> str:
        text = match[0]
        if source := _SOURCE_FILE.fullmatch(text):
            return source[1]
        if text in ops or _DTYPE.fullmatch(text):
            return text
        varies = re.search(r"\d", text) or _INVENTED_NAME.match(text) or any(p in names for p in _parts(text))
        return _MASK if varies else text

    for name in _odd_names(message, names):
        message = message.replace(name, "0")  # A digit masks the whole token, with whatever was added to the name.
    return _TOKEN.sub(token, _VARYING.sub(_MASK, _OPERAND_DUMP.sub(_MASK, message)))


def _odd_names(text: str, names: Collection[str]) -> list[str]:
    """Names with spaces, brackets and the like, which no token holds whole."""
    odd = [name for name in names if len(name) > 1 and not _TOKEN.fullmatch(name) and name in text]
    return sorted(odd, key=lambda name: (-len(name), name))


def _parts(token: str) -> Iterator[str]:
    """Every run of a token's pieces, since runtimes derive names by adding prefixes and suffixes."""
    edges = sorted({0, len(token), *(edge for m in re.finditer(r"[\W_]", token[:400]) for edge in m.span())})
    return (token[start:end] for at, start in enumerate(edges) for end in edges[at + 1 :])
